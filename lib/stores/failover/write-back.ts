import type { Signals } from '../../limiter/events.js';
import { passes, type MaybePromise, type Store } from '../../limiter/store.js';
import type { Hit, Outcome } from '../../meters/hit.js';
import type { Deadline } from './deadline.js';
import type { Outcomes, Receipt } from './local-copy.js';
import type { Outages } from './outages.js';
import { QuotaBacklog } from './quota-backlog.js';

/**
 * Brings a shared store into line with what this process has done: its refunds and corrections, the quotas and
 * slots that it admitted without the store, and the requests that were decided before their answers came.
 */
export class WriteBack {
  /** Undefined for a store that cannot add usage. */
  readonly backlog: QuotaBacklog | undefined;
  /** The receipts of quotas' hits that `'allow'` let through. */
  private readonly allowed = new WeakMap<Hit, Receipt>();

  constructor(
    private readonly shared: Store,
    private readonly outages: Outages,
    private readonly deadline: Deadline,
    signals: Signals,
  ) {
    this.backlog =
      shared.addUsage &&
      new QuotaBacklog({
        add: (hit, units, receipt) => shared.addUsage!(hit, units, receipt),
        shardOf: (subject) => shared.shardOf?.(subject) ?? '',
        isWorking: () => outages.isClear,
        whenWorking: (subject, act) => outages.whenWorking(subject, act),
        overflowed: (cause) => signals.events.send({ type: 'counts-at-risk', cause }),
      });
  }

  receiptOf(hit: Hit): Receipt | undefined {
    return this.allowed.get(hit);
  }

  /** Takes note of a stage that was decided without the store. */
  decided(hits: readonly Hit[], outcomes: Outcomes): void {
    if (!passes(hits, outcomes)) return;
    hits.forEach((hit, at) => {
      let receipt = outcomes[at]?.receipt as Receipt | undefined;
      if (this.isLeased(hit) && receipt !== undefined) receipt.shared = this.shared.holdSlots!(hit);
      if (!this.isBacklogged(hit)) return;
      if (outcomes[at] === undefined)
        this.allowed.set(hit, (receipt = { shared: undefined, local: undefined, units: undefined }));
      if (receipt !== undefined) receipt.debt = this.backlog!.record(hit, hit.cost);
    });
  }

  /** Makes a hit count for `units`, which is `change` more than before. */
  correct(hit: Hit, { debt, shared }: Receipt, units: number, change: number): void {
    if (debt !== undefined) this.backlog!.amend(debt, change);
    else if (shared !== undefined && this.isBacklogged(hit)) this.backlog!.correct(hit, shared, change);
    else this.send(hit, shared, units);
  }

  /** The store has answered after `standIns` did. What it spent stays spent only if the request went through. */
  reconcile(hits: readonly Hit[], outcomes: readonly Outcome[], standIns: Outcomes | undefined): void {
    const passed = standIns !== undefined && passes(hits, standIns);
    hits.forEach((hit, at) => {
      const late = outcomes[at]!.receipt;
      const receipt = (standIns?.[at]?.receipt as Receipt | undefined) ?? this.allowed.get(hit);
      // The stand-in of a slot or a quota's hit reaches the store by itself, so this one is too many.
      if (this.isLeased(hit)) return this.send(hit, late, 0);
      if (late !== undefined && this.isBacklogged(hit)) {
        if (receipt?.debt !== undefined) return this.backlog!.amend(receipt.debt, -hit.cost);
        if (!passed) return this.backlog!.correct(hit, late, -hit.cost);
      }
      const units = passed ? receipt?.units : 0;
      if (units !== undefined) this.send(hit, late, units);
      if (receipt !== undefined) receipt.shared = late;
    });
  }

  /** One that fails leaves the hit as it was until its window ends, which is no reason to doubt the store. */
  private send(hit: Hit, receipt: unknown, units: number): void {
    if (receipt === undefined) return;
    const { shared } = this;
    const ask = (): MaybePromise<void> =>
      units === 0 ? shared.refund(hit, receipt) : shared.correct!(hit, receipt, units);
    const send = (): void => void this.deadline.require(ask).catch(() => undefined);
    if (this.isLeased(hit)) send();
    else this.outages.whenWorking(hit.subject, send);
  }

  private isBacklogged(hit: Hit): boolean {
    return hit.budget.meter === 'quota' && this.backlog !== undefined;
  }

  private isLeased(hit: Hit): boolean {
    return hit.budget.meter === 'concurrency' && this.shared.holdSlots !== undefined;
  }
}
