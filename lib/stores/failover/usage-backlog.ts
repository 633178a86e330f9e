import { detach } from '../../core/detach.js';
import type { MaybePromise } from '../../core/maybe-promise.js';
import type { Hit } from '../../meters/hit.js';
import { meterOf } from '../../meters/meters.js';
import type { Delivery } from '../../meters/on-redis/meter.js';
import { bucketName } from '../bucket-names.js';
import type { Outbox } from '../outbox.js';

/** The most buckets that can wait. Subjects that anyone can invent get half of the places at most. */
export const MAX_SHORTFALLS = 100_000;

/** What one bucket in the shared store is short of. */
export interface Shortfall extends Delivery {
  readonly name: string;
  readonly hit: Hit;
  /** Negative if the store has counted too much. */
  units: number;
  /** From the first addition. With it, later corrections stop at a reset. */
  receipt: unknown;
  isForgotten: boolean;
}

export interface BacklogHost {
  /** As `Store.addUsage`. */
  add(hit: Hit, units: number, receipt: unknown): MaybePromise<unknown>;
  overflowed(cause: string): void;
}

const nameOf = (hit: Hit): string => `${hit.budget.id} ${bucketName(hit)}`;

/** What lasting buckets admitted without the shared store, as one sum for each, until the store has it. */
export class UsageBacklog {
  /** All that the store has yet to confirm. */
  private readonly pending = new Set<Shortfall>();
  /** Those that have not been sent yet, which further hits join. */
  private readonly unsent = new Map<string, Shortfall>();
  private hasOverflowed = false;

  constructor(
    private readonly outbox: Outbox,
    private readonly host: BacklogHost,
  ) {}

  get size(): number {
    return this.pending.size;
  }

  /** Returns the shortfall that has the units, or nothing if there is no room. */
  record(hit: Hit, units: number): Shortfall | undefined {
    let shortfall = this.unsent.get(nameOf(hit));
    if (shortfall === undefined) {
      if (this.size >= (hit.budget.stage === 'after-auth' ? MAX_SHORTFALLS : MAX_SHORTFALLS / 2))
        return this.overflow();
      shortfall = this.newShortfall(hit, undefined);
      this.unsent.set(shortfall.name, shortfall);
    }
    this.amend(shortfall, units);
    return shortfall;
  }

  amend(shortfall: Shortfall, change: number): void {
    if (shortfall.isForgotten) return;
    shortfall.units = Math.min(shortfall.units + change, Number.MAX_SAFE_INTEGER);
    this.pending.add(shortfall);
    this.outbox.add(shortfall);
  }

  /** Changes a hit that the store has counted. */
  correct(hit: Hit, receipt: unknown, change: number): void {
    if (this.size >= MAX_SHORTFALLS && !this.outbox.canSend(hit.subject)) this.overflow();
    else this.amend(this.newShortfall(hit, receipt), change);
  }

  /** Drops what a reset of the hit's bucket makes void. */
  forget(hit: Hit): void {
    if (!meterOf(hit.budget).isLasting) return;
    const name = nameOf(hit);
    for (const shortfall of this.pending) if (shortfall.name === name) this.drop(shortfall);
  }

  clear(): void {
    for (const shortfall of this.pending) this.drop(shortfall);
  }

  private drop(shortfall: Shortfall): void {
    shortfall.isForgotten = true;
    this.pending.delete(shortfall);
    this.unsent.delete(shortfall.name);
    this.outbox.delete(shortfall);
  }

  private overflow(): undefined {
    if (!this.hasOverflowed)
      this.host.overflowed('too many quotas wait for the store, so the use of further ones is not kept');
    this.hasOverflowed = true;
    return undefined;
  }

  /** It has no deadline: only a call that has failed is sure to have added nothing. */
  private async send(shortfall: Shortfall): Promise<void> {
    const { hit, units, receipt } = shortfall;
    if (shortfall.isForgotten) return;
    if (this.unsent.get(shortfall.name) === shortfall) this.unsent.delete(shortfall.name);
    if (units !== 0 || receipt === undefined) shortfall.receipt = await this.host.add(hit, units, receipt);
    shortfall.units -= units;
    if (shortfall.units === 0) this.pending.delete(shortfall);
    this.hasOverflowed &&= this.size > 0;
  }

  /** It keeps nothing of the request that the hit came from. */
  private newShortfall(from: Hit, receipt: unknown): Shortfall {
    const { budget, partition, limit, period } = from;
    const subject = detach(from.subject);
    const hit = { budget, subject, partition, limit, cost: 0, period, shadow: false };
    const send = (): Promise<void> => this.send(shortfall);
    const shortfall = { name: nameOf(hit), subject, hit, units: 0, receipt, isForgotten: false, send };
    return shortfall;
  }
}
