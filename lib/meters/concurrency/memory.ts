import type { Bucket, BucketReceipt, TimedHit } from '../bucket.js';
import type { Budget } from '../hit.js';
import { SLOT_WAIT_MS } from './rules.js';

/** The slots that one subject holds. Time frees none of them. */
export class SlotsBucket implements Bucket {
  used = 0;
  pinnedUntil = 0;
  countedBytes = 0;
  readonly openUntil = 0;
  readonly extraBytes = 0;

  constructor(
    readonly budget: Budget,
    public key: string,
  ) {}

  get isBusy(): boolean {
    return this.used > 0;
  }

  advance({ limit }: TimedHit): number {
    return limit;
  }

  spend({ hit }: TimedHit): BucketReceipt {
    this.used += hit.cost;
    return { bucket: this, units: hit.cost };
  }

  /** Slots cannot be corrected, only freed. */
  correct(_timed: TimedHit, receipt: BucketReceipt, units: number): void {
    if (units > 0) return;
    this.used -= receipt.units;
    receipt.units = 0;
  }

  waitMs(): number {
    return SLOT_WAIT_MS;
  }

  idleWaitMs(): number {
    return SLOT_WAIT_MS;
  }

  /** The slots of other processes are left out, since nothing here would ever free them. */
  follow(): void {}

  prune(): void {}
}
