import type { CanActivate, ModuleMetadata, Type } from '@nestjs/common';
import { IpThrottleGuard, RateLimitConfigError, TokenThrottleGuard } from '../index.js';

type Guard = CanActivate | Type<CanActivate>;

export interface RateLimitDashboardOptions {
  /** Where the page is, under the app's global prefix. Default: `'rate-limits'`. */
  path?: string;
  /** The app's guards that let only operators in, as for `@UseGuards`. At least one is required. */
  guards: readonly Guard[];
  /** The modules that provide what those guards inject. */
  imports?: ModuleMetadata['imports'];
  /** Decorators for the dashboard's controller, such as the `@Public()` or `@Roles()` that a global guard reads. */
  decorators?: readonly ClassDecorator[];
}

const NAMES = ['path', 'guards', 'imports', 'decorators'];

/** The dashboard uses only the public API, so it writes the code itself. */
const mistake = (code: `RL_${string}`, message: string): RateLimitConfigError =>
  new RateLimitConfigError(`${code}: RateLimitDashboardModule.forRoot(): ${message}`);

const isList = <T>(value: readonly T[] | undefined): value is readonly T[] => Array.isArray(value);

/** The object that has the guard's methods. */
const methodsOf = (guard: Guard | undefined): Partial<CanActivate> | undefined =>
  typeof guard === 'function' ? (guard.prototype as CanActivate | undefined) : guard;

const isLimitersOwn = (guard: Guard): boolean =>
  [IpThrottleGuard, TokenThrottleGuard].some((type) => guard === type || guard instanceof type);

/** Nest 11 silently skips a class that is not a guard, which would leave the dashboard open. */
function checkGuards(guards: readonly Guard[] | undefined): void {
  if (!isList(guards) || guards.every(isLimitersOwn)) {
    throw mistake(
      'RL_DASHBOARD_UNGUARDED',
      'guards must list at least one guard of your own that lets only operators in, such as guards: [AdminGuard]. ' +
        'Whoever opens the dashboard can block clients and turn limits off.',
    );
  }
  const index = guards.findIndex((guard) => typeof methodsOf(guard)?.canActivate !== 'function');
  if (index >= 0)
    throw mistake(
      'RL_DASHBOARD_UNGUARDED',
      `guards[${index}] must be a class or an object with a canActivate() method.`,
    );
}

export function readOptions(options: RateLimitDashboardOptions): Required<RateLimitDashboardOptions> {
  const { path = 'rate-limits', guards, imports = [], decorators = [] } = options ?? {};
  const unknown = Object.keys(options ?? {}).find((name) => !NAMES.includes(name));
  if (unknown !== undefined)
    throw mistake('RL_INVALID_OPTION', `there is no option '${unknown}'. Use ${NAMES.join(', ')}.`);
  checkGuards(guards);
  if (typeof path !== 'string' || /[\s?#*]/.test(path.trim()))
    throw mistake('RL_INVALID_OPTION', "path must be the path of a route, such as 'admin/rate-limits'.");
  if (!isList(decorators) || decorators.some((it) => typeof it !== 'function'))
    throw mistake('RL_INVALID_OPTION', 'decorators must be an array of decorators, such as [Public()].');
  return { path: path.trim(), guards, imports, decorators };
}
