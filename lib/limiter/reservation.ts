import { appended } from '../core/arrays.js';
import { coded } from '../core/codes.js';
import { atOnce, type MaybePromise } from '../core/maybe-promise.js';
import { configError } from '../core/validation.js';
import { UNLIMITED, type Outcome } from '../meters/hit.js';
import { meterOf } from '../meters/meters.js';
import { readCost, type CallEnd, type Policy } from '../policy/policy.js';
import { HitDecision, type Decision, type OutageReason } from './decision.js';
import type { Work } from './events.js';
import { withLaterWaits } from './later-waits.js';
import type { Limiter } from './limiter.js';
import { isSameBucket, StoreUnavailableError, type PolicyHit } from './store.js';
import type { Unjudged } from './unjudged-hits.js';

/** One hit of a reservation, with the store's answer to it. */
class Charge {
  /** `'counted'` and `'forgiven'` are what `countIf` has said of it. `'freed'`: it is a slot that has been given up. */
  state: 'taken' | 'counted' | 'forgiven' | 'freed' = 'taken';
  /** What it counts for in the store. */
  units: number;
  refunded = false;
  /** Set until `countIf` has judged the hit of a request. */
  unjudged: Unjudged | undefined = undefined;
  /** Whether the client may see its decision: not that of a shadow policy, nor of a budget without a limit. */
  readonly isVisible: boolean;

  constructor(
    public hit: PolicyHit,
    /** Undefined if an outage let the hit pass. */
    readonly decision: Decision | undefined,
    /** Undefined if nothing was spent, or nothing can be changed any more. */
    public receipt: unknown,
  ) {
    this.units = hit.cost;
    this.isVisible = decision !== undefined && !hit.shadow && decision.limit !== UNLIMITED;
  }

  /** The decision, with the budget as it is after any refund. */
  get standing(): Decision | undefined {
    const { decision } = this;
    return decision && this.refunded
      ? { ...decision, remaining: decision.remaining + this.hit.cost }
      : decision;
  }
}

const isSameHit = (one: PolicyHit, other: PolicyHit): boolean =>
  isSameBucket(one, other) && one.limit === other.limit && one.cost === other.cost;

function sameAmong(hits: readonly PolicyHit[], hit: PolicyHit): PolicyHit | undefined {
  for (const other of hits) if (isSameHit(hit, other)) return other;
  return undefined;
}

const isSlot = ({ hit }: Charge): boolean => meterOf(hit.budget).isSlot;

/** A small token bucket fills in less time than ordinary middleware takes, which must not make each request pay twice. */
const SHORTEST_LIFETIME_MS = 1000;

/** For how long a hit counts in its bucket. A concurrency slot does until it is freed. */
function lifetimeMsOf({ hit, decision }: Charge): number {
  if (decision === undefined) return Infinity;
  if (hit.period !== undefined) return decision.resetMs;
  const refillMs = meterOf(decision).refillMs(decision) ?? Infinity;
  return Math.max(refillMs, Math.min(decision.windowMs, SHORTEST_LIFETIME_MS));
}

const NONE: readonly never[] = [];

/** A budget that work in flight has helped to fill may have room again in a moment. */
function soonerIfUnderWay(outcome: Outcome | undefined, slots: Outcome | undefined): Outcome | undefined {
  if (outcome?.verdict !== 'refused' || slots === undefined || slots.remaining === slots.limit)
    return outcome;
  const waitMs = Math.min(outcome.retryAfterMs, slots.resetMs);
  return { ...outcome, retryAfterMs: waitMs, resetMs: waitMs };
}

/**
 * The hits that one piece of work holds, and the only way to spend. A hit has one ending at most: it is refunded,
 * settled at its true cost, or freed if it is a slot. With none, it stands.
 */
export class Reservation {
  /** Why the work may not go on: a client's budget, or the state of the service. */
  refusal: 'budget' | OutageReason | undefined = undefined;
  /** Whether it has had a hit on which the end of the work bears. */
  awaitsEnd = false;
  private charges: readonly Charge[] = NONE;
  private visible: readonly Decision[] | undefined = NONE;

  constructor(
    private readonly limiter: Limiter,
    private readonly work: Work,
  ) {}

  /** Those that the client may see. It is the same list until one of them changes. */
  get decisions(): readonly Decision[] {
    if (this.visible !== undefined) return this.visible;
    let decisions: readonly Decision[] = NONE;
    for (const charge of this.charges)
      if (charge.isVisible) decisions = appended(decisions, charge.standing!);
    return (this.visible = decisions);
  }

  /** The hits that `countIf` has had refunded. */
  get forgiven(): PolicyHit[] {
    return this.charges.filter(({ state }) => state === 'forgiven').map(({ hit }) => hit);
  }

  /** The hits of the slots that it holds. */
  get slots(): PolicyHit[] {
    return this.charges.filter((it) => isSlot(it) && it.receipt !== undefined).map(({ hit }) => hit);
  }

  has(hit: PolicyHit): boolean {
    return this.chargeOf(hit) !== undefined;
  }

  decisionOf(hit: PolicyHit): Decision | undefined {
    return this.chargeOf(hit)?.standing;
  }

  /** Spends those of the hits that it does not have: all of them or none. `refusal` then says which. */
  add(hits: readonly PolicyHit[]): MaybePromise<void> {
    const { store, switches } = this.limiter;
    const missing = this.charges.length === 0 ? hits : this.missingOf(hits);
    if (missing.length === 0 || switches.enforcement === 'off') return undefined;
    try {
      const outcomes = withLaterWaits(this.limiter, missing, store.take(missing));
      return Array.isArray(outcomes) ? this.record(missing, outcomes) : this.recordLater(missing, outcomes);
    } catch (error) {
      return this.storeFailed(error);
    }
  }

  /** Refuses the work by a `decision` that no store has made, and that spends nothing. */
  refuse(budget: Policy, decision: Decision): void {
    const hit = { budget, subject: decision.subject, partition: '', limit: 0, cost: 1, shadow: false };
    const { limit, remaining, retryAfterMs, resetMs } = decision;
    this.setCharges([...this.charges, new Charge(hit, decision, undefined)]);
    this.refusal = 'budget';
    const outcome = {
      verdict: 'banned',
      limit,
      remaining,
      retryAfterMs,
      resetMs,
      receipt: undefined,
    } as const;
    this.limiter.signals.report(hit, outcome, decision, this.work);
  }

  missingOf(hits: readonly PolicyHit[]): readonly PolicyHit[] {
    let known = 0;
    for (const hit of hits) if (this.chargeOf(hit) !== undefined) known++;
    return known === 0 ? hits : known === hits.length ? NONE : this.without(hits);
  }

  /** Refunds and forgets each hit that is not among the `wanted` ones, which take the places of the rest. */
  keepOnly(wanted: readonly PolicyHit[]): void {
    for (const charge of this.charges) {
      const same = sameAmong(wanted, charge.hit);
      if (same === undefined) this.drop(charge);
      else charge.hit = same;
    }
  }

  /** Refunds and forgets the hits that no longer count, `ageMs` after they were charged. Returns whether there were any. */
  dropExpired(ageMs: number): boolean {
    const { charges } = this;
    for (const charge of charges) {
      if (ageMs < lifetimeMsOf(charge)) continue;
      this.drop(charge);
      // A hit and its slot have to reach the store together.
      const slot = charge.hit.underWay && this.chargeOf(charge.hit.underWay);
      if (slot !== undefined) this.drop(slot);
    }
    return this.charges !== charges;
  }

  /** Makes the hits of another reservation its own. */
  takeOver(other: Reservation): void {
    this.awaitsEnd ||= other.awaitsEnd;
    this.setCharges([...this.charges, ...other.charges]);
    other.setCharges(NONE);
  }

  /** Refunds everything. The decisions stay, and show the budgets as they now are. */
  cancel(): void {
    for (const charge of this.charges) this.refund(charge);
  }

  /** Rejects the work with a 503, which costs its client nothing. */
  shed(reason: OutageReason): void {
    this.refusal = reason;
    this.cancel();
    this.limiter.signals.reportShed('shed', reason, this.work);
  }

  /** Drops work that nobody waits for any more. What it has spent stands, or hanging up would be a way not to pay. */
  abandon(): void {
    this.refusal = 'capacity';
  }

  /**
   * Makes a policy's hit count for what the work really `used`. It comes after the work, and so never throws: an
   * amount that is not a number leaves the estimate charged. Returns false if there is no hit left to settle.
   */
  settle(policy: string, used: unknown): boolean {
    const open = this.charges.filter(
      (it) => it.hit.budget.declaredName === policy && it.receipt !== undefined && !isSlot(it),
    );
    try {
      for (const charge of open) {
        const units = used === undefined ? charge.hit.cost : readCost(used, 'Its figure');
        if (units === 0) this.refund(charge);
        else this.recount(charge, units);
        charge.receipt = undefined;
      }
    } catch (error) {
      this.limiter.notices.failure(
        coded('RL_SETTLE_FAILED', `settle() failed, so the estimate for policy '${policy}' stays charged`),
        error,
      );
    }
    return open.length > 0;
  }

  /** Has the hits whose costs are estimates count in full, or as one unit for as long as no handler has run. */
  countEstimates(as: 'in full' | 'as one'): void {
    for (const charge of this.charges) {
      const { isEstimate, cost } = charge.hit;
      if (isEstimate && charge.receipt !== undefined)
        this.recount(charge, as === 'in full' ? cost : Math.min(cost, 1));
    }
  }

  /** Refunds the hits for which `countIf` does not count the way that the work has ended. */
  judge(status: number, end: CallEnd): void {
    for (const charge of this.charges) {
      const { name, countIf } = charge.hit.budget;
      if (countIf === undefined || charge.receipt === undefined || charge.state !== 'taken') continue;
      charge.state = 'counted';
      try {
        if (atOnce(countIf(status, end), 'It', 'true or false')) continue;
        this.refund(charge);
        charge.state = 'forgiven';
      } catch (error) {
        this.limiter.notices.failure(
          coded('RL_CALLBACK_FAILED', `countIf of policy '${name}' failed, so the request counts`),
          error,
        );
      }
    }
  }

  /** The work has ended, so what `countIf` has not refunded stands. */
  finishJudging(): void {
    for (const charge of this.charges) this.forgetUnjudged(charge);
  }

  /** Frees these slots, or all: the work is no longer in flight. */
  freeSlots(hits?: readonly PolicyHit[]): void {
    for (const charge of this.charges) {
      if (charge.receipt === undefined || !isSlot(charge) || hits?.includes(charge.hit) === false) continue;
      charge.state = 'freed';
      this.refund(charge);
    }
  }

  /** Forgets the slots that it has freed, and returns their hits, for work that goes on after all. */
  forgetFreedSlots(): readonly PolicyHit[] {
    let freed: readonly PolicyHit[] = NONE;
    for (const charge of this.charges) {
      if (charge.state !== 'freed') continue;
      freed = appended(freed, charge.hit);
      this.drop(charge);
    }
    return freed;
  }

  private without(hits: readonly PolicyHit[]): PolicyHit[] {
    return hits.filter((hit) => !this.has(hit));
  }

  private setCharges(charges: readonly Charge[]): void {
    this.charges = charges;
    this.visible = undefined;
  }

  private drop(charge: Charge): void {
    this.refund(charge);
    this.setCharges(this.charges.filter((other) => other !== charge));
  }

  private chargeOf(hit: PolicyHit): Charge | undefined {
    for (const charge of this.charges)
      if (charge.hit === hit || (charge.hit.budget === hit.budget && isSameHit(charge.hit, hit)))
        return charge;
    return undefined;
  }

  private recordLater(hits: readonly PolicyHit[], outcomes: Promise<(Outcome | undefined)[]>): Promise<void> {
    return outcomes.then(
      (answered) => this.record(hits, answered),
      (error) => this.storeFailed(error),
    );
  }

  /** Enters the store's answer, and tells whoever listens. */
  private record(hits: readonly PolicyHit[], outcomes: readonly (Outcome | undefined)[]): void {
    const { store, signals, unjudged } = this.limiter;
    for (let index = 0; index < hits.length; index++) {
      const hit = hits[index]!;
      const isJudged = hit.budget.countIf !== undefined && hit.underWay === undefined;
      let outcome = outcomes[index];
      if (hit.underWay) outcome = soonerIfUnderWay(outcome, outcomes[hits.indexOf(hit.underWay)]);
      else if (isJudged && outcome?.verdict === 'refused') outcome = unjudged.shortenWait(hit, outcome);
      const decision = outcome && new HitDecision(hit, outcome);
      const charge = new Charge(hit, decision, outcome ? outcome.receipt : store.receiptOf?.(hit));
      // Only a request ends with a status.
      if (isJudged && charge.receipt !== undefined && this.work.routeName !== undefined)
        charge.unjudged = unjudged.add(hit);
      this.charges = appended(this.charges, charge);
      if (this.visible !== undefined && charge.isVisible) this.visible = appended(this.visible, decision!);
      this.awaitsEnd ||= hit.budget.awaitsEnd || hit.isEstimate === true;
      if (decision === undefined) continue;
      if (!decision.allowed && !hit.shadow) this.refusal = 'budget';
      signals.report(hit, outcome!, decision, this.work);
    }
  }

  private storeFailed(error: unknown): void {
    if (!(error instanceof StoreUnavailableError)) throw error;
    this.shed('store');
  }

  private recount(charge: Charge, units: number): void {
    const { store, signals } = this.limiter;
    if (units === charge.units) return;
    if (store.correct === undefined)
      throw configError('RL_STORE_UNSUPPORTED', 'The store has no correct() method.');
    store.correct(charge.hit, charge.receipt, units);
    if (units > charge.units)
      for (const observer of signals.observers) observer.raised?.(charge.hit, this.work);
    charge.units = units;
  }

  private forgetUnjudged(charge: Charge): void {
    if (charge.unjudged !== undefined) this.limiter.unjudged.remove(charge.unjudged);
    charge.unjudged = undefined;
  }

  private refund(charge: Charge): void {
    const { hit, receipt } = charge;
    if (receipt === undefined) return;
    this.forgetUnjudged(charge);
    charge.receipt = undefined;
    charge.refunded = true;
    this.visible = undefined;
    void this.limiter.store.refund(hit, receipt);
  }
}
