import { reportedUse, type Bucket, type BucketReceipt, type TimedHit } from '../bucket.js';
import { sizeOf, UNLIMITED, type Budget, type Outcome } from '../hit.js';

/** Two thousand years. No wait is longer, so that every date stays an exact number. */
const LONGEST_WAIT_MS = 2 ** 46;
/** The running totals start again from 0 here. Only their differences matter. */
const TOTALS_WRAP = 2 ** 52;

const plus = (total: number, units: number): number => (total + (units % TOTALS_WRAP)) % TOTALS_WRAP;
const since = (total: number, then: number): number => (total - then + TOTALS_WRAP) % TOTALS_WRAP;

/** The quotient and remainder of `(a * b + extra) / divisor`, also where the product is past 2 ** 53. */
function divide(a: number, b: number, extra: number, divisor: number): [number, number] {
  const total = a * b + extra;
  if (total <= Number.MAX_SAFE_INTEGER) {
    const quotient = Math.floor(total / divisor);
    return [quotient, total - quotient * divisor];
  }
  const exact = BigInt(a) * BigInt(b) + BigInt(extra);
  return [Number(exact / BigInt(divisor)), Number(exact % BigInt(divisor))];
}

/** For how long a hit can be corrected upward: a window, or the time in which an empty bucket fills. */
function openMs({ hit, limit }: TimedHit): number {
  const { windowMs } = hit.budget;
  const fillMs = limit === 0 ? 0 : Math.ceil((hit.burst! * windowMs) / limit);
  return Math.min(Math.max(windowMs, fillMs), LONGEST_WAIT_MS);
}

/** The bucket as it was just after the hit. */
interface TokenReceipt extends BucketReceipt {
  readonly date: number;
  readonly used: number;
  readonly refilled: number;
  readonly refunded: number;
}

/**
 * Counts what is missing from a full bucket: `used` whole units, less `progress / windowMs` of one. The current
 * limit sets the refill rate for all the time since the last change.
 */
export class TokenBucket implements Bucket {
  used = 0;
  pinnedUntil = 0;
  openUntil = 0;
  countedBytes = 0;
  private progress = 0;
  // As of the last change. A peek or a refusal under another limit must leave no trace, so `advance` only reads these.
  private savedAt = 0;
  private savedUsed = 0;
  private savedProgress = 0;
  /** The limit for which `openUntil` was worked out. */
  private expiryLimit = 0;
  /** The running totals of the units that were refilled and refunded. */
  private refilled = 0;
  private refunded = 0;

  constructor(
    readonly budget: Budget,
    public key: string,
  ) {}

  get extraBytes(): number {
    return 136;
  }

  advance({ hit, limit, nowMs }: TimedHit): number {
    const elapsedMs = Math.max(0, nowMs - this.savedAt);
    const [units, progress] = divide(elapsedMs, limit, this.savedProgress, hit.budget.windowMs);
    this.used = Math.max(0, this.savedUsed - units);
    this.progress = this.used === 0 ? 0 : progress;
    // Not even a hit of no cost fits a bucket that never refills.
    return limit === 0 ? -1 : sizeOf(limit, hit.burst);
  }

  spend(timed: TimedHit): TokenReceipt {
    const { cost } = timed.hit;
    this.save(timed, this.used + cost);
    const { used, refilled, refunded } = this;
    return { bucket: this, units: cost, date: timed.nowMs, used, refilled, refunded };
  }

  /** A refusal leaves the count alone. But a lower limit refills more slowly, so the bucket has to expire later. */
  refuse(timed: TimedHit): void {
    const isSlower = timed.limit < this.expiryLimit || this.expiryLimit === 0;
    if (this.used > 0 && timed.limit > 0 && isSlower) this.setExpiry(timed);
  }

  correct(timed: TimedHit, receipt: TokenReceipt, units: number): void {
    const { units: unitsBefore } = receipt;
    const change = units - unitsBefore;
    receipt.units = units;
    if (change > 0 && timed.nowMs - receipt.date < openMs(timed)) {
      this.save(timed, Math.min(this.used + change, Number.MAX_SAFE_INTEGER));
    }
    if (change >= 0) return;

    // Only what is certainly still missing because of this hit is refunded. That is the larger of two lower bounds:
    // every unit refilled since was this hit's, or refills and refunds went to earlier hits first.
    const refilled = since(plus(this.refilled, this.savedUsed - this.used), receipt.refilled);
    const inTurn = receipt.used - since(this.refunded, receipt.refunded);
    const missing = Math.min(Math.max(unitsBefore, inTurn) - refilled, this.used);
    if (missing <= 0) return;
    if (missing <= -change) this.progress = 0;
    const refund = Math.min(missing, -change);
    this.refunded = plus(this.refunded, refund);
    this.save(timed, this.used - refund);
  }

  waitMs({ hit, limit }: TimedHit, units: number): number {
    const { windowMs } = hit.budget;
    const [waitMs] = divide(Math.max(0, units - 1), windowMs, windowMs - this.progress - 1, limit);
    return Math.min(waitMs + 1, LONGEST_WAIT_MS);
  }

  idleWaitMs({ hit }: TimedHit): number {
    return hit.budget.windowMs;
  }

  follow(timed: TimedHit, outcome: Outcome): void {
    if (outcome.limit === 0 || outcome.limit === UNLIMITED) return;
    const used = reportedUse(timed.hit.burst!, timed.hit, outcome, this.used);
    if (used !== this.used) this.save(timed, used);
  }

  prune(nowMs: number): void {
    if (nowMs < this.openUntil) return;
    this.refilled = plus(this.refilled, this.savedUsed);
    this.used = this.savedUsed = 0;
  }

  private save(timed: TimedHit, used: number): void {
    this.refilled = plus(this.refilled, this.savedUsed - this.used);
    this.savedUsed = this.used = used;
    this.savedProgress = this.progress;
    this.savedAt = timed.nowMs;
    this.setExpiry(timed);
  }

  private setExpiry(timed: TimedHit): void {
    const { limit, nowMs } = timed;
    const { used } = this;
    this.expiryLimit = limit;
    const isSoonFull = limit === 0 || used <= timed.hit.burst!;
    this.openUntil = nowMs + Math.max(openMs(timed), isSoonFull ? 0 : this.waitMs(timed, used));
  }
}
