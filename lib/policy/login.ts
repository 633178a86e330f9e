import { hours, minutes } from '../core/durations.js';
import type { AnyRequest } from '../core/http.js';
import { invalid, readOptions, type Whole } from '../core/validation.js';
import type { PolicyOptions } from './policy.js';
import type { RoutePattern } from './route-pattern.js';

interface Allowance {
  limit?: Whole;
  windowMs?: Whole;
}

export interface LoginPoliciesOptions {
  /** The login route, such as `'POST /auth/login'`. Several routes share the budgets. */
  route: RoutePattern | readonly RoutePattern[];
  /** The field that names the account, as passport-local's `usernameField` does. Default: `'username'`. */
  field?: string;
  /** The start of the three policies' names. Default: `'login'`. */
  name?: string;
  /** Which statuses are failures. Default: those from 400 to 501, except 429. */
  countIf?: (status: number) => boolean;
  /** Default: 5 in 15 minutes. */
  perAccountAndAddress?: Allowance;
  /** Default: 30 in 15 minutes. */
  perAddress?: Allowance;
  /** Default: 50 an hour. */
  perAccount?: Allowance;
}

/** A 500 counts, since apps throw plain errors for wrong passwords. The others say that no password was tried. */
const isFailure = (status: number): boolean => status >= 400 && status <= 501 && status !== 429;

/** The first value along `path` that is no object, as Passport reads a field; or else whatever is at its end. */
function valueAt(source: unknown, path: readonly string[]): unknown {
  let value = source;
  for (const name of path) {
    if (typeof value !== 'object' || value === null) break;
    value = (value as Record<string, unknown>)[name];
  }
  return value;
}

const isPlain = (value: unknown): boolean => Boolean(value) && typeof value !== 'object';

/** The account in one spelling, or `''`. A list of one name is that name to much code that looks it up. */
function accountOf({ body, query }: { body?: unknown; query?: unknown }, path: readonly string[]): string {
  const values = [body, query].map((source) =>
    typeof source === 'object' ? valueAt(source, path) : undefined,
  );
  const value = values.find(isPlain) ?? values.flat(4).find(isPlain) ?? '';
  return `${value as string}`.normalize('NFKC').replace(/\s+/g, '').toLowerCase();
}

/**
 * Three policies against password guessing, to spread into `policies`. They count failures per account and address,
 * per address and per account, so that one stranger cannot lock an owner out and many cannot guess without end.
 */
export function loginPolicies(options: LoginPoliciesOptions): Record<string, PolicyOptions> {
  const known = [
    'route',
    'field',
    'name',
    'countIf',
    'perAccountAndAddress',
    'perAddress',
    'perAccount',
  ] as const;
  const {
    route,
    field = 'username',
    name = 'login',
    countIf = isFailure,
  } = readOptions(options, 'loginPolicies()', known);
  if (route === undefined)
    throw invalid('loginPolicies(): route', "a route such as 'POST /auth/login'", route);
  const path = typeof field === 'string' ? field.trim().replaceAll(']', '').split('[') : [''];
  if (path[0] === '')
    throw invalid('loginPolicies(): field', "a name such as 'email' or 'user[email]'", field);

  const policy = (
    which: 'perAccountAndAddress' | 'perAddress' | 'perAccount',
    by: PolicyOptions['by'],
    defaults: Required<Allowance>,
  ): PolicyOptions => {
    const { limit = defaults.limit, windowMs = defaults.windowMs } = readOptions(
      options[which] ?? {},
      `loginPolicies(): ${which}`,
      ['limit', 'windowMs'],
    );
    return { by, limit, windowMs, countIf, routes: { include: [route].flat() } };
  };
  // An account has no spaces, so no caller can spell another's key.
  const keyed = (key: (account: string, address: string) => string): PolicyOptions['by'] => ({
    stage: 'before-auth',
    key: (request: AnyRequest, { address }) => key(accountOf(request as object, path), address),
  });

  return {
    [name]: policy(
      'perAccountAndAddress',
      keyed((account, address) => `${account} ${address}`),
      { limit: 5, windowMs: minutes(15) },
    ),
    [`${name}-address`]: policy('perAddress', 'ip', { limit: 30, windowMs: minutes(15) }),
    [`${name}-account`]: policy(
      'perAccount',
      keyed((account, address) => account || ` ${address}`),
      { limit: 50, windowMs: hours(1) },
    ),
  };
}
