import type { Outcome } from '../../meters/hit.js';
import type { Bucket, Receipt, Terms } from './bucket.js';
import type { Slab } from './slab.js';
import { hitDate, SlidingLog } from './sliding-log.js';

interface LogReceipt extends Receipt {
  readonly date: number;
}

/** The sliding log as a meter. */
export class LogBucket extends SlidingLog implements Bucket {
  heldUntil = 0;
  openUntil = 0;
  countedBytes = 0;

  constructor(
    public key: string,
    slab: Slab,
  ) {
    super(slab);
  }

  open({ hit, limit, now }: Terms): number {
    this.prune(now, hit.budget.windowMs);
    return limit;
  }

  spend({ hit, limit, now }: Terms): LogReceipt {
    const { windowMs } = hit.budget;
    const date = this.add(hitDate(now, limit, windowMs), hit.cost);
    this.openUntil = Math.max(this.openUntil, date + windowMs);
    return { bucket: this, date, units: hit.cost };
  }

  correct({ hit, now }: Terms, receipt: LogReceipt, units: number): void {
    if (receipt.date + hit.budget.windowMs > now) this.amend(receipt.date, units - receipt.units);
  }

  waitMs({ hit, now }: Terms, units: number): number {
    return this.timeToFree(units, now, hit.budget.windowMs);
  }

  idleWaitMs({ hit }: Terms): number {
    return hit.budget.windowMs;
  }

  follow({ hit, now }: Terms, { verdict, limit, remaining, resetMs }: Outcome): void {
    if (remaining > 0 && verdict !== 'refused') return;
    // What other processes spent is dated as early as it can be, so that it never refuses for too long.
    const elsewhere = limit - remaining - this.used;
    if (elsewhere > 0) this.amend(now + resetMs - hit.budget.windowMs, elsewhere);
  }
}
