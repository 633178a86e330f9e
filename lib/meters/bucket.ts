import type { Budget, Hit, Outcome, Period } from './hit.js';

/** Where a hit was counted in memory. A reset puts another bucket in the place of this one. */
export interface BucketReceipt {
  readonly bucket: Bucket;
  /** What the hit counts for at present. */
  units: number;
}

/** A hit with the limit that applies to it, and the store's time. */
export interface TimedHit {
  readonly hit: Hit;
  readonly limit: number;
  readonly nowMs: number;
}

/**
 * One subject's count under one algorithm, in memory. The store derives verdicts and waits from these properties, in
 * the same way for all algorithms. Each algorithm's Lua gives the same answers in Redis.
 */
export interface Bucket {
  readonly budget: Budget;
  /** Tells it from the others of its budget and period. */
  key: string;
  readonly period?: Period;
  /** The units in use, as of the last `advance` or `prune`. */
  readonly used: number;
  /** It counts work that is in flight, and must not be evicted. */
  readonly isBusy?: boolean;
  /** Until this time one of its hits may yet be corrected, so the bucket is not idle even if it is empty. */
  readonly openUntil: number;
  /** The memory that it takes beyond what every bucket does. */
  readonly extraBytes: number;
  /** The store's own note: `extraBytes` as it last counted them. */
  countedBytes: number;
  /** The store's own note: until this time it must not be evicted, as when its subject is being refused. */
  pinnedUntil: number;

  /** Brings `used` up to date for a decision, and returns the most that may be in use. The next six follow this. */
  advance(timed: TimedHit): number;
  spend(timed: TimedHit): BucketReceipt;
  /** Records a hit that it has refused. */
  refuse?(timed: TimedHit): void;
  /** Makes a hit of this bucket count for `units`, and notes that in its receipt. */
  correct(timed: TimedHit, receipt: BucketReceipt, units: number): void;
  /** The time until `units` of those in use are free, and at least one. */
  waitMs(timed: TimedHit, units: number): number;
  /** The wait to name where none would help. */
  idleWaitMs(timed: TimedHit): number;
  /** Learns from a shared store's outcome what other processes have spent. */
  follow(timed: TimedHit, outcome: Outcome): void;

  /** Drops what has expired under any limit. */
  prune(nowMs: number): void;
  /** Gives up detail to free `extraBytes`. A bucket that the store drops or does not keep must do so. */
  collapse?(): void;
}

/** The units in use by a shared store's outcome. With none remaining, that is only the least there can be. */
export function reportedUse(size: number, { cost }: Hit, outcome: Outcome, known: number): number {
  if (outcome.remaining > 0 || outcome.verdict === 'admitted') return size - outcome.remaining;
  return Math.max(known, cost === 0 ? size + 1 : size);
}
