import type { Call } from '../../pipeline/call.js';
import { NOBODY, type Naming } from './accounts.js';
import { hasUnreadBody } from './request-body.js';
import type { LoginRole } from './role.js';

interface Subject {
  readonly login: LoginRole;
  readonly call: Call;
}

/** Without a `field`, any other body is taken to be what a client of Basic authentication uploads. */
export const mayNameInUnreadBody = ({ login, call: { request } }: Subject): boolean =>
  hasUnreadBody(request) &&
  (login.path !== undefined || /^\s*multipart\//i.test(request.headers['content-type'] ?? ''));

/** What the app's function makes of a body that is yet to be parsed, such as `'undefined'`, is the same for everyone. */
export const isTooEarlyToAsk = ({ login, call }: Subject): boolean =>
  login.hasOwnAccount && !call.isGuarded && hasUnreadBody(call.request);

/**
 * The accounts that an attempt names, as far as that can be read by now. A function that fails finds nobody. At a
 * guard it has failed for the policy's key too, which has dealt with it.
 */
export function namingOf(attempt: Subject, onFailure?: (error: unknown) => void): Naming {
  const { request, address, args } = attempt.call;
  try {
    return attempt.login.accountsOf(
      request,
      { address, args },
      isTooEarlyToAsk(attempt) ? 'unread' : undefined,
    );
  } catch (error) {
    onFailure?.(error);
    return NOBODY;
  }
}
