export type Stage = 'before-auth' | 'after-auth';

/** The algorithms besides the sliding window: a calendar quota, a token bucket, and a concurrency limit. */
export type Meter = 'quota' | 'bucket' | 'concurrency';

/** From `startMs` up to but not including `endMs`, in Unix milliseconds. */
export interface Period {
  readonly startMs: number;
  readonly endMs: number;
}

export interface Ban {
  readonly afterRefusals: number;
  readonly forMs: number;
  /**
   * The ban applies to the hit's bucket rather than to its whole subject, and empties that bucket when it starts. The
   * client then waits for the rest of the ban, and has a full budget after it.
   */
  readonly perBucket?: boolean;
}

/** The part of a policy that a store needs. */
export interface Budget {
  /** The policy's name. */
  readonly name: string;
  /** Letters, digits and `-_.!~*'()%@`. */
  readonly id: string;
  /** The algorithm. Undefined for the sliding window. */
  readonly meter?: Meter | undefined;
  /**
   * The window. For a quota it is the longest possible period, and for concurrency a minute. Refusals count towards a
   * ban within it.
   */
  readonly windowMs: number;
  readonly ban?: Ban | undefined;
  /** A client can invent subjects before authentication, so a full store evicts those first. */
  readonly stage: Stage;
  /** Its buckets only record history and reject nobody, so a full store evicts them before all others. */
  readonly isHistory?: boolean;
}

/** One policy's charge on one bucket. A bucket is `budget.id`, `subject` and `partition` together. */
export interface Hit {
  readonly budget: Budget;
  /** An IP address or a hash: at most 39 letters, digits and `-_.:`. Overrides and bans belong to it. */
  readonly subject: string;
  /** A hash of the route or URL for a policy that counts those separately, and otherwise empty. */
  readonly partition: string;
  /** The limit, unless the subject has an override. */
  readonly limit: number;
  /**
   * The units to charge. It is 0 only on a store that has `correct`. Such a hit fits unless its bucket is in debt,
   * and gets a receipt.
   */
  readonly cost: number;
  /** The capacity of a token bucket, which refills `limit` units per window. */
  readonly burst?: number | undefined;
  /** The period in which a quota's hit counts. Each start time has its own bucket, whose end may change. */
  readonly period?: Period | undefined;
  /**
   * Whether it is a dry run. A shadow hit that does not fit is skipped, and does not stop the others from being
   * charged.
   */
  readonly shadow: boolean;
  /** Asks `peek` to use `limit` even if the subject has an override. A store may ignore it. */
  readonly ignoresOverride?: true;
}

/** The result of one hit. */
export interface Outcome {
  /** `'admitted'` means that this hit fits. It was charged only if it has a receipt. */
  readonly verdict: 'admitted' | 'refused' | 'newly-banned' | 'banned';
  /** The limit that applied: the override, if there is one. */
  readonly limit: number;
  /** The time until that override expires, if it does and its limit differs from the hit's. A store may omit it. */
  readonly overrideLeftMs?: number | undefined;
  /** That override's factor, if it has one. */
  readonly factor?: number | undefined;
  /** The units that are still available. */
  readonly remaining: number;
  /**
   * 0 if admitted. Otherwise the time until this hit would fit, or the window if it never will. With `overrideLeftMs`,
   * that may be under the hit's own limit, once the override has ended.
   */
  readonly retryAfterMs: number;
  /** The time until `remaining` increases (the window, if it never will). For a refused hit, at most `retryAfterMs`. */
  readonly resetMs: number;
  /** What `refund` and `correct` need to find the hit again. Undefined if nothing was charged. */
  readonly receipt: unknown;
}

/** The limit of a hit whose function has returned `Infinity`. It is counted like any other, and an override applies. */
export const UNLIMITED = Number.MAX_SAFE_INTEGER;

/** The most that a budget can hold. A token bucket that does not refill holds nothing. */
export const sizeOf = (limit: number, burst: number | undefined): number =>
  limit === 0 || limit === UNLIMITED ? limit : (burst ?? limit);

/** Keeps a product such as 100 x 1.15, which is 114.99999999999999, from being rounded down. */
const ROUNDING_SLACK = 1e-6;

/** A limit or a burst times a factor, rounded down but not to 0. overrides.lua does the same. */
export function scaled(amount: number, factor: number): number {
  if (amount === 0 || amount === UNLIMITED) return amount;
  return Math.min(Math.max(1, Math.floor(amount * factor + ROUNDING_SLACK)), UNLIMITED - 1);
}

/** The burst that applies to a hit under an override's factor. */
export const burstOf = ({ burst }: Hit, factor: number | undefined): number | undefined =>
  factor === undefined || burst === undefined ? burst : scaled(burst, factor);

/** Whether no wait will make the hit fit: neither under the limit that applied, nor under its own after that. */
export const neverFits = (hit: Hit, { limit, overrideLeftMs, factor }: Outcome): boolean =>
  hit.cost > sizeOf(limit, burstOf(hit, factor)) &&
  (overrideLeftMs === undefined || hit.cost > sizeOf(hit.limit, hit.burst));
