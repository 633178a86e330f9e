import type { HttpRequest } from '../core/http.js';
import type { Notices } from '../core/log.js';
import { RateLimitConfigError } from '../core/validation.js';
import type { SubjectId } from '../policy/policy.js';
import { textOf } from './identifier.js';

type Members = Readonly<Record<string, unknown>>;

/** Where authentication leaves the caller. */
interface Authenticated {
  readonly user?: unknown;
  /** express-jwt and others. */
  readonly auth?: unknown;
  /** express-session and better-auth. */
  readonly session?: Members & { readonly passport?: Members };
}

/** In order of precedence. Changing the order would move users to other budgets. */
const ID_NAMES = ['credentialId', 'sub', 'id', 'userId', 'user_id', 'uid', '_id', 'nameID'];

const isMembers = (value: unknown): value is Members => typeof value === 'object' && value !== null;

function ownIdOf(user: unknown): string | undefined {
  if (!isMembers(user)) return typeof user === 'boolean' ? undefined : (textOf(user, 'user') ?? undefined);
  for (const name of ID_NAMES) {
    const id = textOf(user[name], 'user');
    if (id) return id;
  }
  return undefined;
}

/** A user may be an id itself, or wrap the user proper or the token's claims. */
const idOf = (user: unknown): string | undefined =>
  ownIdOf(user) ?? (isMembers(user) ? (ownIdOf(user.user) ?? ownIdOf(user.payload)) : undefined);

/** A session's own `id` is not a user's: anyone can get a new one. */
const sessionUserOf = ({ session }: Authenticated): unknown =>
  session && (session.user || session.userId || session.user_id || session.passport?.user);

const idIn = (holder: Authenticated | undefined): string | undefined =>
  holder && (idOf(holder.user) ?? idOf(holder.auth) ?? idOf(sessionUserOf(holder)));

/** Finds who an authenticated request is from. */
export class Credentials {
  constructor(
    private readonly option: ((request: HttpRequest) => SubjectId) | undefined,
    private readonly notices: Notices,
  ) {}

  /** The caller's id. On Fastify, what middleware sets is on Node's request. */
  idOf(request: HttpRequest): string | undefined {
    if (this.option === undefined)
      return idIn(request as Authenticated) ?? idIn(request.raw as Authenticated);
    const id = textOf(this.option(request), 'credential');
    if (id !== null) return id;
    throw new RateLimitConfigError('The credential option returned an object. It must return an identifier.');
  }

  /** For a request with no id: what to count a user of an unknown shape by, or undefined if there is no user. */
  standInFor(request: HttpRequest, address: string): string | undefined {
    const { authorization } = request.headers;
    const found = this.option === undefined ? userIn(request) : undefined;
    if (found === undefined) {
      if (authorization === undefined) return undefined;
      this.notices.warn(
        'A request with an Authorization header passed every guard without a credential, so no token limit ' +
          'applied to it. Have authentication set request.user, or set the credential option.',
      );
      return undefined;
    }
    this.notices.warn(unknownShape(...found), 'unknown shape');
    // The scheme's letter case and the spaces are the caller's to choose.
    const value = authorization?.trim().replace(/^\S+\s+([^\s,]+).*/s, '$1');
    return value ? `authorization ${value}` : `address ${address}`;
  }
}

function userIn(request: HttpRequest): [place: string, user: unknown] | undefined {
  for (const [holder, root] of [
    [request, 'request'],
    [request.raw, 'request.raw'],
  ] as [Authenticated?, string?][]) {
    if (holder?.user) return [`${root}.user`, holder.user];
    // Some libraries put an `auth` on every request, signed in or not.
    if (isMembers(holder?.auth) && request.headers.authorization) return [`${root}.auth`, holder.auth];
    if (holder?.session?.user) return [`${root}.session?.user`, holder.session.user];
    if (holder?.session?.passport?.user)
      return [`${root}.session?.passport?.user`, holder.session.passport.user];
  }
  return undefined;
}

/** It names members and shows none of their values, which may be secret. */
function unknownShape(place: string, user: unknown): string {
  const names = Object.keys(user as object)
    .filter((name) => /^[\w$]{1,40}$/.test(name))
    .slice(0, 12);
  const likely =
    names.find((name) => /id$/i.test(name)) ?? names.find((name) => /name|mail/i.test(name)) ?? 'id';
  return (
    `${place} has no id of a known name (it has: ${names.join(', ') || 'nothing'}), so callers are counted by their ` +
    'Authorization value, or else by their address. To count by user, set the credential option, such as ' +
    `credential: (request) => ${place}?.${likely}`
  );
}
