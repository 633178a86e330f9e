import { RateLimitConfigError } from '../core/validation.js';
import type { Outcome } from '../meters/hit.js';
import { Charge } from './charge.js';
import type { Decision, IsBetter, OutageReason } from './decision.js';
import { messageOf, type Work } from './events.js';
import type { Limiter } from './limiter.js';
import { isSameBucket, type PolicyHit } from './store.js';

const isSameHit = (one: PolicyHit, other: PolicyHit): boolean =>
  isSameBucket(one, other) && one.limit === other.limit && one.cost === other.cost;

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
  /** The head of the list of its charges. */
  first: Charge | undefined = undefined;
  private hasCapacity = false;

  constructor(
    private readonly limiter: Limiter,
    private readonly work: Work,
  ) {}

  /** The decisions that the caller may see: all but those of shadow policies. */
  get decisions(): Decision[] {
    const { first } = this;
    // An array that is pushed to reserves room for seventeen.
    if (first?.isVisible && first.next === undefined) return [first.decision(this.limiter)!];
    const decisions: Decision[] = [];
    for (let it = this.first; it !== undefined; it = it.next)
      if (it.isVisible) decisions.push(it.decision(this.limiter)!);
    return decisions;
  }

  /** Of the charges that the caller may see, the first that `isBetter` cannot improve on. */
  best(isBetter: IsBetter): Charge | undefined {
    let best: Charge | undefined;
    for (let it = this.first; it !== undefined; it = it.next)
      if (it.isVisible && (best === undefined || isBetter(it, best))) best = it;
    return best;
  }

  /** Those of the hits that it does not hold. */
  missing(hits: readonly PolicyHit[]): readonly PolicyHit[] {
    for (const hit of hits)
      if (this.chargeOf(hit) !== undefined) return hits.filter((it) => !this.chargeOf(it));
    return hits;
  }

  chargeOf(hit: PolicyHit): Charge | undefined {
    let charge = this.first;
    while (charge !== undefined && !isSameHit(charge.hit, hit)) charge = charge.next;
    return charge;
  }

  decisionOf(hit: PolicyHit): Decision | undefined {
    return this.chargeOf(hit)?.decision(this.limiter);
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
    for (let index = 0; index < hits.length; index++) this.recordOne(hits[index]!, outcomes[index]);
    return this;
  }

  recordOne(hit: PolicyHit, outcome: Outcome | undefined): void {
    const { limiter } = this;
    const receipt = outcome === undefined ? limiter.store.receiptOf?.(hit) : outcome.receipt;
    const charge = new Charge(hit, outcome, receipt);
    this.append(charge);
    if (receipt !== undefined)
      this.awaitsEnd ||= hit.budget.countIf !== undefined || hit.budget.meter === 'concurrency';
    if (outcome === undefined) return;
    const isAdmitted = outcome.verdict === 'admitted';
    if (!isAdmitted && !hit.shadow) this.refusal = 'quota';
    if (!isAdmitted || limiter.signals.admissions.active)
      limiter.signals.report(hit, outcome, charge.decision(limiter)!, this.work);
    if (this.refusal !== undefined) this.freeCapacity();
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

  private get charges(): Charge[] {
    const charges: Charge[] = [];
    for (let it = this.first; it !== undefined; it = it.next) charges.push(it);
    return charges;
  }

  private append(charge: Charge): void {
    let last = this.first;
    if (last === undefined) return void (this.first = charge);
    while (last.next !== undefined) last = last.next;
    last.next = charge;
  }

  private drop(isDropped: (charge: Charge) => boolean): void {
    let kept: Charge | undefined;
    for (let it = this.first; it !== undefined; it = it.next) {
      if (!isDropped(it)) {
        kept = it;
        continue;
      }
      this.refund(it);
      if (kept === undefined) this.first = it.next;
      else kept.next = it.next;
    }
  }

  private refund(charge: Charge): void {
    const { hit, receipt } = charge;
    if (receipt === undefined) return;
    charge.receipt = undefined;
    charge.remaining += hit.cost;
    void this.limiter.store.refund(hit, receipt);
  }
}
