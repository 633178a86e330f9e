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
  /** The units that are still available. */
  readonly remaining: number;
  /** The time until a retry could succeed, or 0 if allowed. */
  readonly retryAfterMs: number;
  /** The time until `remaining` increases. */
  readonly resetMs: number;
  /** Whether the cost exceeds the whole limit, so that retrying will not help. */
  readonly neverFits: boolean;
  /** Set if the subject is blocked by `block`. */
  readonly blocked?: true;
}

export interface RateLimitReservation extends RateLimitResult {
  /**
   * Replaces the reserved cost with the `actual` one, or releases a concurrency slot. Only the first call has an
   * effect.
   */
  settle(this: void, actual?: Whole | null): void;
}

/**
 * The result of `acquire`. With several policies, it describes the one with room for the fewest further turns like
 * this.
 */
export interface RateLimitTurn extends RateLimitReservation {
  /**
   * Releases any slots, and replaces the costs with actual usage, such as `{ tokens: 312 }`. Only the first call has
   * an effect.
   */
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

/**
 * Rate limiting from your own code, and runtime controls for operators. Pass a subject in its plain form, such as an
 * IP address or a user id.
 */
@SharedInNest('RateLimiter')
@Injectable()
export class RateLimiter implements OnModuleDestroy, OnApplicationShutdown {
  /**
   * Emits refusals, bans, load shedding, evictions and store outages. A subscriber that throws does not affect any
   * request.
   */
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

  /** Charges `cost` units if they fit. If the policy fails closed, a store outage throws a `RateLimitException`. */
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

  /** Like `consume`, for work whose actual cost is known only afterwards, or that holds a concurrency slot. */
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
   * Waits until the cost fits, or all of the costs at once, and then resolves like `reserve`. If the wait ends early,
   * nothing is charged, and it rejects with the signal's reason or a `RateLimitWaitError`.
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
   * Replaces a request's estimated costs with its actual usage, once for each named policy. You may call it long
   * after the response. It never throws: an amount that is not a number leaves its estimate charged.
   *
   * On a token bucket, a higher amount is charged only within one window, or the time that an empty bucket takes to
   * fill if that is longer. A status that `countIf` rejects settles at 0. In a resolver, each call settles the
   * document's first unsettled field.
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

  /** Returns how logs and events name a subject: its IP address, or the hash of its id or key. */
  subjectOf(policy: string, subject: SubjectRef): string {
    return this.hits.subjectOf(this.hits.budgetOf('subjectOf()', policy, undefined), subject);
  }

  /** Returns the usage of each budget for the request's client, or for `{ user }`. It charges nothing. */
  usage(request: AnyRequest): Promise<Usage[]> {
    return usageOf(this.engine, requestOf(request as Context) ?? request);
  }

  /**
   * Returns the busiest clients of the last hour across all processes, and how much of their budgets they were using.
   */
  async traffic(policy: string, options: BudgetOptions = {}): Promise<Traffic> {
    const { route } = readOptions(options, 'traffic()', ['route']);
    return this.engine.traffic.read(this.hits.budgetOf('traffic()', policy, route));
  }

  /** Returns what `consume` would, but charges nothing. A shadow policy shows what it would do if enforced. */
  async inspect(policy: string, subject: SubjectRef, options: ConsumeOptions = {}): Promise<RateLimitResult> {
    const { limiter, planBuckets } = this.engine;
    await limiter.whenSwitchesAreCurrent();
    const hit = { ...this.hits.hitOf('inspect()', policy, subject, options), shadow: false };
    const blocked = this.blockOf(hit);
    return resultOf(hit, blocked ?? (await inspect(limiter, planBuckets, hit, subject, options)));
  }

  /** Resets the subject's count and lifts its ban. It also accepts a ban from `state()`. */
  reset(policy: string, subject: SubjectRef, options?: ResetOptions): Promise<void>;
  reset(ban: BanEntry, options?: NoteOptions): Promise<void>;
  reset(policy: string | BanEntry, subject?: SubjectRef, options: ResetOptions = {}): Promise<void> {
    if (isEntry(policy)) return this.operator.liftBan(policy, (subject ?? {}) as NoteOptions);
    return this.operator.reset(policy, subject, options);
  }

  /**
   * Ends an account lockout for the request's IP address, as after a password reset. `name` is that of
   * `loginPolicies`.
   */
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

  /** Blocks an IP address, a CIDR range or a subject on every limited route, in every process, even in a dry run. */
  block(target: BlockTarget, options: ExpiryOptions = {}): Promise<void> {
    return this.operator.block(target, options);
  }

  unblock(target: BlockTarget | BlockEntry, options: NoteOptions = {}): Promise<void> {
    return this.operator.unblock(target, options);
  }

  /** Gives one subject a different limit. It is kept in the store, and requests already counted still count. */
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

  /** Changes a policy's limit in every process that shares the store. A subject's override takes precedence. */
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

  /**
   * Turns enforcement on, off or into a dry run, in this process or, with `everywhere`, in all that share the store.
   */
  setEnforcement(enforcement: Enforcement, options?: SwitchOptions & { everywhere?: false }): void;
  setEnforcement(enforcement: Enforcement, options: SwitchOptions): Promise<void>;
  setEnforcement(enforcement: Enforcement, options: SwitchOptions = {}): Promise<void> {
    return this.operator.setEnforcement(enforcement, options);
  }

  /**
   * Turns maintenance mode on or off, in this process or, with `everywhere`, in all. Limited routes then answer 503.
   */
  setMaintenance(on: boolean, options?: MaintenanceOptions & { everywhere?: false }): void;
  setMaintenance(on: boolean, options: MaintenanceOptions): Promise<void>;
  setMaintenance(on: boolean, options: MaintenanceOptions = {}): Promise<void> {
    return this.operator.setMaintenance(on, options);
  }

  /** Returns every runtime change to the configuration: switches, limits, blocks, overrides and bans. */
  state(): Promise<RateLimitState> {
    return this.operator.state();
  }

  /** Returns the configured policies, followed by each route's own budget. */
  policies(): PolicyDescription[] {
    return this.operator.policies();
  }

  /** A health check: whether the store accepts writes. It resolves within the store's timeout. */
  async checkStore(): Promise<{ status: 'up' | 'down' }> {
    const { store } = this.engine;
    await store.check?.();
    return { status: store.available ? 'up' : 'down' };
  }

  /** Returns one line for each route: its policies and limits, or why it is exempt. */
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
