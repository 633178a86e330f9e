import type { Bucket, BucketReceipt, TimedHit } from '../bucket.js';
import type { Budget, Outcome } from '../hit.js';
import type { Slab } from '../slab.js';
import { hitDate, SlidingLog } from './sliding-log.js';

class LogReceipt implements BucketReceipt {
  constructor(
    readonly bucket: Bucket,
    public units: number,
    readonly date: number,
  ) {}
}

/** The sliding log as an algorithm. */
export class LogBucket extends SlidingLog implements Bucket {
  pinnedUntil = 0;
  openUntil = 0;
  countedBytes = 0;

  constructor(
    readonly budget: Budget,
    public key: string,
    slab: Slab,
  ) {
    super(slab);
  }

  advance({ hit, limit, nowMs }: TimedHit): number {
    this.expire(nowMs, hit.budget.windowMs);
    return limit;
  }

  spend({ hit, limit, nowMs }: TimedHit): LogReceipt {
    const { windowMs } = hit.budget;
    const date = this.add(hitDate(nowMs, limit, windowMs), hit.cost);
    this.openUntil = Math.max(this.openUntil, date + windowMs);
    return new LogReceipt(this, hit.cost, date);
  }

  correct({ hit, nowMs }: TimedHit, receipt: LogReceipt, units: number): void {
    if (receipt.date + hit.budget.windowMs > nowMs) this.amend(receipt.date, units - receipt.units);
    receipt.units = units;
  }

  waitMs({ hit, nowMs }: TimedHit, units: number): number {
    return this.timeToFree(units, nowMs, hit.budget.windowMs);
  }

  idleWaitMs({ hit }: TimedHit): number {
    return hit.budget.windowMs;
  }

  follow({ hit, nowMs }: TimedHit, { verdict, limit, remaining, resetMs }: Outcome): void {
    if (remaining > 0 && verdict !== 'refused') return;
    // What other processes spent is dated as early as it can be, so that it never refuses for too long.
    const elsewhere = limit - remaining - this.used;
    if (elsewhere > 0) this.amend(nowMs + resetMs - hit.budget.windowMs, elsewhere);
  }

  prune(nowMs: number): void {
    this.expire(nowMs, this.budget.windowMs);
  }
}
