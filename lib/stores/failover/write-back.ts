import { coded } from '../../core/codes.js';
import type { Log } from '../../core/log.js';
import type { Signals } from '../../limiter/events.js';
import { passes, type MaybePromise, type Store } from '../../limiter/store.js';
import type { Hit, Outcome } from '../../meters/hit.js';
import { meterOf } from '../../meters/meters.js';
import { Outbox } from '../outbox.js';
import type { Deadline } from './deadline.js';
import type { Outages } from './outages.js';
import { newReceipt, type FailoverReceipt, type Outcomes } from './receipt.js';
import { UsageBacklog } from './usage-backlog.js';

/** Closing gives a store that has just come back this long to be found again. */
const RECONNECTION_MS = 1000;
const LONGEST_WAIT_MS = 3000;

/**
 * Brings a shared store into line with what this process has done: its refunds and corrections, the lasting counts
 * and slots that it admitted without the store, and the requests that were decided before their answers came.
 */
export class WriteBack {
  readonly outbox: Outbox;
  /** Undefined for a store that cannot add usage. */
  readonly backlog: UsageBacklog | undefined;
  /** The receipts of lasting hits that `'allow'` let through. */
  private readonly allowed = new WeakMap<Hit, FailoverReceipt>();
  private phase: 'open' | 'closed' | 'closed and warned' = 'open';

  constructor(
    private readonly shared: Store,
    outages: Outages,
    private readonly deadline: Deadline,
    signals: Signals,
    private readonly log: Log,
  ) {
    this.outbox = new Outbox({
      shardOf: (subject) => shared.shardOf?.(subject) ?? '',
      isWorking: (subject) => outages.isWorking(subject),
    });
    this.backlog =
      shared.addUsage &&
      new UsageBacklog(this.outbox, {
        add: (hit, units, receipt) => shared.addUsage!(hit, units, receipt),
        overflowed: (cause) => signals.events.send({ type: 'counts-at-risk', cause }),
      });
  }

  receiptOf(hit: Hit): FailoverReceipt | undefined {
    return this.allowed.get(hit);
  }

  /** Records a stage that was decided without the store. */
  decided(hits: readonly Hit[], outcomes: Outcomes): void {
    if (!passes(hits, outcomes)) return;
    hits.forEach((hit, at) => {
      if (this.phase !== 'open') {
        if (this.isBacklogged(hit)) this.warnOfLoss();
        return;
      }
      let receipt = outcomes[at]?.receipt as FailoverReceipt | undefined;
      if (this.isLeased(hit) && receipt !== undefined) receipt.shared = this.shared.holdSlots!(hit);
      if (!this.isBacklogged(hit)) return;
      if (outcomes[at] === undefined) {
        receipt = newReceipt(undefined, undefined);
        this.allowed.set(hit, receipt);
      }
      if (receipt !== undefined) receipt.shortfall = this.backlog!.record(hit, hit.cost);
    });
  }

  /** Makes a hit count for `units`, which is `change` more than before. */
  correct(hit: Hit, { shortfall, shared }: FailoverReceipt, units: number, change: number): void {
    if (this.phase !== 'open') {
      // A store that closes frees its slots.
      if (!meterOf(hit.budget).isSlot) this.warnOfLoss();
    } else if (shortfall !== undefined) this.backlog!.amend(shortfall, change);
    else if (shared !== undefined && this.isBacklogged(hit)) this.backlog!.correct(hit, shared, change);
    else this.send(hit, shared, units);
  }

  /** The store has answered after `standIns` did. What it spent stays spent only if the request went through. */
  reconcile(hits: readonly Hit[], outcomes: readonly Outcome[], standIns: Outcomes | undefined): void {
    const passed = standIns !== undefined && passes(hits, standIns);
    hits.forEach((hit, at) => {
      const late = outcomes[at]!.receipt;
      const receipt = (standIns?.[at]?.receipt as FailoverReceipt | undefined) ?? this.allowed.get(hit);
      // The stand-in of a slot or a lasting hit reaches the store by itself, so this one is too many.
      if (this.isLeased(hit)) return this.send(hit, late, 0);
      if (late !== undefined && this.isBacklogged(hit)) {
        if (receipt?.shortfall !== undefined) return this.backlog!.amend(receipt.shortfall, -hit.cost);
        if (!passed) return this.backlog!.correct(hit, late, -hit.cost);
      }
      const units = passed ? receipt?.units : 0;
      if (units !== undefined) this.send(hit, late, units);
      if (receipt !== undefined) receipt.shared = late;
    });
  }

  /** Sends the backlog for as long as the store takes it, in an outage too. Nothing is written back after this. */
  async close(timeoutMs: number): Promise<void> {
    await this.outbox.close(Math.min(RECONNECTION_MS + timeoutMs, LONGEST_WAIT_MS));
    const lost = this.backlog?.size ?? 0;
    if (lost > 0)
      this.log.warn(
        coded(
          'RL_USAGE_LOST',
          `The usage of ${lost} quotas never reached the rate-limit store, which was unavailable until ` +
            'shutdown.',
        ),
      );
    this.backlog?.clear();
    this.phase = 'closed';
  }

  private warnOfLoss(): void {
    if (this.phase === 'closed and warned') return;
    this.phase = 'closed and warned';
    this.log.warn(
      coded(
        'RL_USAGE_LOST',
        'Usage was counted or settled after the rate-limit store had closed, and is lost. Let work finish before app.close().',
      ),
    );
  }

  /** One that fails leaves the hit as it was until its window ends, which is no reason to doubt the store. */
  private send(hit: Hit, receipt: unknown, units: number): void {
    if (receipt === undefined) return;
    const { shared } = this;
    const ask = (): MaybePromise<void> =>
      units === 0 ? shared.refund(hit, receipt) : shared.correct!(hit, receipt, units);
    const send = (): Promise<void> => this.deadline.require(ask).catch(() => undefined);
    // A store with leases frees a slot by itself once it is back.
    if (this.isLeased(hit)) void send();
    else this.outbox.add({ subject: hit.subject, send });
  }

  private isBacklogged(hit: Hit): boolean {
    return meterOf(hit.budget).isLasting && this.backlog !== undefined;
  }

  private isLeased(hit: Hit): boolean {
    return meterOf(hit.budget).isSlot && this.shared.holdSlots !== undefined;
  }
}
