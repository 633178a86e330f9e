import { coded, type Coded } from '../core/codes.js';
import type { HttpRequest } from '../core/http.js';
import type { Notices } from '../core/log.js';
import { configError } from '../core/validation.js';
import type { SubjectId } from '../policy/policy.js';
import { textOf } from './identifier.js';
import { SESSION_COOKIE, USER_PLACES, type Holder } from './user-places.js';

type Properties = Readonly<Record<string, unknown>>;

/** In order of precedence. Changing the order would move users to other budgets. */
const ID_NAMES = ['credentialId', 'sub', 'id', 'userId', 'user_id', 'uid', '_id', 'nameID'];

/** Where clients commonly send a credential, besides `Authorization`. */
const KEY_HEADERS = ['x-api-key', 'api-key', 'apikey', 'x-api-token', 'x-auth-token', 'x-access-token'];

const hasCredential = (headers: HttpRequest['headers']): boolean => {
  for (const name of KEY_HEADERS) if (headers[name] !== undefined) return true;
  return headers.authorization !== undefined || SESSION_COOKIE.test(headers.cookie ?? '');
};

const isObject = (value: unknown): value is Properties => typeof value === 'object' && value !== null;

/** SAML makes such a `nameID` afresh for each login. */
const isTransient = ({ nameIDFormat }: Properties): boolean =>
  typeof nameIDFormat === 'string' && nameIDFormat.endsWith(':transient');

/** Clerk, Logto and WorkOS describe a visitor with an object too. */
const isSignedOut = (user: unknown): boolean =>
  isObject(user) && (user.isAuthenticated === false || user.authenticated === false);

function ownIdOf(user: unknown): string | undefined {
  if (!isObject(user)) return typeof user === 'boolean' ? undefined : (textOf(user, 'user') ?? undefined);
  for (const name of ID_NAMES) {
    const value = user[name];
    const id = value === undefined ? undefined : textOf(value, 'user');
    if (id && !(name === 'nameID' && isTransient(user))) return id;
  }
  return Buffer.isBuffer(user) ? (textOf(user, 'user') ?? undefined) : undefined;
}

/** A user may be an id itself, or wrap the user proper or the token's claims. */
const idOf = (user: unknown): string | undefined =>
  ownIdOf(user) ?? (isObject(user) ? (ownIdOf(user.user) ?? ownIdOf(user.payload)) : undefined);

function idIn(holder: object | undefined): string | undefined {
  if (holder === undefined) return undefined;
  for (const place of USER_PLACES) {
    const id = idOf(place.read(holder));
    if (id !== undefined) return id;
  }
  return undefined;
}

/** Finds who an authenticated request is from. */
export class Credentials {
  constructor(
    private readonly option: ((request: HttpRequest) => SubjectId) | undefined,
    private readonly notices: Notices,
  ) {}

  /** The client's id. On Fastify, what middleware sets is on Node's request. */
  idOf(request: HttpRequest): string | undefined {
    if (this.option === undefined) return idIn(request) ?? idIn(request.raw);
    const id = textOf(this.option(request), 'credential');
    if (id !== null) return id;
    throw configError(
      'RL_CALLBACK_FAILED',
      'The credential option returned an object. It must return an identifier, such as a user id.',
    );
  }

  /** For a request with no id: what to count a user of an unknown shape by, or undefined if there is no user. */
  standInFor(request: HttpRequest, address: string): string | undefined {
    const { authorization } = request.headers;
    const found = this.option === undefined ? userIn(request) : undefined;
    if (found === undefined) {
      if (!hasCredential(request.headers)) return undefined;
      this.notices.warn(
        coded(
          'RL_NO_USER',
          'A request with an Authorization header, an API key or a session cookie passed every guard ' +
            'with no authenticated user, so no token limit applied to it. Have authentication set ' +
            'request.user, or set the credential option.',
        ),
      );
      return undefined;
    }
    this.notices.warn(unknownShape(...found), 'unknown shape');
    // The scheme's letter case and the spaces are the client's to choose.
    const value = authorization?.trim().replace(/^\S+\s+([^\s,]+).*/s, '$1');
    return value ? `authorization ${value}` : `address ${address}`;
  }
}

function userIn(request: HttpRequest): [place: string, user: unknown] | undefined {
  for (const holder of request.raw === undefined ? [request] : [request, request.raw]) {
    for (const place of USER_PLACES) {
      const user = place.read(holder as Holder);
      if (!user || isSignedOut(user)) continue;
      if (place.needsAuthorization && !(isObject(user) && request.headers.authorization)) continue;
      return [`${holder === request ? 'request' : 'request.raw'}.${place.name}`, user];
    }
  }
  return undefined;
}

/** It lists property names but no values, which may be secret. Only the app knows which of them is stable. */
function unknownShape(place: string, user: unknown): Coded {
  const names = Object.keys(user as object)
    .filter((name) => /^[\w$]{1,40}$/.test(name))
    .slice(0, 12);
  return coded(
    'RL_NO_USER_ID',
    `${place} has no stable id under a known name (it has: ${names.join(', ') || 'nothing'}), so ` +
      'clients are counted by their Authorization header, or else by IP address. To count by user, set ' +
      'the credential option to a function of the request that returns an id which stays the same from ' +
      'one login to the next.',
  );
}
