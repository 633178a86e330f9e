import { Caller, type CallerHost } from '../caller/caller.js';
import type { ProxyWatch } from '../caller/proxy-watch.js';
import type { Subjects } from '../caller/subjects.js';
import { serviceUnavailable, tooManyRequests, type RefusalResponse } from '../contracts/respond.js';
import type { HttpRequest, HttpResponse, Params } from '../core/http.js';
import { andThen, type MaybePromise } from '../core/maybe-promise.js';
import type { Charge } from '../limiter/charge.js';
import type { Decision, OutageReason } from '../limiter/decision.js';
import type { Work } from '../limiter/events.js';
import type { Limiter } from '../limiter/limiter.js';
import { Reservation } from '../limiter/reservation.js';
import type { PolicyHit } from '../limiter/store.js';
import type { Outcome, Stage } from '../meters/hit.js';
import type { Policy } from '../policy/policy.js';
import type { Route } from '../routes/route.js';
import { BudgetHeaders, type HeadersHost } from './budget-headers.js';
import type { Asker, HitBuilder, RequestFunction } from './hit-builder.js';
import { Lifetime } from './lifetime.js';
import type { Platform } from './platform.js';

/** A refusal, or undefined if the call may go on. */
export type Verdict = MaybePromise<RefusalResponse | undefined>;

/** The parts of an app's limiter that a call uses. */
export interface CallHost extends CallerHost, HeadersHost {
  readonly settings: CallerHost['settings'] & HeadersHost['settings'];
  readonly limiter: Limiter;
  readonly privateStore: { takeOne(hit: PolicyHit): Outcome } | undefined;
  readonly subjects: Subjects;
  readonly hitBuilder: HitBuilder;
  readonly platform: Platform;
  readonly proxyWatch: ProxyWatch;
}

const refusesAddress = ({ by, allowed }: Decision): boolean => by === 'ip' && !allowed;

/** The way of one HTTP request, GraphQL root field or socket message through the two stages. */
export class Call implements Asker, Work {
  readonly caller: Caller;
  readonly reservation: Reservation;
  /** Undefined on a socket. */
  readonly headers: BudgetHeaders | undefined;
  reached = false;
  /** The route whose first stage the gate has decided in full. */
  decided: Route | undefined = undefined;
  /** A charge for never reaching a guard, which a request whose caller has hung up may yet do. */
  pending: Promise<unknown> | undefined = undefined;
  routeName: string | undefined = undefined;
  /** The calls of its GraphQL fields that may yet be settled. */
  fields: Call[] | undefined = undefined;
  private route: Route | undefined = undefined;
  private failure: { readonly error: unknown } | undefined = undefined;
  private amounts: Record<Stage, Map<RequestFunction, unknown>> | undefined = undefined;
  private ownLifetime: Lifetime | undefined = undefined;

  /** A field's `owner` is its HTTP request, whose response it shares with the other fields. */
  constructor(
    private readonly host: CallHost,
    readonly request: HttpRequest,
    readonly response?: HttpResponse,
    private readonly owner?: Call,
  ) {
    this.caller = new Caller(host);
    this.reservation = new Reservation(host.limiter, this);
    this.headers = response && new BudgetHeaders(host, request, response);
  }

  get address(): string {
    return this.caller.address;
  }

  /** That of the HTTP request. On a socket there is none, and whoever runs the handler calls `end`. */
  get lifetime(): Lifetime | undefined {
    if (this.owner !== undefined) return this.owner.lifetime;
    return (this.ownLifetime ??=
      this.response && new Lifetime(this.reservation, this.request, this.response));
  }

  /** Whether `resume` would bring back all that matters of it. */
  get isOnlyCharges(): boolean {
    return (
      this.headers?.isOnlyPair === true && (this.ownLifetime ?? this.fields ?? this.amounts) === undefined
    );
  }

  /** Takes over from a call of the same request, which has passed its guards. */
  resume(charges: Charge | undefined): this {
    this.reached = true;
    this.reservation.first = charges;
    return this;
  }

  /** What `IpThrottleGuard` does: all of the first stage that the gate has not. */
  beforeAuth(route: Route): Verdict {
    if (this.pending !== undefined) return this.pending.then(() => this.beforeAuth(route));
    // On Express, one handler can pass a request on to the next. What the first one spent stays spent.
    const isFirst = !this.reached;
    this.reached = true;
    this.route = route;
    if (route.exemption !== undefined || !this.isLimited(true)) return void (isFirst && this.release());
    if (this.reservation.refusal !== undefined) return this.refusal();

    const outage = this.host.limiter.mayShed ? this.enter(route.handler?.streamsEvents !== true) : undefined;
    if (outage !== undefined) return this.shed(outage, route, route.beforeAuth, this.request.params);
    if (route === this.decided && !this.caller.hasMoved && !this.ownLifetime?.isOver) {
      this.headers?.expose();
      return this.passOrFail(undefined);
    }
    const hits = this.hitsOf(route.beforeAuth, route, this.request.params);
    return this.orFail(andThen(hits, (wanted) => this.hold(wanted, route, isFirst)));
  }

  /** What `TokenThrottleGuard` does. */
  afterAuth(): Verdict {
    const route = this.route!;
    const plain = route.plainAfterAuth;
    if ((plain === undefined && route.afterAuth.length === 0) || !this.isLimited(false)) return undefined;
    if (plain !== undefined && this.host.limiter.switches.leavePoliciesAlone) {
      const verdict = this.holdPlain(plain, route);
      return this.failure === undefined ? verdict : this.orFail(verdict);
    }
    const hits = this.hitsOf(route.afterAuth, route, this.request.params);
    if (Array.isArray(hits) && this.failure === undefined) return this.hold(hits, route);
    return this.orFail(andThen(hits, (all) => this.hold(all, route)));
  }

  hitsOf(policies: readonly Policy[], route: Route, params: Params | undefined): MaybePromise<PolicyHit[]> {
    const { limiter, hitBuilder } = this.host;
    return limiter.switches.enforcement === 'off' ? [] : hitBuilder.build(policies, route, params, this);
  }

  /**
   * Spends those of the hits that the call does not hold yet. If they are the `wholeStage`, what the gate took
   * beyond them goes back, and so does the rest if they are refused.
   */
  hold(hits: readonly PolicyHit[], route: Route, wholeStage = false): Verdict {
    const { reservation } = this;
    if (wholeStage) reservation.keepOnly(hits);
    const missing = reservation.missing(hits);
    this.routeName = route.name;
    return this.host.limiter.reserve(missing, reservation, () => this.conclude(route, wholeStage));
  }

  /** `hitsOf` and `hold` in fewer steps, for the stage that most routes have. */
  holdPlain(policy: Policy, route: Route): Verdict {
    const { reservation, host } = this;
    const hit = host.hitBuilder.buildPlain(policy, this);
    if (hit === undefined) return this.hold([], route);
    if (host.privateStore === undefined || reservation.chargeOf(hit)) return this.hold([hit], route);
    this.routeName = route.name;
    reservation.recordOne(hit, host.privateStore.takeOne(hit));
    return this.conclude(route, false);
  }

  /** Why the service cannot take the call now. If it can, an HTTP request that `isLoad` counts against its capacity. */
  enter(isLoad: boolean): OutageReason | undefined {
    const { reservation } = this.owner ?? this;
    const outage = reservation.outage(this.response !== undefined);
    if (outage !== undefined || this.response === undefined) return outage;
    if (isLoad) reservation.takeCapacity();
    else reservation.freeCapacity();
    if (reservation.awaitsEnd) this.lifetime!.watch();
    return undefined;
  }

  /** Refuses with a 503 that shows the budgets of `policies`, if they can be read. */
  async shed(
    reason: OutageReason,
    route: Route,
    policies: readonly Policy[],
    params?: Params,
  ): Promise<RefusalResponse> {
    this.routeName = route.name;
    this.reservation.shed(reason);
    const hits = (await this.hitsOf(policies, route, params)).filter(({ shadow }) => !shadow);
    const decisions = await this.host.limiter.peek(hits).catch(() => []);
    this.headers?.show(decisions, this.writesRaw(route));
    return this.refusal();
  }

  /** Gives back what the gate took, for a call that turns out not to be limited as the gate thought. */
  release(): void {
    this.reservation.keepOnly([]);
    this.reservation.freeCapacity();
    this.headers?.show([], false);
  }

  /** Ends a field or a message, which has no response of its own. */
  end(status: number | undefined): void {
    if (status !== undefined) this.reservation.conclude(status);
    this.reservation.freeSlots();
  }

  /** Settles the request's own hit of a policy, or else that of the first of its fields that has one left. */
  settle(policy: string, units: number): void {
    [this, ...(this.fields ?? [])].some(({ reservation }) => reservation.settle(policy, units));
  }

  idOf(policy: Policy): string | undefined {
    return this.host.subjects.idOf(policy, this.request, this.address);
  }

  /** Puts a refusal's own headers on the response. A field leaves that alone: the other fields go on. */
  showRefusal({ headers }: RefusalResponse): void {
    if (this.owner === undefined) this.headers?.showRefusal(headers);
  }

  evaluate(term: RequestFunction, { stage }: Policy): unknown {
    const holder = this.owner ?? this;
    const results = (holder.amounts ??= { 'before-auth': new Map(), 'after-auth': new Map() })[stage];
    if (!results.has(term)) results.set(term, term(this.request));
    return results.get(term);
  }

  fail(error: unknown): void {
    this.failure ??= { error };
  }

  throwIfFailed(): void {
    if (this.failure !== undefined) throw this.failure.error;
  }

  private isLimited(isFirstStage: boolean): boolean {
    try {
      if (isFirstStage) this.caller.identify(this.request);
      else this.caller.askSkip(this.request);
    } catch (error) {
      this.fail(error);
    }
    return !this.caller.exempt;
  }

  /** A call on which a function of the app's has failed is charged first, so that failing is never free. */
  private orFail(verdict: Verdict): Verdict {
    return verdict instanceof Promise ? verdict.then((it) => this.passOrFail(it)) : this.passOrFail(verdict);
  }

  private passOrFail(refusal: RefusalResponse | undefined): RefusalResponse | undefined {
    if (refusal === undefined) this.throwIfFailed();
    return refusal;
  }

  private conclude(route: Route, wholeStage: boolean): RefusalResponse | undefined {
    const { reservation } = this;
    if (wholeStage && reservation.refusal !== undefined) reservation.cancel();
    this.headers?.showHeld(reservation, this.writesRaw(route));
    if (reservation.awaitsEnd && this.owner === undefined) this.lifetime?.watch();
    return reservation.refusal === undefined ? undefined : this.refusal();
  }

  private refusal(): RefusalResponse {
    const { limiter, settings, proxyWatch } = this.host;
    const { refusal: reason, decisions } = this.reservation;
    const nowMs = Date.now();
    const random = Math.random();
    if (reason !== 'quota') {
      return serviceUnavailable(settings.contract, reason!, limiter.switches.waitMs(reason!), nowMs, random);
    }
    if (decisions.some(refusesAddress)) proxyWatch.refused(this.caller.reported, this.request);
    return tooManyRequests(settings.contract, decisions, nowMs, random);
  }

  private writesRaw({ handler }: Route): boolean {
    return handler?.takesResponse !== false || this.host.platform.writesRaw;
  }
}
