import { isThenable } from '../core/maybe-promise.js';

/** A place on the request where authentication leaves the user. */
export interface UserPlace {
  /** As a message names it, after `request.`. */
  readonly name: string;
  /** The user, its id or its claims. */
  read(request: Holder): unknown;
  /** Set where some libraries put an object on every request, signed in or not. */
  readonly needsAuthorization?: boolean;
}

interface Session {
  readonly user?: { readonly email?: unknown };
  readonly userId?: unknown;
  readonly user_id?: unknown;
  readonly passport?: { readonly user?: unknown };
  readonly getUserId?: unknown;
  readonly access_token?: unknown;
  readonly expires?: unknown;
}

interface ClerkAuth {
  readonly tokenType?: unknown;
  readonly subject?: unknown;
  readonly userId?: unknown;
}

/** What the libraries put on a request. Any property may be of another type than it has here. */
export interface Holder {
  readonly user?: { readonly claims?: unknown };
  readonly auth?: ClerkAuth;
  readonly session?: Session;
  readonly oidc?: { readonly user?: unknown };
  readonly auth0?: { readonly user?: unknown };
  readonly kauth?: { readonly grant?: { readonly access_token?: { readonly content?: unknown } } };
  readonly cognito_jwt_payload?: unknown;
  readonly supabaseContext?: { readonly userClaims?: unknown };
  readonly getSessionItem?: unknown;
  readonly res?: { readonly locals?: { readonly session?: Session } };
}

/** Stands for a user who could not be read. It has no id, so it counts as one of an unknown shape. */
const UNREADABLE = {};

function safely(read: () => unknown): unknown {
  try {
    const user = read();
    if (!isThenable(user)) return user;
    Promise.resolve(user).catch(() => undefined);
    return UNREADABLE;
  } catch {
    return UNREADABLE;
  }
}

const resultOf = (method: unknown, owner: unknown): unknown =>
  typeof method === 'function' ? safely(() => method.call(owner)) : undefined;

const MACHINE_TOKENS = new Set<unknown>(['api_key', 'm2m_token', 'oauth_token']);

/** The `id` of a machine token of Clerk's is the token's own, and its `subject` is who holds it. */
const ownerOf = (auth: ClerkAuth | undefined): unknown =>
  (MACHINE_TOKENS.has(auth?.tokenType) && auth!.subject) || auth;

function clerkUser(request: Holder): unknown {
  const owner = ownerOf(resultOf(request.auth, request) as ClerkAuth | undefined);
  return (owner as ClerkAuth | undefined)?.userId === null ? undefined : owner;
}

/** Kinde keeps only the token, which it has verified, in the server's session. */
function kindeClaims({ getSessionItem, session }: Holder): unknown {
  const token = getSessionItem && session?.access_token;
  if (typeof token !== 'string') return undefined;
  return safely(() => JSON.parse(Buffer.from(token.split('.')[1]!, 'base64url').toString()));
}

/** A session of Auth.js shows no id unless the app adds one. */
const authJsEmail = (session: Session | undefined): unknown =>
  typeof session?.expires === 'string' ? session.user?.email : undefined;

/** In order of precedence. A new row goes last: one further up would move users to other budgets. */
export const USER_PLACES: readonly UserPlace[] = [
  { name: 'user', read: ({ user }) => user },
  {
    name: 'auth',
    read: ({ auth }) => (typeof auth === 'function' ? undefined : ownerOf(auth)),
    needsAuthorization: true,
  },
  // A session's own `id` is not a user's: anyone can get a new one.
  {
    name: 'session.user',
    read: ({ session }) =>
      session && (session.user || session.userId || session.user_id || session.passport?.user),
  },
  { name: 'auth()', read: clerkUser },
  { name: 'user.claims', read: ({ user }) => user?.claims },
  { name: 'session.getUserId()', read: ({ session }) => resultOf(session?.getUserId, session) },
  { name: 'oidc.user', read: ({ oidc }) => oidc?.user },
  { name: 'auth0.user', read: ({ auth0 }) => auth0?.user },
  { name: 'kauth.grant.access_token.content', read: ({ kauth }) => kauth?.grant?.access_token?.content },
  { name: 'cognito_jwt_payload', read: (request) => request.cognito_jwt_payload },
  { name: 'supabaseContext.userClaims', read: ({ supabaseContext }) => supabaseContext?.userClaims },
  { name: 'session.access_token', read: kindeClaims },
  { name: 'res.locals.session.user', read: ({ res }) => res?.locals?.session?.user },
  {
    name: 'session.user.email',
    read: ({ res, session }) => authJsEmail(res?.locals?.session) ?? authJsEmail(session),
  },
];

/** The cookies of libraries that only give the user to whoever awaits it: Auth0's, Auth.js and WorkOS. */
export const SESSION_COOKIE = /__a0_session|authjs\.session-token|wos-session/;
