import type { Middleware } from '../../core/http.js';
import type { Reliance, Reliances } from '../reliance.js';
import { exportsOf } from '../versions.js';

export const NO_CORS_HEADERS =
  'Rejections sent ahead of the guards have no CORS headers, so a browser hides them from the page';

const NAMES_CORS: Reliance = {
  on: 'cors',
  that: 'cors() and enableCors() make a function named corsMiddleware',
  lesserLoss: `If the app uses either: ${NO_CORS_HEADERS}`,
};

/** The function that the `cors` package makes, which `enableCors()` mounts too. */
export const isCors = (value: unknown): value is Middleware =>
  typeof value === 'function' && value.name === 'corsMiddleware';

let keepsItsName: boolean | undefined;

/** An app may mount `cors()` itself, where only the name shows it. So the installed package is asked for one. */
export function checkCorsName(reliances: Reliances): void {
  if (keepsItsName === undefined) {
    const cors = exportsOf('cors');
    keepsItsName = typeof cors !== 'function' || isCors((cors as () => unknown)());
  }
  reliances.check(keepsItsName, NAMES_CORS);
}

/** Checks what was `found` among the middleware of an adapter on which `enableCors()` mounts the `cors` package. */
export function checkCors(
  found: readonly unknown[],
  enabled: { options?: object },
  reliances: Reliances,
): void {
  if (found.length > 0) return;
  reliances.check(!enabled.options, NAMES_CORS);
  checkCorsName(reliances);
}

/** Holds the options with which the app has called `enableCors()`, once it has. */
export function watchCors(adapter: { enableCors(options: unknown): unknown }): { options?: object } {
  const enabled: { options?: object } = {};
  const enableCors = adapter.enableCors.bind(adapter);
  adapter.enableCors = (options) => {
    enabled.options = options ?? {};
    return enableCors(options);
  };
  return enabled;
}
