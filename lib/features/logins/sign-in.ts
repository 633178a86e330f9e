import { unescape } from 'node:querystring';
import { USER_PLACES } from '../../caller/user-places.js';
import type { HttpRequest, HttpResponse } from '../../core/http.js';
import type { Call } from '../../pipeline/call.js';
import { isObject, USUAL_NAME } from './accounts.js';
import { MAX_ACCOUNT_LENGTH } from './limits.js';
import { looseSpelling } from './spelling.js';

/** The module's `credential` option. */
export type CredentialOf = ((request: HttpRequest) => unknown) | undefined;

interface Holder {
  readonly user?: unknown;
  readonly session?: { readonly id?: unknown; readonly sessionId?: unknown };
  readonly raw?: Holder;
}

const IN_SESSION = USER_PLACES.find(({ name }) => name === 'session.user')!;

function askApp(credentialOf: CredentialOf, request: HttpRequest): unknown {
  try {
    return credentialOf?.(request);
  } catch {
    // It was written for requests that have passed authentication.
    return undefined;
  }
}

/** Who a request is from at one moment. On Fastify, what middleware sets is on Node's request. */
export class Identity {
  readonly user: unknown;
  readonly session: Holder['session'];
  readonly sessionUser: unknown;

  constructor(request: HttpRequest, credentialOf: CredentialOf) {
    const { user, session, raw } = request as Holder;
    this.user = user || raw?.user || (credentialOf && askApp(credentialOf, request));
    this.session = session ?? raw?.session;
    this.sessionUser = this.session && IN_SESSION.read({ session: this.session as object });
  }
}

/** Some apps describe a visitor with an object too. */
const isVisitor = (user: unknown): boolean =>
  isObject(user) &&
  (user.isAuthenticated === false ||
    user.authenticated === false ||
    [user.anonymous, user.isAnonymous, user.guest, user.isGuest].includes(true));

/** Whether the user is one of the accounts. Undefined if it has no name of their kind to tell by. */
function isNamed(user: unknown, accounts: readonly string[]): boolean | undefined {
  const properties = isObject(user) ? user : { id: user };
  const textsOf = (names: readonly string[]): string[] =>
    names
      .map((name) => properties[name])
      .filter((it): it is string => typeof it === 'string' && it.length <= MAX_ACCOUNT_LENGTH)
      .map(looseSpelling);
  const wanted = accounts.map(looseSpelling);
  const all = textsOf([
    'id',
    'sub',
    'email',
    'username',
    ...Object.keys(properties).filter((it) => USUAL_NAME.test(it)),
  ]);
  if (wanted.length === 1 && all.includes(wanted[0]!)) return true;
  const comparable = textsOf(wanted.map((account) => (account.includes('@') ? 'email' : 'username')));
  return comparable.length > 0 ? false : undefined;
}

/** The cookies that a response sets, without those that it clears. */
export const setsCookie = (response: HttpResponse | undefined): boolean =>
  [response?.getHeader('set-cookie') ?? []].flat().some((cookie) => /^[^=]*=[^;]/.test(`${cookie}`));

/**
 * Whether the attempt has given the request a user. One that the client came with is no sign of that, or anybody with
 * an account could brute-force passwords for free. Middleware or a guard may restore such a user after `before` was
 * taken.
 */
export function hasSignedIn(
  before: Identity,
  now: Identity,
  { request, response, args }: Pick<Call, 'request' | 'response' | 'args'>,
  accounts: readonly string[],
): boolean {
  // The fields of a document share their request, and an earlier one may have signed in.
  if (args !== undefined) return Boolean(now.sessionUser) && before.sessionUser !== now.sessionUser;
  const { cookie, authorization = 'Basic' } = request.headers;
  const mayBeRestored = cookie !== undefined || !/^\s*basic\b/i.test(authorization);
  if (now.sessionUser && !isVisitor(now.sessionUser)) {
    if (!mayBeRestored || (before.session && before.sessionUser !== now.sessionUser)) return true;
    const id = now.session!.id ?? now.session!.sessionId;
    return typeof id === 'string' && cookie !== undefined && !unescape(cookie).includes(id);
  }
  if (!now.user || isVisitor(now.user)) return false;
  const isNew = before.user !== now.user;
  const isAccount = isNamed(now.user, accounts);
  return mayBeRestored ? setsCookie(response) && (isAccount ?? isNew) : isNew || isAccount === true;
}
