import type { Bucket, BucketReceipt, TimedHit } from '../../meters/bucket.js';
import { burstOf, scaled, sizeOf, type Hit, type Outcome } from '../../meters/hit.js';
import { meterOf } from '../../meters/meters.js';
import type { KeptOverride } from './contents.js';

/** An override that changes a hit's terms. */
interface AppliedOverride {
  readonly limit: number;
  readonly factor: number | undefined;
  /** The hit with the burst that applies, and as it was made. */
  readonly hit: Hit;
  readonly own: Hit;
  /** Undefined if it has no end. */
  readonly leftMs: number | undefined;
}

/** Undefined if the override leaves the hit as it is. */
export function applied(kept: KeptOverride, own: Hit, nowMs: number): AppliedOverride | undefined {
  const { factor, until } = kept;
  const limit = factor === undefined ? kept.limit : scaled(own.limit, factor);
  const burst = burstOf(own, factor);
  if (limit === own.limit && burst === own.burst) return undefined;
  const hit = burst === own.burst ? own : { ...own, burst };
  return { limit, factor, hit, own, leftMs: until === Infinity ? undefined : until - nowMs };
}

/** A hit with its bucket and its verdict, while the store decides it. */
export interface Ruling extends TimedHit {
  readonly override: AppliedOverride | undefined;
  readonly bucket: Bucket;
  /** For a bucket of a period: the hit at a time that is as far from the period's end as the wall clock is. */
  readonly inPeriod: TimedHit | undefined;
  /** The store does not keep the bucket yet. */
  readonly isNew: boolean;
  /** The most that the bucket may have in use. */
  readonly size: number;
  verdict: Outcome['verdict'];
  banLeftMs: number;
  receipt: BucketReceipt | undefined;
}

const MADE_UP_PIN_MS = 60_000;

/**
 * Keeps the bucket of a refused subject from eviction. A lasting count that anyone can invent is pinned for a minute
 * at a time, or such counts could fill the store for a month.
 */
export function pin({ hit: { budget }, bucket, nowMs }: Ruling, waitMs: number): void {
  const isMadeUp = budget.stage === 'before-auth' && meterOf(budget).isLasting;
  bucket.pinnedUntil = nowMs + (isMadeUp ? Math.min(waitMs, MADE_UP_PIN_MS) : waitMs);
}

const holds = ({ cost, burst }: Hit, limit: number): boolean => limit > 0 && cost <= sizeOf(limit, burst);

/** The time until the hit would fit its bucket. */
function fitsInMs(ruling: Ruling): number {
  const { hit, bucket, size } = ruling;
  const excess = bucket.used - size + hit.cost;
  if (excess <= 0) return 0;
  const timed = ruling.inPeriod ?? ruling;
  return hit.cost > size ? bucket.idleWaitMs(timed) : bucket.waitMs(timed, excess);
}

/** The time until more would pass than now. */
function growsInMs(ruling: Ruling): number {
  const { bucket, size } = ruling;
  const timed = ruling.inPeriod ?? ruling;
  if (bucket.used === 0 || size <= 0) return bucket.idleWaitMs(timed);
  return bucket.waitMs(timed, bucket.used - size + 1);
}

/** The time left of an override, if the hit's own limit can hold the hit after that. */
const timeToOwnLimitMs = ({ override }: Ruling): number | undefined =>
  override !== undefined && holds(override.own, override.own.limit) ? override.leftMs : undefined;

/**
 * The wait of a hit that its override will not admit before it ends, and its own limit will. Undefined for any
 * other. `waitMs` is its wait under the override.
 */
function waitPastOverrideMs(ruling: Ruling, waitMs: number): number | undefined {
  const leftMs = timeToOwnLimitMs(ruling);
  if (leftMs === undefined || (waitMs < leftMs && holds(ruling.hit, ruling.limit))) return undefined;
  return Math.max(leftMs, ownWaitMsOf(ruling));
}

/** The wait of a hit under its own limit. */
function ownWaitMsOf(ruling: Ruling): number {
  const hit = ruling.override!.own;
  const own = { ...ruling, hit, limit: hit.limit };
  const waitMs = fitsInMs({ ...own, size: ruling.bucket.advance(own) });
  ruling.bucket.advance(ruling);
  return waitMs;
}

/** What a banned hit has to wait for besides its ban. `waitMs` is its wait if it had none. */
function waitBesideBanMs(ruling: Ruling, waitMs: number): number {
  const { hit, limit, banLeftMs } = ruling;
  const leftMs = timeToOwnLimitMs(ruling);
  // A block leaves an empty bucket.
  if (hit.budget.ban?.perBucket) return leftMs !== undefined && !holds(hit, limit) ? leftMs : 0;
  return leftMs !== undefined && banLeftMs >= leftMs ? ownWaitMsOf(ruling) : waitMs;
}

export function outcomeOf(ruling: Ruling): Outcome {
  const { bucket, limit, override, size, verdict, banLeftMs, receipt } = ruling;
  const overrideLeftMs = override?.leftMs;
  const factor = override?.factor;
  let waitMs = verdict === 'admitted' ? 0 : fitsInMs(ruling);
  let resetMs = waitMs > 0 ? Math.min(waitMs, growsInMs(ruling)) : growsInMs(ruling);
  const pastOverrideMs = waitMs > 0 ? waitPastOverrideMs(ruling, waitMs) : undefined;
  if (pastOverrideMs !== undefined) {
    waitMs = pastOverrideMs;
    if (limit === 0 || resetMs >= overrideLeftMs!) resetMs = waitMs;
  }
  if (banLeftMs > 0) resetMs = waitMs = Math.max(waitBesideBanMs(ruling, waitMs), banLeftMs);
  const remaining = banLeftMs > 0 ? 0 : Math.max(0, size - bucket.used);
  return { verdict, limit, overrideLeftMs, factor, remaining, retryAfterMs: waitMs, resetMs, receipt };
}
