import type { Outcome, Period } from '../../meters/hit.js';
import { reportedUse, type Bucket, type Receipt, type Terms } from './bucket.js';

/** The counter of one calendar period. `quota.lua.ts` is its twin. */
export class Quota implements Bucket {
  used = 0;
  heldUntil = 0;
  countedBytes = 0;
  readonly entryBytes = 0;

  /** `openUntil` is the end of the period. */
  constructor(
    public key: string,
    readonly period: Period,
    readonly openUntil: number,
  ) {}

  open({ limit }: Terms): number {
    return limit;
  }

  spend({ hit }: Terms): Receipt {
    this.used += hit.cost;
    return { bucket: this, units: hit.cost };
  }

  correct(_terms: Terms, receipt: Receipt, units: number): void {
    this.used = Math.min(Math.max(0, this.used + (units - receipt.units)), Number.MAX_SAFE_INTEGER);
  }

  waitMs(terms: Terms): number {
    return this.idleWaitMs(terms);
  }

  idleWaitMs({ now }: Terms): number {
    return Math.max(1, this.openUntil - now);
  }

  follow({ hit }: Terms, outcome: Outcome): void {
    this.used = reportedUse(outcome.limit, hit, outcome, this.used);
  }

  prune(nowMs: number): void {
    if (nowMs >= this.openUntil) this.used = 0;
  }
}
