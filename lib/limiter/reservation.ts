import { RateLimitConfigError } from '../core/validation.js';
import type { Decision, OutageReason } from './decision.js';
import { messageOf, type Work } from './events.js';
import type { Limiter } from './limiter.js';
import { isSameBucket, type Outcome, type PolicyHit } from './store.js';

interface Charge {
  readonly hit: PolicyHit;
  /** Undefined if an outage let the hit pass uncounted. */
  decision: Decision | undefined;
  /** Undefined if nothing was spent, and once the hit has had its ending. */
  receipt: unknown;
}

const isSameHit = (one: PolicyHit, other: PolicyHit): boolean =>
  isSameBucket(one, other) && one.limit === other.limit && one.cost === other.cost;

/** Most lists here have one or two items, and an array that is pushed to reserves room for seventeen. */
const plus = <T>(list: readonly T[], item: T): readonly T[] =>
  list.length === 0 ? [item] : list.length === 1 ? [list[0]!, item] : [...list, item];

const NONE: readonly never[] = [];

const isSlot = ({ hit }: Charge): boolean => hit.budget.meter === 'concurrency';

/**
 * What one piece of work holds: its hits, and a slot of the process's capacity. Each has one ending at most.
 * A hit is given back, settled at its true cost, or freed if it is a concurrent slot; with none, it stands.
 */
export class Reservation {
  /** Why the work may not go on: a caller's budget, or the state of the service. */
  refusal: 'quota' | OutageReason | undefined = undefined;
  /** Whether it has held anything that `conclude` or `freeSlots` has to end. */
  awaitsEnd = false;
  /** The decisions that the caller may see: all but those of shadow policies. */
  decisions: readonly Decision[] = NONE;
  private charges: readonly Charge[] = NONE;
  private hasCapacity = false;

  constructor(
    private readonly limiter: Limiter,
    private readonly work: Work,
  ) {}

  /** Those of the hits that it does not hold. */
  missing(hits: readonly PolicyHit[]): readonly PolicyHit[] {
    for (const charge of this.charges)
      for (const hit of hits) if (isSameHit(charge.hit, hit)) hits = hits.filter((it) => it !== hit);
    return hits;
  }

  decisionOf(hit: PolicyHit): Decision | undefined {
    for (const charge of this.charges) if (isSameHit(charge.hit, hit)) return charge.decision;
    return undefined;
  }

  /** Why the service cannot take the work now. */
  outage(needsCapacity: boolean): OutageReason | undefined {
    const { switches, inFlight, maxInFlight } = this.limiter;
    if (switches.inMaintenance) return 'maintenance';
    if (maxInFlight === undefined || !needsCapacity || this.hasCapacity) return undefined;
    return inFlight >= maxInFlight && switches.enforcement === 'on' ? 'capacity' : undefined;
  }

  takeCapacity(): void {
    if (this.hasCapacity || this.limiter.maxInFlight === undefined) return;
    this.hasCapacity = this.awaitsEnd = true;
    this.limiter.inFlight++;
  }

  freeCapacity(): void {
    if (this.hasCapacity) this.limiter.inFlight--;
    this.hasCapacity = false;
  }

  /** Enters the store's answer to one stage, and reports it. */
  record(hits: readonly PolicyHit[], outcomes: readonly (Outcome | undefined)[]): this {
    for (let index = 0; index < hits.length; index++) {
      const hit = hits[index]!;
      const outcome = outcomes[index];
      const decision = outcome && this.limiter.decisionOf(hit, outcome);
      const receipt = outcome === undefined ? this.limiter.store.receiptOf?.(hit) : outcome.receipt;
      this.charges = plus(this.charges, { hit, decision, receipt });
      if (receipt !== undefined)
        this.awaitsEnd ||= hit.budget.countIf !== undefined || hit.budget.meter === 'concurrency';
      if (decision === undefined) continue;
      if (!hit.shadow) this.decisions = plus(this.decisions, decision);
      if (!decision.allowed && !hit.shadow) this.refusal = 'quota';
      this.limiter.signals.report(hit, outcome!, decision, this.work);
    }
    if (this.refusal !== undefined) this.freeCapacity();
    return this;
  }

  /** Turns the work away for the service's sake, which costs its caller nothing. */
  shed(reason: OutageReason): void {
    this.refusal = reason;
    this.cancel();
    this.limiter.signals.events.send({ type: 'shed', reason, route: this.work.routeName });
  }

  /** Gives everything back. The decisions stay, and show the budgets as they now are. */
  cancel(): void {
    for (const charge of this.charges) this.refund(charge);
    this.freeCapacity();
  }

  /** Gives back and forgets each hit that is not among the `wanted` ones. */
  keepOnly(wanted: readonly PolicyHit[]): void {
    this.drop((charge) => !wanted.some((hit) => isSameHit(charge.hit, hit)));
  }

  /** Makes a policy's hit count for what the work really used. Returns false if there is none left to settle. */
  settle(policy: string, units: number): boolean {
    const { store } = this.limiter;
    const open = this.charges.filter(
      (it) => it.hit.budget.declaredName === policy && it.receipt !== undefined && !isSlot(it),
    );
    for (const charge of open) {
      const { hit, receipt } = charge;
      if (units === 0) this.refund(charge);
      else if (units !== hit.cost) {
        if (store.correct === undefined)
          throw new RateLimitConfigError('settle() needs a store that has correct().');
        store.correct(hit, receipt, units);
      }
      charge.receipt = undefined;
    }
    return open.length > 0;
  }

  /** Gives back the hits for which `countIf` does not count the status that the work has ended with. */
  conclude(status: number): void {
    for (const charge of this.charges) {
      const { name, countIf } = charge.hit.budget;
      try {
        if (countIf !== undefined && charge.receipt !== undefined && !countIf(status)) this.refund(charge);
      } catch (error) {
        this.limiter.log.error(`countIf of policy '${name}' failed, so the hit counts: ${messageOf(error)}`);
      }
    }
  }

  /** The work is no longer under way. */
  freeSlots(): void {
    this.freeCapacity();
    this.drop(isSlot);
  }

  private drop(isDropped: (charge: Charge) => boolean): void {
    if (!this.charges.some(isDropped)) return;
    for (const charge of this.charges) if (isDropped(charge)) this.refund(charge);
    this.charges = this.charges.filter((charge) => !isDropped(charge));
    this.listDecisions();
  }

  private refund(charge: Charge): void {
    const { hit, receipt, decision } = charge;
    if (receipt === undefined) return;
    charge.receipt = undefined;
    charge.decision = decision && { ...decision, remaining: decision.remaining + hit.cost };
    this.listDecisions();
    void this.limiter.store.refund(hit, receipt);
  }

  private listDecisions(): void {
    const decisions: Decision[] = [];
    for (const { hit, decision } of this.charges) if (decision && !hit.shadow) decisions.push(decision);
    this.decisions = decisions;
  }
}
