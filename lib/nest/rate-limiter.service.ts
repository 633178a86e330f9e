import { Inject, Injectable, type OnApplicationShutdown, type OnModuleDestroy } from '@nestjs/common';
import { Observable } from 'rxjs';
import { requestOf, type Context } from '../adapters/graphql/context.js';
import { Caller } from '../caller/caller.js';
import { serviceUnavailable } from '../contracts/respond.js';
import { coded } from '../core/codes.js';
import type { AnyRequest, HttpRequest } from '../core/http.js';
import { messageOf } from '../core/log.js';
import { configError, invalid, readOptions, readRecord, type Whole } from '../core/validation.js';
import type { Traffic } from '../features/traffic/tally.js';
import { blockedDecision } from '../limiter/blocks/decision.js';
import { standingOf, type Decision } from '../limiter/decision.js';
import type { RateLimitEvent } from '../limiter/events.js';
import {
  idOf,
  needsRequest,
  UNKNOWN_LIMIT,
  type BudgetOptions,
  type ConsumeOptions,
  type NamedHits,
  type SubjectRef,
} from '../limiter/named-hits.js';
import { inspect } from '../limiter/operator/inspect.js';
import type { Operator } from '../limiter/operator/operator.js';
import type {
  BanEntry,
  BlockEntry,
  LimitEntry,
  OverrideEntry,
  PolicyDescription,
  RateLimitState,
} from '../limiter/operator/entries.js';
import type {
  BlockTarget,
  ClearOptions,
  ExpiryOptions,
  FactorOptions,
  LimitOptions,
  MaintenanceOptions,
  NoteOptions,
  OverrideOptions,
  ResetOptions,
  SwitchOptions,
} from '../limiter/operator/options.js';
import { Reservation } from '../limiter/reservation.js';
import { StoreUnavailableError, type PolicyHit } from '../limiter/store.js';
import type { Enforcement } from '../limiter/switches.js';
import { readAcquisition, type AcquireOptions, type Costs } from '../acquire/acquisition.js';
import { tightestOf, type Used } from '../acquire/turn.js';
import { WaitingRoom } from '../acquire/waiting-room.js';
import { meterOf } from '../meters/meters.js';
import { namedPolicy } from '../policy/policy.js';
import { usageOf, type Usage } from '../limiter/usage.js';
import { reportRoutes } from '../routes/report.js';
import { Engine } from './engine.js';
import { RateLimitException } from './rate-limit.exception.js';
import { ShieldedObservable } from './shielded-observable.js';
import { SharedInNest } from './shared-class.js';

export interface RateLimitResult {
  readonly allowed: boolean;
  readonly limit: number;
  /** The units that would pass now. */
  readonly remaining: number;
  /** 0 if allowed. */
  readonly retryAfterMs: number;
  /** The time until `remaining` grows. */
  readonly resetMs: number;
  /** Whether the cost is more than the budget can ever hold, so that no wait will help. */
  readonly neverFits: boolean;
  /** Set if `block` has shut the subject out. */
  readonly blocked?: true;
}

export interface RateLimitReservation extends RateLimitResult {
  /** Replaces the reserved cost with the `actual` one, or frees a concurrent slot. Only its first call counts. */
  settle(this: void, actual?: Whole | null): void;
}

/** With several policies, its figures are those of the one that has room for the fewest more such turns. */
export interface RateLimitTurn extends RateLimitReservation {
  /** Frees its slots, and replaces costs with what was used, such as `{ tokens: 312 }`. Only its first call counts. */
  settle(this: void, used?: Used): void;
}

/** With no `decision`, nothing was decided and the hit passes. */
function resultOf({ limit, burst, shadow }: PolicyHit, decision: Decision | undefined): RateLimitResult {
  const allowed = decision === undefined || decision.allowed || (shadow && !decision.blocked);
  const standing = standingOf(decision ?? { limit, remaining: burst ?? limit });
  return {
    allowed,
    limit: standing.limit,
    remaining: standing.remaining,
    retryAfterMs: allowed ? 0 : decision.retryAfterMs,
    resetMs: decision?.resetMs ?? 0,
    neverFits: !allowed && decision.neverFits,
    ...(decision?.blocked && { blocked: true }),
  };
}

const isEntry = <T extends object>(policy: string | T): policy is T =>
  typeof policy === 'object' && policy !== null;

/** The limiter for code rather than routes. Subjects are given as people know them: an address, a credential id. */
@SharedInNest('RateLimiter')
@Injectable()
export class RateLimiter implements OnModuleDestroy, OnApplicationShutdown {
  /** Refusals, bans, shedding, evictions and the state of the store. A listener that throws harms no request. */
  readonly events$: Observable<RateLimitEvent>;
  private readonly hits: NamedHits;
  private readonly operator: Operator;
  private readonly waiters: WaitingRoom;

  constructor(@Inject(Engine) private readonly engine: Engine) {
    this.hits = engine.namedHits;
    this.operator = engine.operator;
    this.waiters = new WaitingRoom(engine.limiter, engine.clock, engine.holdTimers);
    this.events$ = new ShieldedObservable(
      new Observable<RateLimitEvent>((subscriber) =>
        engine.signals.events.listen((event) => subscriber.next(event)),
      ),
      (error) =>
        engine.log.error(
          coded('RL_CALLBACK_FAILED', `A subscriber of events$ threw an error: ${messageOf(error)}`),
        ),
    );
  }

  /** Spends `cost` units if they fit. Under `onStoreFailure: 'reject'`, an outage is a `RateLimitException`. */
  async consume(policy: string, subject: SubjectRef, options?: ConsumeOptions): Promise<RateLimitResult> {
    const reading = this.engine.limiter.whenSwitchesAreCurrent();
    if (reading) await reading;
    const hit = this.hits.hitOf('consume()', policy, subject, options);
    if (meterOf(hit.budget).isSlot) {
      throw configError(
        'RL_INVALID_OPTION',
        `consume() would never release the slot of policy '${hit.budget.name}'. Use reserve() and ` +
          'settle().',
      );
    }
    const reservation = this.reservationFor('consume()', hit, subject);
    const adding = reservation.refusal ? undefined : reservation.add([hit]);
    if (adding) await adding;
    return this.resultIn(reservation, hit);
  }

  /** As `consume`, for work whose true cost is known afterwards, or that holds a concurrent slot. */
  async reserve(
    policy: string,
    subject: SubjectRef,
    options?: ConsumeOptions,
  ): Promise<RateLimitReservation> {
    await this.engine.limiter.whenSwitchesAreCurrent();
    const hit = this.hits.hitOf('reserve()', policy, subject, options, this.engine.store.correct ? 0 : 1);
    const reservation = this.reservationFor('reserve()', hit, subject);
    if (!reservation.refusal) await reservation.add([hit]);
    const ended = this.waiters.watchJob('reserve()', reservation, [hit]);
    const settle = (actual?: Whole | null): void => {
      reservation.freeSlots();
      reservation.settle(policy, actual);
      ended();
    };
    return { ...this.resultIn(reservation, hit), settle };
  }

  /**
   * Waits until the cost fits, or all of the costs at once, and then resolves as `reserve` does. A wait that ends
   * otherwise spends nothing, and rejects with the signal's reason or a `RateLimitWaitError`.
   */
  async acquire(
    policy: string | Costs,
    subject: SubjectRef,
    options: AcquireOptions = {},
  ): Promise<RateLimitTurn> {
    const { engine, waiters } = this;
    const acquisition = readAcquisition(this.hits, engine.store.correct ? 0 : 1, policy, subject, options);
    const turn = await waiters.wait(acquisition).catch((error: unknown) => {
      if (!(error instanceof StoreUnavailableError)) throw error;
      engine.signals.events.send({ type: 'shed', reason: 'store' });
      throw this.storeFailure();
    });
    const { hit, decision } = tightestOf(turn);
    return { ...resultOf(hit, decision), settle: waiters.begin(turn) };
  }

  /**
   * Replaces what a request reserved of the named policies with what it used, once. That may be long after the
   * response, and it never throws. A figure that is no number leaves its estimate standing.
   */
  settle(request: AnyRequest, used: Readonly<Record<string, Whole | null | undefined>>): void {
    const { gate, settings, limiter } = this.engine;
    try {
      const call = request ? gate.find(requestOf(request as Context) ?? (request as HttpRequest)) : undefined;
      if (call === undefined)
        throw configError(
          'RL_MISSING_ARGUMENT',
          'It needs the HTTP request that a handler gets from @Req().',
        );
      const figures = Object.entries(readRecord(used, 'Its second argument'));
      for (const [name, units] of figures) if (units !== undefined) call.settle(name, units);
      for (const [name] of figures) namedPolicy(settings.policies, name, 'It');
    } catch (error) {
      limiter.notices.error(
        coded('RL_SETTLE_FAILED', `settle() failed, so an estimate stays charged: ${messageOf(error)}`),
        `settle() ${messageOf(error).slice(0, 24)}`,
      );
    }
  }

  /** How logs and events name a subject: its address, or the hash of its id or key. */
  subjectOf(policy: string, subject: SubjectRef): string {
    return this.hits.subjectOf(this.hits.budgetOf('subjectOf()', policy, undefined), subject);
  }

  /** Where the request's client, or `{ user }`, stands with each budget, spending nothing. */
  usage(request: AnyRequest): Promise<Usage[]> {
    return usageOf(this.engine, requestOf(request as Context) ?? request);
  }

  /** The busiest clients of the last hour across the fleet, and how much of their budgets requests found used. */
  async traffic(policy: string, options: BudgetOptions = {}): Promise<Traffic> {
    const { route } = readOptions(options, 'traffic()', ['route']);
    return this.engine.traffic.read(this.hits.budgetOf('traffic()', policy, route));
  }

  /** What `consume` would find, spending nothing. A shadow policy shows what it would do if enforced. */
  async inspect(policy: string, subject: SubjectRef, options: ConsumeOptions = {}): Promise<RateLimitResult> {
    const { limiter, planBuckets } = this.engine;
    await limiter.whenSwitchesAreCurrent();
    const hit = { ...this.hits.hitOf('inspect()', policy, subject, options), shadow: false };
    const blocked = this.blockOf(hit);
    return resultOf(hit, blocked ?? (await inspect(limiter, planBuckets, hit, subject, options)));
  }

  /** Empties the subject's bucket and lifts its ban. It also takes a ban from `state()`. */
  reset(policy: string, subject: SubjectRef, options?: ResetOptions): Promise<void>;
  reset(ban: BanEntry, options?: NoteOptions): Promise<void>;
  reset(policy: string | BanEntry, subject?: SubjectRef, options: ResetOptions = {}): Promise<void> {
    if (isEntry(policy)) return this.operator.liftBan(policy, (subject ?? {}) as NoteOptions);
    return this.operator.reset(policy, subject, options);
  }

  /** After a password reset: lets the account log in from the request's address. `name` is that of `loginPolicies`. */
  async unlockLogin(
    account: string | number,
    request: AnyRequest,
    options: { name?: string } = {},
  ): Promise<void> {
    const { name = 'login' } = readOptions(options, 'unlockLogin()', ['name']);
    const found = requestOf(request as Context);
    if (found === undefined)
      throw configError(
        'RL_MISSING_ARGUMENT',
        "unlockLogin() needs the request that a handler gets from @Req(), or a resolver's context.",
      );
    if (!['string', 'number'].includes(typeof account) || `${account}`.trim() === '')
      throw invalid('unlockLogin(): account', 'a text', account);
    const { logins, gate, limiter } = this.engine;
    const caller = new Caller(gate.find(found) ?? { incoming: found, request: found }, this.engine);
    caller.identify();
    await limiter.whenSwitchesAreCurrent();
    await logins.unlock(name, `${account}`, caller.address);
  }

  /** Refuses an IP address, a range or a subject on every limited route, in every process, and also in a dry run. */
  block(target: BlockTarget, options: ExpiryOptions = {}): Promise<void> {
    return this.operator.block(target, options);
  }

  unblock(target: BlockTarget | BlockEntry, options: NoteOptions = {}): Promise<void> {
    return this.operator.unblock(target, options);
  }

  /** Gives one subject another limit. It is kept in the store, and applies to the hits already counted. */
  setOverride(policy: string, subject: SubjectRef, options: OverrideOptions | FactorOptions): Promise<void> {
    return this.operator.setOverride(policy, subject, options);
  }

  clearOverride(policy: string, subject: SubjectRef, options?: ClearOptions): Promise<void>;
  clearOverride(override: OverrideEntry, options?: NoteOptions): Promise<void>;
  clearOverride(
    policy: string | OverrideEntry,
    subject?: SubjectRef,
    options: ClearOptions = {},
  ): Promise<void> {
    if (!isEntry(policy)) return this.operator.clearOverride(policy, subject, options);
    const { route } = policy;
    return this.operator.clearOverride(policy.policy, policy, { ...(subject as NoteOptions), route });
  }

  /** Gives a policy another limit in every process on the store. An override still beats it. */
  setLimit(
    policy: string,
    limit: Whole | OverrideOptions | FactorOptions,
    options?: LimitOptions,
  ): Promise<void> {
    return this.operator.setLimit(policy, { ...options, ...(typeof limit === 'object' ? limit : { limit }) });
  }

  clearLimit(policy: string | LimitEntry, options: ClearOptions = {}): Promise<void> {
    if (!isEntry(policy)) return this.operator.clearLimit(policy, options);
    return this.operator.clearLimit(policy.policy, { ...options, route: policy.route });
  }

  /** Changes what this process does with its policies, or what every process on the store does. */
  setEnforcement(enforcement: Enforcement, options?: SwitchOptions & { everywhere?: false }): void;
  setEnforcement(enforcement: Enforcement, options: SwitchOptions): Promise<void>;
  setEnforcement(enforcement: Enforcement, options: SwitchOptions = {}): Promise<void> {
    return this.operator.setEnforcement(enforcement, options);
  }

  /** While it is on, this process or every process on the store answers 503 on each limited route. */
  setMaintenance(on: boolean, options?: MaintenanceOptions & { everywhere?: false }): void;
  setMaintenance(on: boolean, options: MaintenanceOptions): Promise<void>;
  setMaintenance(on: boolean, options: MaintenanceOptions = {}): Promise<void> {
    return this.operator.setMaintenance(on, options);
  }

  /** All that differs from the configuration: switches, limits, blocks, overrides and bans. */
  state(): Promise<RateLimitState> {
    return this.operator.state();
  }

  /** The policies as they are configured, and then each route's own budget. */
  policies(): PolicyDescription[] {
    return this.operator.policies();
  }

  /** For a health check: whether the store takes writes. It answers within the store's deadline. */
  async checkStore(): Promise<{ status: 'up' | 'down' }> {
    const { store } = this.engine;
    await store.check?.();
    return { status: store.available ? 'up' : 'down' };
  }

  /** One line for each route: its policies and limits, or why it is exempt. */
  routeTable(): string {
    const { table, limiter } = this.engine;
    return reportRoutes(table.routes, (policy) => limiter.switches.limitOf(policy));
  }

  /** Nest calls it before it closes the server, which would wait for the handlers that wait in `acquire`. */
  onModuleDestroy(): Promise<void> {
    return this.waiters.enter('closing');
  }

  onApplicationShutdown(): Promise<void> {
    return this.waiters.enter('closed');
  }

  private blockOf({ budget, subject }: PolicyHit): Decision | undefined {
    const { blocks, clock } = this.engine;
    const block = blocks.list.isEmpty ? undefined : blocks.list.ofSubject(budget, subject);
    return block && blockedDecision(budget, subject, block, clock.now());
  }

  /** It has been refused already if the subject is blocked. */
  private reservationFor(caller: string, hit: PolicyHit, subject: SubjectRef): Reservation {
    if (hit.limit === UNKNOWN_LIMIT) throw needsRequest(caller, hit.budget, 'limit');
    const { limiter } = this.engine;
    const reservation = new Reservation(limiter, { idOf: () => idOf(subject) });
    const blocked = this.blockOf(hit);
    if (blocked && limiter.switches.enforcement !== 'off') reservation.refuse(hit.budget, blocked);
    return reservation;
  }

  private resultIn(reservation: Reservation, hit: PolicyHit): RateLimitResult {
    if (reservation.refusal === 'store') throw this.storeFailure();
    return resultOf(hit, reservation.decisionOf(hit) ?? reservation.decisions[0]);
  }

  private storeFailure(): RateLimitException {
    const { settings, limiter } = this.engine;
    const waitMs = limiter.switches.waitMs('store');
    return new RateLimitException(
      serviceUnavailable(settings.contract, 'store', waitMs, Date.now(), Math.random()),
    );
  }
}
