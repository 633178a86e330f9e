import { Inject, Injectable } from '@nestjs/common';
import { Observable } from 'rxjs';
import { serviceUnavailable } from '../contracts/respond.js';
import type { AnyRequest, HttpRequest } from '../core/http.js';
import { attempt, type MaybePromise } from '../core/maybe-promise.js';
import {
  optional,
  RateLimitConfigError,
  readDuration,
  readFlag,
  readOptions,
  readRecord,
  type Whole,
} from '../core/validation.js';
import { requestOf, type Context } from '../graphql/context.js';
import type { Decision } from '../limiter/decision.js';
import { messageOf, type RateLimitEvent, type Work } from '../limiter/events.js';
import { Reservation } from '../limiter/reservation.js';
import { StoreUnavailableError, type PolicyHit } from '../limiter/store.js';
import { limitSwitchOf, readEnforcement, type Enforcement, type SwitchValue } from '../limiter/switches.js';
import { sizeOf, type Outcome } from '../meters/hit.js';
import {
  NamedHits,
  needsRequest,
  UNKNOWN_LIMIT,
  type BucketOptions,
  type BudgetOptions,
  type ConsumeOptions,
} from '../named-hits.js';
import { namedPolicy, readCost, readLimit, type SubjectId } from '../policy/policy.js';
import { usageOf, type Usage } from '../request/usage.js';
import { reportRoutes } from '../routes/report.js';
import { Engine } from './engine.js';
import { RateLimitException } from './rate-limit.exception.js';
import { ShieldedObservable } from './shielded-observable.js';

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
}

export interface RateLimitReservation extends RateLimitResult {
  /** Replaces the reserved cost with the `actual` one, or frees a concurrent slot. Only its first call counts. */
  settle(this: void, actual?: Whole): void;
}

export interface LimitOptions extends BudgetOptions {
  /** Default: until it is cleared. */
  expiresInMs?: Whole;
}

export interface OverrideOptions extends LimitOptions {
  limit: Whole;
}

type Standing = Pick<Outcome, 'limit' | 'remaining' | 'retryAfterMs' | 'resetMs'>;

/** With no `standing`, nothing was decided and the hit passes. */
function resultOf(
  { limit, burst, cost, shadow }: PolicyHit,
  standing: Standing | undefined,
  fits: boolean,
): RateLimitResult {
  const allowed = standing === undefined || shadow || fits;
  return {
    allowed,
    limit: standing?.limit ?? limit,
    remaining: standing?.remaining ?? burst ?? limit,
    retryAfterMs: allowed ? 0 : standing.retryAfterMs,
    resetMs: standing?.resetMs ?? 0,
    neverFits: !allowed && cost > sizeOf(standing.limit, burst),
  };
}

const workOf = (subject: SubjectId): Work => ({ idOf: () => String(subject) });

/** The limiter for code rather than routes. Subjects are given as people know them: an address, a credential id. */
@Injectable()
export class RateLimiter {
  /** Refusals, bans, shedding, evictions and the state of the store. A listener that throws harms no request. */
  readonly events$: Observable<RateLimitEvent>;
  private readonly hits: NamedHits;

  constructor(@Inject(Engine) private readonly engine: Engine) {
    this.hits = new NamedHits(engine);
    this.events$ = new ShieldedObservable(
      new Observable<RateLimitEvent>((subscriber) =>
        engine.signals.events.listen((event) => subscriber.next(event)),
      ),
      (error) => engine.log.error(`A listener of events$ failed: ${messageOf(error)}`),
    );
  }

  /** Spends `cost` units if they fit. Under `onStoreFailure: 'reject'`, an outage is a `RateLimitException`. */
  consume(policy: string, subject: SubjectId, options?: ConsumeOptions): Promise<RateLimitResult> {
    return attempt(() => this.spend(this.hits.hitOf('consume()', policy, subject, options), subject));
  }

  /** As `consume`, for work whose true cost is known afterwards, or that holds a concurrent slot. */
  async reserve(policy: string, subject: SubjectId, options?: ConsumeOptions): Promise<RateLimitReservation> {
    const hit = this.hits.hitOf('reserve()', policy, subject, options, this.engine.store.correct ? 0 : 1);
    if (hit.limit === UNKNOWN_LIMIT) throw needsRequest('reserve()', hit.budget, 'limit');
    const { limiter } = this.engine;
    const reserved = limiter.reserve([hit], new Reservation(limiter, workOf(subject)), (it) => it);
    const reservation = reserved instanceof Promise ? await reserved : reserved;
    if (reservation.refusal === 'store') throw this.storeFailure();
    const decision = reservation.decisionOf(hit);
    const settle = (actual?: Whole): void => {
      reservation.freeSlots();
      reservation.settle(policy, readCost(actual ?? hit.cost, 'The argument of settle()'));
    };
    const { allowed, limit, remaining, retryAfterMs, resetMs, neverFits } = resultOf(
      hit,
      decision,
      decision?.allowed === true,
    );
    return { allowed, limit, remaining, retryAfterMs, resetMs, neverFits, settle };
  }

  /**
   * Replaces what a request reserved of the named policies with what it used, once. That may be long after the
   * response. A figure that is undefined leaves its reservation standing.
   */
  settle(request: AnyRequest, used: Readonly<Record<string, Whole | undefined>>): void {
    const { gate, settings } = this.engine;
    const call = gate.find(requestOf(request as Context) ?? (request as HttpRequest))?.call;
    for (const [name, units] of Object.entries(readRecord(used, 'The second argument of settle()'))) {
      namedPolicy(settings.policies, name, 'settle()');
      if (units !== undefined) call?.settle(name, readCost(units, `settle(): ${name}`));
    }
    if (call === undefined)
      throw new RateLimitConfigError('settle() needs the HTTP request that a handler gets by @Req().');
  }

  /** Where the request's caller stands with each policy, spending nothing. */
  usage(request: AnyRequest): Promise<Usage[]> {
    return usageOf(this.engine, this.engine.settings.policies.values(), request as HttpRequest);
  }

  /** What `consume` would find, spending nothing. A shadow policy shows what it would do if enforced. */
  async inspect(policy: string, subject: SubjectId, options?: ConsumeOptions): Promise<RateLimitResult> {
    const hit = { ...this.hits.hitOf('inspect()', policy, subject, options), shadow: false };
    const decision = await this.peek('inspect()', hit);
    return resultOf(hit, decision, decision?.allowed === true);
  }

  /** Empties the subject's bucket and lifts its ban. */
  async reset(policy: string, subject: SubjectId, options: BucketOptions = {}): Promise<void> {
    readOptions(options, 'reset()', ['route', 'params', 'anchor']);
    await this.engine.store.reset(
      this.hits.hitOf('reset()', policy, subject, { ...options, limit: 0, burst: 1 }),
    );
  }

  /** Gives one subject another limit. It is kept in the store, and applies to the hits already counted. */
  async setOverride(policy: string, subject: SubjectId, options: OverrideOptions): Promise<void> {
    const { limit, expiresInMs, route } = readOptions(options, 'setOverride()', [
      'limit',
      'expiresInMs',
      'route',
    ]);
    const budget = this.hits.budgetOf('setOverride()', policy, route);
    await this.engine.store.override(budget, this.engine.subjects.ofPlain(budget, subject), {
      limit: readLimit(limit, 'setOverride(): limit'),
      expiresInMs: optional(expiresInMs, 'setOverride(): expiresInMs', readDuration),
    });
  }

  async clearOverride(policy: string, subject: SubjectId, options: BudgetOptions = {}): Promise<void> {
    const budget = this.hits.budgetOf(
      'clearOverride()',
      policy,
      readOptions(options, 'clearOverride()', ['route']).route,
    );
    await this.engine.store.override(budget, this.engine.subjects.ofPlain(budget, subject), undefined);
  }

  /** Gives a policy another limit in every process on the store. An override still beats it. */
  async setLimit(policy: string, limit: Whole, options: LimitOptions = {}): Promise<void> {
    const { expiresInMs, route } = readOptions(options, 'setLimit()', ['expiresInMs', 'route']);
    const forMs = optional(expiresInMs, 'setLimit(): expiresInMs', readDuration);
    await this.engine.sharedSwitches.set(limitSwitchOf(this.hits.budgetOf('setLimit()', policy, route)), {
      limit: readLimit(limit, 'setLimit(): limit'),
      untilMs: forMs && Math.ceil(this.engine.clock.now()) + forMs,
    });
  }

  async clearLimit(policy: string, options: BudgetOptions = {}): Promise<void> {
    const budget = this.hits.budgetOf(
      'clearLimit()',
      policy,
      readOptions(options, 'clearLimit()', ['route']).route,
    );
    await this.engine.sharedSwitches.set(limitSwitchOf(budget), undefined);
  }

  /** Changes what this process does with its policies, or what every process on the store does. */
  setEnforcement(enforcement: Enforcement, options?: { everywhere?: false }): void;
  setEnforcement(enforcement: Enforcement, options: { everywhere?: boolean }): Promise<void>;
  setEnforcement(enforcement: Enforcement, options: { everywhere?: boolean } = {}): Promise<void> {
    const { everywhere } = readOptions(options, 'setEnforcement()', ['everywhere']);
    return this.setSwitch(
      'enforcement',
      { mode: readEnforcement(enforcement, 'The argument of setEnforcement()') },
      everywhere,
    );
  }

  /** While it is on, this process or every process on the store answers 503 on each limited route. Default wait: 30 s. */
  setMaintenance(on: boolean, options?: { retryAfterMs?: Whole; everywhere?: false }): void;
  setMaintenance(on: boolean, options: { retryAfterMs?: Whole; everywhere?: boolean }): Promise<void>;
  setMaintenance(on: boolean, options: { retryAfterMs?: Whole; everywhere?: boolean } = {}): Promise<void> {
    const { retryAfterMs, everywhere } = readOptions(options, 'setMaintenance()', [
      'retryAfterMs',
      'everywhere',
    ]);
    const value = {
      on: readFlag(on, 'The first argument of setMaintenance()'),
      retryAfterMs: optional(retryAfterMs, 'setMaintenance(): retryAfterMs', readDuration),
    };
    return this.setSwitch('maintenance', value, everywhere);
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

  /** The hit has no ending to come, so it needs no reservation. */
  private spend(hit: PolicyHit, subject: SubjectId): MaybePromise<RateLimitResult> {
    if (hit.budget.meter === 'concurrency') {
      throw new RateLimitConfigError(
        `consume() would never free the slot of policy '${hit.budget.name}'. Use reserve() and settle().`,
      );
    }
    if (hit.limit === UNKNOWN_LIMIT) throw needsRequest('consume()', hit.budget, 'limit');
    const { privateStore, limiter } = this.engine;
    if (limiter.switches.enforcement === 'off') return resultOf(hit, undefined, true);
    if (privateStore === undefined) return this.spendShared(hit, subject);
    return this.consumed(hit, subject, privateStore.takeOne(hit));
  }

  private async spendShared(hit: PolicyHit, subject: SubjectId): Promise<RateLimitResult> {
    let outcomes;
    try {
      outcomes = await this.engine.store.take([hit]);
    } catch (error) {
      if (!(error instanceof StoreUnavailableError)) throw error;
      this.engine.signals.events.send({ type: 'shed', reason: 'store', route: undefined });
      throw this.storeFailure();
    }
    return this.consumed(hit, subject, outcomes[0]);
  }

  /** Reports the outcome of `consume`, and returns its result. */
  private consumed(hit: PolicyHit, subject: SubjectId, outcome: Outcome | undefined): RateLimitResult {
    const { signals, limiter } = this.engine;
    const fits = outcome?.verdict === 'admitted';
    if (outcome !== undefined && (!fits || signals.admissions.active))
      signals.report(hit, outcome, limiter.decisionOf(hit, outcome), workOf(subject));
    return resultOf(hit, outcome, fits);
  }

  private setSwitch(name: string, value: SwitchValue, everywhere = false): Promise<void> {
    if (readFlag(everywhere, 'everywhere')) return this.engine.sharedSwitches.set(name, value);
    this.engine.limiter.switches.apply(name, value);
    return Promise.resolve();
  }

  /** A hit whose limit only a request could give is decided by the subject's override, or not at all. */
  private async peek(caller: string, hit: PolicyHit): Promise<Decision | undefined> {
    const [decision] = await this.engine.limiter.peek([hit]);
    if ((decision ?? hit).limit === UNKNOWN_LIMIT) throw needsRequest(caller, hit.budget, 'limit');
    return decision;
  }

  private storeFailure(): RateLimitException {
    const { settings, limiter } = this.engine;
    const waitMs = limiter.switches.waitMs('store');
    return new RateLimitException(
      serviceUnavailable(settings.contract, 'store', waitMs, Date.now(), Math.random()),
    );
  }
}
