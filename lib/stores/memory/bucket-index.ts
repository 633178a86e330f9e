import { INDEX_BYTES_PER_ROW } from '../../core/hash-index.js';
import type { Budget, Stage } from '../../meters/hit.js';
import type { Bucket } from './bucket.js';
import type { Caps } from './caps.js';
import { Pool, type Place } from './pool.js';
import { Slab } from './slab.js';
import { Table, type Entry } from './table.js';

export interface KeptOverride extends Entry {
  limit: number;
  until: number;
}

// The most that each takes in 64-bit V8 with its row in a table, besides the characters of its key.
const BUCKET_BYTES = 216 + INDEX_BYTES_PER_ROW;
const OVERRIDE_BYTES = 104 + INDEX_BYTES_PER_ROW;

/** An eviction takes the least used of this many buckets, and looks no further than the second figure. */
const EVICTION_SAMPLE = 8;
const EVICTION_REACH = 256;
/** The share that authenticated subjects cannot take from the others, nor quotas or overrides from buckets. */
const RESERVE = 0.1;

/** One character beyond Latin-1 makes V8 keep each in two bytes. */
const keyBytes = ({ key }: Entry): number => 2 * key.length;
const bucketBytes = (bucket: Bucket): number => BUCKET_BYTES + keyBytes(bucket) + bucket.countedBytes;

/** Frees the cell of a bucket that is not in the index. A decision under way may still spend from it. */
function discard(bucket: Bucket): void {
  bucket.collapse?.();
  bucket.countedBytes = bucket.entryBytes;
}

/** The buckets of one stage. Quotas are apart: a lost one costs a whole period, so they are the last to go. */
class StagePools {
  readonly brief = new Pool<Bucket>(bucketBytes, discard);
  readonly quotas = new Pool<Bucket>(bucketBytes, discard);

  get size(): number {
    return this.brief.size + this.quotas.size;
  }

  get bytes(): number {
    return this.brief.bytes + this.quotas.bytes;
  }
}

/** Holds buckets and overrides within the caps, and decides which go when they are idle or there is no room. */
export class BucketIndex {
  /** Where the logs keep their entries. */
  readonly slab = new Slab();
  private readonly pools: Record<Stage, StagePools> = {
    'before-auth': new StagePools(),
    'after-auth': new StagePools(),
  };
  private readonly overrides = new Pool<KeptOverride>((override) => OVERRIDE_BYTES + keyBytes(override));

  constructor(
    private readonly caps: Caps,
    private readonly onEvicted: (budget: Budget) => void,
  ) {}

  get bucketCount(): number {
    return this.pools['before-auth'].size + this.pools['after-auth'].size;
  }

  get overrideCount(): number {
    return this.overrides.size;
  }

  addTable<B extends Bucket>(budget: Budget): Table<B> {
    const table = new Table<B>(budget, this.caps.maxKeys);
    this.poolOf(budget).tables.push(table);
    return table;
  }

  addOverrideTable(budget: Budget): Table<KeptOverride> {
    const table = new Table<KeptOverride>(budget, this.caps.maxKeys);
    this.overrides.tables.push(table);
    return table;
  }

  /** Keeps a new bucket, unless the index is full of buckets that matter more. */
  insert(table: Table<Bucket>, bucket: Bucket, nowMs: number): void {
    const { budget } = table;
    bucket.countedBytes = bucket.entryBytes;
    const hasPlace = this.bucketCount < this.caps.maxKeys || this.evictFor(budget.stage, nowMs);
    if (hasPlace && this.makeRoom(bucketBytes(bucket), budget.stage, nowMs))
      return this.poolOf(budget).add(table, bucket);
    discard(bucket);
    this.onEvicted(budget);
  }

  /** Counts a bucket's bytes again after a change. One that has no room to grow gives up its older dates. */
  recount(table: Table<Bucket>, bucket: Bucket, nowMs: number): void {
    if (bucket.entryBytes === bucket.countedBytes) return;
    if (!table.has(bucket)) return discard(bucket);
    const { budget } = table;
    if (!this.makeRoom(bucket.entryBytes - bucket.countedBytes, budget.stage, nowMs, bucket)) {
      bucket.collapse?.();
      this.onEvicted(budget);
    }
    this.poolOf(budget).bytes += bucket.entryBytes - bucket.countedBytes;
    bucket.countedBytes = bucket.entryBytes;
  }

  remove(table: Table<Bucket>, bucket: Bucket | undefined): void {
    this.poolOf(table.budget).remove(table, bucket);
  }

  /** Keeps an override, at the cost of buckets if need be. Returns false if there is no room for it. */
  setOverride(table: Table<KeptOverride>, override: KeptOverride, nowMs: number): boolean {
    const { overrides } = this;
    const kept = table.get(override.key);
    if (kept !== undefined) {
      kept.limit = override.limit;
      kept.until = override.until;
      return true;
    }

    const bytes = overrides.bytesOf(override);
    const isOverShare = (): boolean => overrides.bytes + bytes > this.caps.maxBytes * (1 - RESERVE);
    // Looking at two for each that is added keeps up with any rate, which the sweeper's timer may not.
    overrides.sweep(isOverShare() ? EVICTION_REACH : 2, ({ entry }) => entry.until <= nowMs);
    if (isOverShare() || !this.makeRoom(bytes, 'after-auth', nowMs)) return false;
    overrides.add(table, override);
    return true;
  }

  removeOverride(table: Table<KeptOverride>, subject: string): void {
    this.overrides.remove(table, table.get(subject));
  }

  /** Looks at up to `count` entries of each pool and frees the idle ones. Returns how many it freed. */
  sweep(count: number, nowMs: number): number {
    const isIdle = ({ table, entry }: Place<Bucket>): boolean => {
      entry.prune(nowMs, table.budget.windowMs);
      return entry.used === 0 && entry.heldUntil <= nowMs && entry.openUntil <= nowMs;
    };
    let freed = this.overrides.sweep(count, ({ entry }) => entry.until <= nowMs);
    for (const { brief, quotas } of Object.values(this.pools))
      freed += brief.sweep(count, isIdle) + quotas.sweep(count, isIdle);
    return freed;
  }

  private poolOf({ stage, meter }: Budget): Pool<Bucket> {
    return meter === 'quota' ? this.pools[stage].quotas : this.pools[stage].brief;
  }

  private get bytes(): number {
    const { pools, overrides, slab } = this;
    return pools['before-auth'].bytes + pools['after-auth'].bytes + overrides.bytes + slab.spareBytes;
  }

  private makeRoom(bytes: number, stage: Stage, nowMs: number, spared?: Bucket): boolean {
    while (this.bytes + bytes > this.caps.maxBytes) if (!this.evictFor(stage, nowMs, spared)) return false;
    return true;
  }

  /** A subject that anyone can make up never displaces an authenticated one. */
  private evictFor(stage: Stage, nowMs: number, spared?: Bucket): boolean {
    const open = this.pools['before-auth'];
    if (stage === 'before-auth') return this.evict(open, nowMs, spared);
    const hasSpare = open.size > this.caps.maxKeys * RESERVE || open.bytes > this.caps.maxBytes * RESERVE;
    return (hasSpare && this.evict(open, nowMs, spared)) || this.evict(this.pools[stage], nowMs, spared);
  }

  private evict({ brief, quotas, bytes }: StagePools, nowMs: number, spared: Bucket | undefined): boolean {
    const [first, second] = brief.bytes > bytes * RESERVE ? [brief, quotas] : [quotas, brief];
    return this.evictFrom(first, nowMs, spared) || this.evictFrom(second, nowMs, spared);
  }

  private evictFrom(pool: Pool<Bucket>, nowMs: number, spared: Bucket | undefined): boolean {
    let victim: Place<Bucket> | undefined;
    for (let seen = 0, sampled = 0; seen < Math.min(pool.size, EVICTION_REACH); seen++) {
      const place = pool.next();
      const bucket = place.entry;
      if (bucket.heldUntil > nowMs || bucket === spared) continue;
      bucket.prune(nowMs, place.table.budget.windowMs);
      if (victim === undefined || bucket.used < victim.entry.used) victim = place;
      if (victim.entry.used === 0 || ++sampled === EVICTION_SAMPLE) break;
    }
    if (victim === undefined) return false;
    pool.remove(victim.table, victim.entry);
    if (victim.entry.used > 0) this.onEvicted(victim.table.budget);
    return true;
  }
}
