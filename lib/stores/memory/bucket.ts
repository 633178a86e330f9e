import type { Hit, Outcome } from '../../meters/hit.js';
import type { Entry } from './table.js';

/** Where a hit was counted. A reset puts another bucket in the place of this one. */
export interface Receipt {
  readonly bucket: Bucket;
  units: number;
}

/** A hit with the limit that applies to it, and the time. */
export interface Terms {
  readonly hit: Hit;
  readonly limit: number;
  readonly now: number;
}

/** One subject's count under one meter. The store reaches verdicts and waits from these, alike for all meters. */
export interface Bucket extends Entry {
  /** The units in use, as of the last `open` or `prune`. */
  readonly used: number;
  /** Until this time it must not be evicted, as when its subject is being refused. */
  heldUntil: number;
  /** Until this time one of its hits may yet be corrected, so the bucket is not idle even if it is empty. */
  readonly openUntil: number;
  /** The memory that it takes beyond what every bucket does. */
  readonly entryBytes: number;
  /** Its `entryBytes` as the index last counted them. */
  countedBytes: number;

  /** Brings `used` up to date for a decision, and returns the most that may be in use. The rest follow this. */
  open(terms: Terms): number;
  spend(terms: Terms): Receipt;
  /** Takes note of a hit that it has refused. */
  refuse?(terms: Terms): void;
  /** Makes a hit of this bucket count for `units`. */
  correct?(terms: Terms, receipt: Receipt, units: number): void;
  /** The time until `units` of those in use are free, and at least one. */
  waitMs(terms: Terms, units: number): number;
  /** The wait to name where none would help. */
  idleWaitMs(terms: Terms): number;
  /** Learns from a shared store's outcome what other processes have spent. */
  follow(terms: Terms, outcome: Outcome): void;

  /** Drops what has expired by any terms. */
  prune(nowMs: number, windowMs: number): void;
  /** Gives up detail to free `entryBytes`. A bucket that the index drops or does not keep must do so. */
  collapse?(): void;
}

/** The units in use by a shared store's outcome. With none remaining, that is only the least there can be. */
export function reportedUse(size: number, { cost }: Hit, outcome: Outcome, known: number): number {
  if (outcome.remaining > 0 || outcome.verdict === 'admitted') return size - outcome.remaining;
  return Math.max(known, cost === 0 ? size + 1 : size);
}
