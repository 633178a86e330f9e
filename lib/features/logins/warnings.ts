import { coded } from '../../core/codes.js';
import type { Notices } from '../../core/log.js';
import type { Call } from '../../pipeline/call.js';
import type { LoginRole } from './role.js';
import { Identity, setsCookie } from './sign-in.js';

/** Where a wrong password is sent, with a cookie for its message. */
const FAILURE_PAGE = /error|fail|invalid|(log|sign)[-_]?in\/?(\?|$)/i;

/** So many successes that name no account, before any that does, are more than a run of second factors. */
const BLIND_SUCCESSES = 10;

/** Warns of the mistakes in setting up `loginPolicies` that only attempts can show. */
export class LoginWarnings {
  /** For each login, how many successes have named no account, until one has. */
  private readonly blindSuccesses: Map<string, number>;

  constructor(
    private readonly notices: Notices,
    names: Iterable<string>,
  ) {
    this.blindSuccesses = new Map(Array.from(names, (name) => [name, 0]));
  }

  /** Looks for signs of a login whose account cannot be seen. */
  succeeded({ name }: LoginRole, account: 'named' | 'unnamed'): void {
    const blind = this.blindSuccesses.get(name);
    if (account === 'named') this.blindSuccesses.delete(name);
    else if (blind !== undefined) this.blindSuccesses.set(name, blind + 1);
    if (this.blindSuccesses.get(name) !== BLIND_SUCCESSES) return;
    this.notices.warn(
      coded(
        'RL_LOGIN_ACCOUNT_NOT_FOUND',
        `loginPolicies '${name}' did not find exactly one account name in any of the first ` +
          `${BLIND_SUCCESSES} successful logins. No IP address becomes known, and an attempt with no ` +
          'account is limited only by its IP address. Set field or account to where the account name is.',
      ),
    );
  }

  /** A redirect has counted as a failure, for want of a new user. It may have been a login by a cookie alone. */
  unprovenRedirect({ name }: LoginRole, { request, response }: Call): void {
    const hasState = setsCookie(response) || new Identity(request, undefined).session !== undefined;
    if (!hasState || FAILURE_PAGE.test(String(response?.getHeader('location')))) return;
    this.notices.warn(
      coded(
        'RL_LOGIN_REDIRECT_COUNTED',
        `loginPolicies '${name}' counted a redirect as a failed login, since it set a cookie or a session but no ` +
          'request.user. If that was a successful login, users will be locked out. Set request.user before the ' +
          'redirect, or give loginPolicies a countIf that says which attempts have failed.',
      ),
    );
  }
}
