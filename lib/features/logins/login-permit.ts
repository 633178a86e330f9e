import { appended } from '../../core/arrays.js';
import { coded } from '../../core/codes.js';
import type { HttpRequest } from '../../core/http.js';
import type { PolicyHit } from '../../limiter/store.js';
import type { Call } from '../../pipeline/call.js';
import type { Permit, Progress } from '../../pipeline/ending.js';
import { ownStatusOf } from '../../pipeline/held-hits.js';
import type { CallEnd } from '../../policy/policy.js';
import { HttpCall } from '../../transports/http/http-call.js';
import type { Naming } from './accounts.js';
import { Attempt, type Login } from './attempt.js';
import { ResponseBody } from './response-body.js';
import { loginOf } from './role.js';
import { hasSignedIn, Identity, setsCookie, type CredentialOf } from './sign-in.js';
import { verdictOf, type Evidence } from './verdict.js';
import type { LoginWarnings } from './warnings.js';

/** Registered, since `loginPolicies` may come from the other build of this package. */
const PERMIT = Symbol.for('nestjs-scoped-rate-limit:login-permit');

interface Holder {
  [PERMIT]?: LoginPermit;
}

const NONE: readonly never[] = [];

export const permitOf = (call: Call): LoginPermit | undefined => (call as Holder)[PERMIT];

/** Middleware may take another spelling of a path for another endpoint, and may not read an account in the query. */
const asksOnlyFor = (path: string, request: HttpRequest & { readonly originalUrl?: string }): boolean =>
  (request.originalUrl ?? request.url) === path;

/** A request's login attempts. At its end it says which have failed, and remembers those that have succeeded. */
export class LoginPermit implements Permit, Evidence {
  private attempts: readonly Attempt[] = NONE;
  /** The forgiven hits that it has dealt with, since a request can end twice. */
  private seen: readonly PolicyHit[] = NONE;
  /** Who the request was from before its password could be checked. */
  private identity: Identity | undefined = undefined;
  private written: ResponseBody | undefined = undefined;

  constructor(
    readonly call: Call,
    private readonly warnings: LoginWarnings,
    private readonly credentialOf: CredentialOf,
  ) {
    (call as Holder)[PERMIT] = this;
  }

  /** If middleware has changed the IP address, what the gate found was about somebody else. */
  attemptAt(login: Login): Attempt {
    let attempt = this.attemptNamed(login.role.name);
    if (attempt !== undefined) return attempt;
    attempt = new Attempt(this.call, login);
    this.attempts = appended(this.attempts, attempt);
    return attempt;
  }

  /** Call it at each point that lets the attempt go on. */
  hold(): void {
    const { call } = this;
    const { ending } = call;
    if (call.point !== 'unguarded') {
      this.identity = new Identity(call.request, this.credentialOf);
      if (call instanceof HttpCall) this.written ??= new ResponseBody(call.outgoing);
    }
    ending.hold(this);
  }

  /** The default `countIf` of the login of that `name`. Undefined if the request has made no attempt at it. */
  counts(name: string, status: number, end: CallEnd): boolean | undefined {
    const attempt = this.attemptNamed(name);
    if (attempt === undefined) return undefined;
    const verdict = (attempt.verdict ??= verdictOf(this, attempt, status, end));
    if (verdict === 'unproven') this.warnings.unprovenRedirect(attempt.login, this.call);
    return verdict === 'failed' || verdict === 'unproven';
  }

  hasSignedIn({ accounts }: Naming): boolean {
    const { identity, call } = this;
    return (
      identity !== undefined &&
      hasSignedIn(identity, new Identity(call.request, this.credentialOf), call, accounts)
    );
  }

  responseBody(): unknown {
    return this.written?.read();
  }

  release(progress: Progress): void {
    const { call, seen } = this;
    const { status, handled } = progress;
    const { forgiven } = call.reservation;
    this.seen = forgiven;
    // An error is no login, whatever a filter makes of it.
    if (status === undefined || Math.max(status, ownStatusOf(call.point, progress) ?? 0) >= 400) return;
    for (const hit of forgiven) {
      const login = loginOf(hit.budget);
      if (login?.role !== 'pair' || seen.includes(hit)) continue;
      if (handled === undefined && !login.namesExactly(call.route)) continue;
      const attempt = this.attempts.find((it) => it.namesAccountIn(hit));
      const isLogin = handled !== undefined || this.provesLogin(attempt, status);
      if (isLogin) this.warnings.succeeded(login, attempt === undefined ? 'unnamed' : 'named');
      if (isLogin && attempt !== undefined) this.remember(attempt);
    }
  }

  /** No handler has run, and any middleware may have answered. So it takes a new user, or a success of the very route. */
  private provesLogin(attempt: Attempt | undefined, status: number): boolean {
    const { route, request, response } = this.call;
    if (attempt !== undefined && this.hasSignedIn(attempt.naming)) return true;
    if (route.hasGuard || !asksOnlyFor(route.path, request)) return false;
    return status < 300 || setsCookie(response);
  }

  private remember(attempt: Attempt): void {
    const { notices } = this.call.host.limiter;
    void attempt
      .recordSuccess()
      ?.catch((error) =>
        notices.failure(
          coded('RL_STORE_UNAVAILABLE', 'The IP address of a successful login could not be stored'),
          error,
        ),
      );
  }

  private attemptNamed(name: string): Attempt | undefined {
    const { address } = this.call;
    for (const attempt of this.attempts)
      if (attempt.login.name === name && attempt.address === address) return attempt;
    return undefined;
  }
}
