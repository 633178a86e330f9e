import type { Hit, Meter, Outcome } from '../../meters/hit.js';
import { bucketKey } from '../bucket-names.js';
import type { KeptOverride } from './bucket-index.js';
import type { Bucket, Receipt, Terms } from './bucket.js';
import type { LogBucket } from './log-bucket.js';
import type { Table } from './table.js';

/** All that is kept for one budget. */
export interface Account {
  readonly logs: Table<Bucket>;
  readonly meters: Partial<Record<Meter, Table<Bucket>>>;
  /** By subject or bucket: the log is its recent refusals, and `heldUntil` the end of its ban. */
  readonly bans: Table<LogBucket>;
  /** Made with the first override, so that a budget without any looks none up. */
  overrides: Table<KeptOverride> | undefined;
}

/** A hit with its bucket looked up and its verdict reached, before anything is changed. */
export interface Claim extends Terms {
  readonly account: Account;
  readonly table: Table<Bucket>;
  readonly bucket: Bucket;
  readonly isNew: boolean;
  /** The most that the bucket may have in use. */
  size: number;
  verdict: Outcome['verdict'];
  banLeftMs: number;
  receipt: Receipt | undefined;
}

export const banKeyOf = (hit: Hit): string =>
  hit.budget.ban?.perBucket ? `${hit.subject} ${hit.partition}` : hit.subject;

/** The hit's bucket, if the table has it. */
export const bucketOf = (hit: Hit, table: Table<Bucket>): Bucket | undefined =>
  table.get(bucketKey(hit), hit.budget.meter === 'quota' ? hit.period : undefined);

const MADE_UP_HOLD_MS = 60_000;

/**
 * Keeps the bucket of a refused subject from eviction. A quota that anyone can make up is held for
 * a minute at a time, or such quotas could fill the store for a month.
 */
export function hold({ hit: { budget }, bucket, now }: Claim, waitMs: number): void {
  const isMadeUp = budget.meter === 'quota' && budget.stage === 'before-auth';
  bucket.heldUntil = now + (isMadeUp ? Math.min(waitMs, MADE_UP_HOLD_MS) : waitMs);
}

export function limitOf({ subject, limit }: Hit, { overrides }: Account, now: number): number {
  const override = overrides?.get(subject);
  return override !== undefined && override.until > now ? override.limit : limit;
}

/** The time until more would pass than now. */
export function growsInMs(bucket: Bucket, terms: Terms, size: number): number {
  const { used } = bucket;
  return used === 0 || size <= 0 ? bucket.idleWaitMs(terms) : bucket.waitMs(terms, used - size + 1);
}

export function outcomeOf(claim: Claim): Outcome {
  const { hit, bucket, limit, size, verdict, banLeftMs, receipt } = claim;
  const { used } = bucket;
  const excess = verdict === 'admitted' ? 0 : used - size + hit.cost;
  const waitMs = excess <= 0 ? 0 : hit.cost > size ? bucket.idleWaitMs(claim) : bucket.waitMs(claim, excess);
  if (banLeftMs > 0) {
    const retryAfterMs = hit.budget.ban?.perBucket ? banLeftMs : Math.max(waitMs, banLeftMs);
    return { verdict, limit, remaining: 0, retryAfterMs, resetMs: retryAfterMs, receipt };
  }
  const resetMs = Math.min(waitMs > 0 ? waitMs : Infinity, growsInMs(bucket, claim, size));
  return { verdict, limit, remaining: Math.max(0, size - used), retryAfterMs: waitMs, resetMs, receipt };
}
