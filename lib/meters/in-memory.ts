import type { Bucket } from './bucket.js';
import { SlotsBucket } from './concurrency/memory.js';
import type { Hit, Meter } from './hit.js';
import type { MeterName } from './meter.js';
import { meterOf } from './meters.js';
import { QuotaBucket } from './quota/memory.js';
import type { Slab } from './slab.js';
import { TokenBucket } from './token-bucket/memory.js';
import { LogBucket } from './window/memory.js';

/** `epochMs` is the Unix time from which the store's own time counts, and `slab` is where it keeps bytes. */
type NewBucket = (key: string, hit: Hit, epochMs: number, slab: Slab) => Bucket;

const BUCKETS: Record<MeterName, NewBucket> = {
  window: (key, { budget }, _epochMs, slab) => new LogBucket(budget, key, slab),
  quota: (key, { budget, period }, epochMs) => new QuotaBucket(budget, key, period!, period!.endMs - epochMs),
  bucket: (key, { budget }) => new TokenBucket(budget, key),
  concurrency: (key, { budget }) => new SlotsBucket(budget, key),
};

/** As `Store.meters`, which leaves out the default. */
export const METERS_IN_MEMORY = Object.keys(BUCKETS).filter((name) => name !== 'window') as Meter[];

/** An empty bucket of the hit's algorithm. */
export const newBucket: NewBucket = (key, hit, epochMs, slab) =>
  BUCKETS[meterOf(hit.budget).name](key, hit, epochMs, slab);
