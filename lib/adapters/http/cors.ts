import type { Middleware } from '../../core/http.js';
import type { Reliance } from '../reliance.js';

export const NO_CORS_HEADERS =
  "The gate's refusals have no CORS headers, so a browser hides them from the page";

export const NAMES_CORS: Reliance = {
  on: 'cors',
  that: 'enableCors() mounts a function named corsMiddleware',
  lesserLoss: NO_CORS_HEADERS,
};

/** The function that the `cors` package makes, which `enableCors()` mounts too. */
export const isCors = (value: unknown): value is Middleware =>
  typeof value === 'function' && value.name === 'corsMiddleware';

/** Holds the options with which the app has called `enableCors()`, once it has. */
export function watchCors(adapter: { enableCors(options: unknown): unknown }): {
  options?: { hook?: string };
} {
  const enabled: { options?: object } = {};
  const enableCors = adapter.enableCors.bind(adapter);
  adapter.enableCors = (options) => {
    enabled.options = options ?? {};
    return enableCors(options);
  };
  return enabled;
}
