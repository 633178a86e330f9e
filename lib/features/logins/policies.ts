import { hours, minutes } from '../../core/durations.js';
import { invalid, readOptions, type Whole } from '../../core/validation.js';
import type { Call } from '../../pipeline/call.js';
import { ORIGIN, type CountIf, type PolicyOptions } from '../../policy/policy.js';
import { readPattern, type RoutePattern } from '../../policy/route-pattern.js';
import { readAccountFinder, readPath, type AccountFunction } from './accounts.js';
import { MAX_ACCOUNT_LENGTH } from './limits.js';
import { permitOf } from './login-permit.js';
import type { LoginRole } from './role.js';
import { looseSpelling } from './spelling.js';
import { isFailure } from './verdict.js';

interface Allowance {
  limit?: Whole;
  windowMs?: Whole;
}

export interface LoginPoliciesOptions {
  /**
   * The login route, such as `'POST /auth/login'` or `'Mutation.login'`. Several routes share their limits.
   *
   * A GET that names no account is judged by its status alone, unless this gives its method and full path. If
   * middleware serves the login and the URL has a query string, the IP address becomes known only if a user is signed
   * in.
   */
  route: RoutePattern | readonly RoutePattern[];
  /**
   * The body field with the account name, like passport-local's `usernameField`. Default: the usual names, such as
   * `email`, also inside `user`, `credentials`, `data` and `input`, and the user name of Basic authentication.
   */
  field?: string;
  /** Returns the account name for a request. Use it instead of `field`. */
  account?: AccountFunction;
  /** The prefix of the three policies' names. Default: `'login'`. */
  name?: string;
  /**
   * Returns true for a failed attempt. Default: an error, a result that reports failure, or a redirect that signed
   * nobody in.
   */
  countIf?: CountIf;
  /** Failed attempts allowed for one account from one IP address. Default: 5 in 15 minutes. */
  perAccountAndAddress?: Allowance;
  /** Failed attempts allowed from one IP address, for all accounts together. Default: 30 in 15 minutes. */
  perAddress?: Allowance;
  /** Failed attempts allowed for one account, from all unknown IP addresses together. Default: 50 an hour. */
  perAccount?: Allowance;
}

const isExact = (pattern: RoutePattern): boolean =>
  typeof pattern === 'string' && /^\w+\s+[^\s*:]+$/.test(pattern.trim());

/** The request's permit has the evidence. A GraphQL document that reaches no field has none, and goes by its status. */
const failuresOf =
  (name: string): CountIf =>
  (status, end) =>
    permitOf(end.call as Call)?.counts(name, status, end) ?? isFailure(status);

// An account has no spaces, so no client can spell another's key.
const KEYS: Record<LoginRole['role'], LoginRole['keyOf']> = {
  pair: (account, address) => `${looseSpelling(account) || ' '} ${address}`,
  address: undefined,
  account: (account, address) => looseSpelling(account) || `  ${address}`,
};

/** The key for an account as an operator types it. That of a pair has the IP address after a space. */
const SPELLINGS: Record<LoginRole['role'], LoginRole['spell']> = {
  pair: (id) => id.replace(/^.+(?= \S+$)/s, (account) => looseSpelling(account.slice(0, MAX_ACCOUNT_LENGTH))),
  address: undefined,
  account: (id) => looseSpelling(id.slice(0, MAX_ACCOUNT_LENGTH)) || id,
};

/**
 * Returns three policies against brute force and credential stuffing, to spread into `policies`. They count failed
 * logins per account and IP address, per IP address, and per account. To prevent account lockout, an attacker's
 * failures do not count against an IP address from which the user has logged in before.
 */
export function loginPolicies(options: LoginPoliciesOptions): Record<string, PolicyOptions> {
  const known = [
    'route',
    'field',
    'account',
    'name',
    'countIf',
    'perAccountAndAddress',
    'perAddress',
    'perAccount',
  ] as const;
  const { route, field, account, name = 'login' } = readOptions(options, 'loginPolicies()', known);
  if (route === undefined)
    throw invalid('loginPolicies(): route', "a route such as 'POST /auth/login'", route);
  const path = field === undefined ? undefined : readPath(field);
  const accountsOf = readAccountFinder(path, account);
  const { countIf = failuresOf(name) } = options;
  const include = [route].flat();
  const exact = include.filter(isExact).map((it) => readPattern(it, 'loginPolicies(): route'));
  const login: Omit<LoginRole, 'role' | 'keyOf'> = {
    feature: 'logins',
    label: `loginPolicies '${name}'`,
    // Any method can try a password.
    coversAllMethods: true,
    name,
    accountsOf,
    hasOwnCountIf: options.countIf !== undefined,
    hasOwnAccount: account !== undefined,
    path,
    namesExactly: ({ method, path }) => exact.some((it) => it.matches({ method, path, declared: true })),
  };

  const policy = (
    role: LoginRole['role'],
    option: 'perAccountAndAddress' | 'perAddress' | 'perAccount',
    defaults: Required<Allowance>,
  ): PolicyOptions => {
    const { limit = defaults.limit, windowMs = defaults.windowMs } = readOptions(
      options[option] ?? {},
      `loginPolicies(): ${option}`,
      ['limit', 'windowMs'],
    );
    const keyOf = KEYS[role];
    const origin: LoginRole = { ...login, role, keyOf, spell: SPELLINGS[role] };
    const by: PolicyOptions['by'] = keyOf
      ? {
          stage: 'before-auth',
          key: (request, caller) => keyOf(accountsOf(request, caller).accounts[0] ?? '', caller.address),
        }
      : 'ip';
    return {
      by,
      limit,
      windowMs,
      countIf,
      routes: { include },
      [ORIGIN]: origin,
    };
  };

  return {
    [name]: policy('pair', 'perAccountAndAddress', { limit: 5, windowMs: minutes(15) }),
    [`${name}-address`]: policy('address', 'perAddress', { limit: 30, windowMs: minutes(15) }),
    [`${name}-account`]: policy('account', 'perAccount', { limit: 50, windowMs: hours(1) }),
  };
}
