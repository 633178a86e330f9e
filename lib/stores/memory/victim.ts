import type { Bucket } from '../../meters/bucket.js';
import type { Table } from './table.js';

/** So many are compared, in case one of them is idle. */
const MIN_SAMPLES = 8;
/** The search for a bucket of one unit ends here, and the least used so far goes. */
const MAX_SAMPLES = 64;

/** The least used of a sample of the table's buckets, or none if no sampled one may be evicted. */
export function findVictim(
  table: Table<Bucket>,
  nowMs: number,
  wallMs: number,
  spared: Bucket | undefined,
): Bucket | undefined {
  if (table.size === 0) return undefined;
  let victim: Bucket | undefined;
  for (let samples = 1; samples <= MAX_SAMPLES; samples++) {
    const bucket = table.sample();
    if (bucket.pinnedUntil > nowMs || bucket.isBusy || bucket === spared) continue;
    bucket.prune(bucket.period === undefined ? nowMs : wallMs);
    if (victim === undefined || bucket.used < victim.used) victim = bucket;
    if (victim.used === 0 || (victim.used === 1 && samples >= MIN_SAMPLES)) break;
  }
  return victim;
}
