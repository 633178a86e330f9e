import { INDEX_BYTES_PER_ROW } from './hash-index.js';
import type { Bucket } from '../../meters/bucket.js';
import type { Budget, Hit } from '../../meters/hit.js';
import { meterOf } from '../../meters/meters.js';
import { Slab } from '../../meters/slab.js';
import { bucketKey } from '../bucket-names.js';
import type { Caps } from './caps.js';
import { Table, underAnyMeter, type Entry } from './table.js';
import { findVictim } from './victim.js';

export interface KeptOverride extends Entry {
  limit: number;
  until: number;
  readonly factor?: number | undefined;
  readonly note?: string | undefined;
}

/** What decides which buckets another may displace. */
type Rank = Pick<Budget, 'stage' | 'isHistory'>;

const OVERRIDE_RANK: Rank = { stage: 'after-auth' };

interface ContentsHost {
  /** There is something new that will have to be swept. */
  added(): void;
  evicted(budget: Budget): void;
  /** The store's time by the wall clock, which ends periods. After a step back it is behind that of windows. */
  wallMs(): number;
}

// The most that each takes in 64-bit V8 with its row in a table, besides the characters of its key.
const BUCKET_BYTES = 232 + INDEX_BYTES_PER_ROW;
const OVERRIDE_BYTES = 104 + INDEX_BYTES_PER_ROW;
const FACTOR_AND_NOTE_BYTES = 64;

/** The share that each stage and history keep against the others, and that lasting counts or overrides leave to the rest. */
const RESERVE = 0.1;
/** So many overrides are looked at for an expired one, before a new one is rejected. */
const OVERRIDE_REACH = 256;

/** One character beyond Latin-1 makes V8 keep each in two bytes. */
const keyBytes = ({ key }: Entry): number => 2 * key.length;
const bucketBytes = (bucket: Bucket): number => BUCKET_BYTES + keyBytes(bucket) + bucket.countedBytes;
const overrideBytes = (override: KeptOverride): number =>
  OVERRIDE_BYTES +
  keyBytes(override) +
  ('note' in override ? FACTOR_AND_NOTE_BYTES + 2 * (override.note?.length ?? 0) : 0);

/** Frees what a bucket that is in no table has in the slab. A decision in flight may still spend from it. */
function discard(bucket: Bucket): void {
  bucket.collapse?.();
  bucket.countedBytes = bucket.extraBytes;
}

/** The buckets of one stage. Lasting ones are apart: a lost one costs a whole period, so they are the last to go. */
class StageTables {
  readonly brief: Table<Bucket>;
  readonly lasting: Table<Bucket>;

  constructor(maxKeys: number) {
    this.brief = new Table(maxKeys, bucketBytes);
    this.lasting = new Table(maxKeys, bucketBytes);
  }

  get size(): number {
    return this.brief.size + this.lasting.size;
  }

  get bytes(): number {
    return this.brief.bytes + this.lasting.bytes;
  }
}

/** Keeps buckets and overrides within the caps, and decides which go when they are idle or there is no room. */
export class Contents {
  /** Where buckets keep their `extraBytes`. */
  slab!: Slab;
  private beforeAuth!: StageTables;
  private afterAuth!: StageTables;
  private history!: Table<Bucket>;
  private overrides!: Table<KeptOverride>;

  constructor(
    private readonly caps: Caps,
    private readonly host: ContentsHost,
  ) {
    this.clear();
  }

  get size(): number {
    return this.bucketCount + this.overrides.size;
  }

  get bytes(): number {
    const { beforeAuth, afterAuth, history, overrides, slab } = this;
    return beforeAuth.bytes + afterAuth.bytes + history.bytes + overrides.bytes + slab.spareBytes;
  }

  banLogOf(budget: Budget, key: string): Bucket | undefined {
    return this.tableOf(budget).get(budget, key, undefined, underAnyMeter);
  }

  bucketOf(hit: Hit): Bucket | undefined {
    const { budget, period } = hit;
    const { brief, lasting } = budget.stage === 'before-auth' ? this.beforeAuth : this.afterAuth;
    const key = bucketKey(hit);
    if (budget.isHistory) return this.history.get(budget, key);
    return period !== undefined && meterOf(budget).isLasting
      ? lasting.get(budget, key, period)
      : brief.get(budget, key);
  }

  /** Keeps a new bucket, unless the store is full of buckets that matter more. */
  insert(bucket: Bucket, nowMs: number): void {
    const { budget } = bucket;
    bucket.countedBytes = bucket.extraBytes;
    const hasPlace = this.bucketCount < this.caps.maxKeys || this.evictFor(budget, nowMs);
    if (hasPlace && this.makeRoom(bucketBytes(bucket), budget, nowMs)) {
      this.tableOf(budget).add(bucket);
      this.host.added();
    } else {
      discard(bucket);
      this.host.evicted(budget);
    }
  }

  /** Counts a bucket's bytes again after a change. One that has no room to grow gives up its older dates. */
  recount(bucket: Bucket, nowMs: number): void {
    if (bucket.extraBytes === bucket.countedBytes) return;
    const { budget } = bucket;
    const table = this.tableOf(budget);
    // Making room for one hit of a stage may have evicted the bucket of the next.
    if (!table.has(bucket)) return discard(bucket);
    if (!this.makeRoom(bucket.extraBytes - bucket.countedBytes, budget, nowMs, bucket)) {
      bucket.collapse?.();
      this.host.evicted(budget);
    }
    table.bytes += bucket.extraBytes - bucket.countedBytes;
    bucket.countedBytes = bucket.extraBytes;
  }

  remove(bucket: Bucket | undefined): void {
    if (bucket === undefined) return;
    this.tableOf(bucket.budget).remove(bucket);
    discard(bucket);
  }

  /** The overrides that are in force, and the buckets that are pinned. */
  list(nowMs: number): { overrides: KeptOverride[]; pinned: Bucket[] } {
    const tables = [this.beforeAuth, this.afterAuth].flatMap(({ brief, lasting }) => [brief, lasting]);
    return {
      overrides: this.overrides.filter(({ until }) => until > nowMs),
      pinned: tables.flatMap((table) => table.filter(({ pinnedUntil }) => pinnedUntil > nowMs)),
    };
  }

  /** The subject's override, if it is in force. */
  overrideOf({ budget, subject }: Hit, nowMs: number): Readonly<KeptOverride> | undefined {
    if (this.overrides.size === 0) return undefined;
    const override = this.findOverride(budget, subject);
    return override !== undefined && override.until > nowMs ? override : undefined;
  }

  /** Keeps an override, at the cost of buckets if need be. Returns false if there is no room for it. */
  setOverride(override: KeptOverride, nowMs: number): boolean {
    const { overrides } = this;
    const kept = this.findOverride(override.budget, override.key);
    if (kept !== undefined && kept.factor === override.factor && kept.note === override.note) {
      kept.limit = override.limit;
      kept.until = override.until;
      return true;
    }

    const bytes = overrideBytes(override);
    const isOverShare = (): boolean => overrides.bytes + bytes > this.caps.maxBytes * (1 - RESERVE);
    // Looking at two for each that is added keeps up with any rate, which the sweeper's timer may not.
    overrides.sweep(isOverShare() ? OVERRIDE_REACH : 2, ({ until }) => until <= nowMs);
    if (isOverShare() || !this.makeRoom(bytes, OVERRIDE_RANK, nowMs)) return false;
    this.removeOverride(override.budget, override.key);
    overrides.add(override);
    this.host.added();
    return true;
  }

  removeOverride(budget: Budget, subject: string): void {
    const kept = this.findOverride(budget, subject);
    if (kept !== undefined) this.overrides.remove(kept);
  }

  /** Looks at up to `count` entries of each table and frees the idle ones. Returns how many it freed. */
  sweep(count: number, nowMs: number): number {
    const wallMs = this.host.wallMs();
    const isIdle = (bucket: Bucket): boolean => {
      const ownMs = bucket.period === undefined ? nowMs : wallMs;
      bucket.prune(ownMs);
      // An empty bucket has nothing in the slab.
      return bucket.used === 0 && bucket.pinnedUntil <= nowMs && bucket.openUntil <= ownMs;
    };
    let freed =
      this.overrides.sweep(count, ({ until }) => until <= nowMs) + this.history.sweep(count, isIdle);
    for (const { brief, lasting } of [this.beforeAuth, this.afterAuth])
      freed += brief.sweep(count, isIdle) + lasting.sweep(count, isIdle);
    return freed;
  }

  clear(): void {
    const { maxKeys } = this.caps;
    this.slab = new Slab();
    this.beforeAuth = new StageTables(maxKeys);
    this.afterAuth = new StageTables(maxKeys);
    this.history = new Table(maxKeys, bucketBytes);
    this.overrides = new Table(maxKeys, overrideBytes);
  }

  private get bucketCount(): number {
    return this.beforeAuth.size + this.afterAuth.size + this.history.size;
  }

  private findOverride(budget: Budget, subject: string): KeptOverride | undefined {
    return this.overrides.get(budget, subject, undefined, underAnyMeter);
  }

  private tableOf(budget: Budget): Table<Bucket> {
    if (budget.isHistory) return this.history;
    const tables = budget.stage === 'before-auth' ? this.beforeAuth : this.afterAuth;
    return meterOf(budget).isLasting ? tables.lasting : tables.brief;
  }

  private makeRoom(bytes: number, rank: Rank, nowMs: number, spared?: Bucket): boolean {
    while (this.bytes + bytes > this.caps.maxBytes) if (!this.evictFor(rank, nowMs, spared)) return false;
    return true;
  }

  private evictFor(rank: Rank, nowMs: number, spared?: Bucket): boolean {
    const victim = this.victimFor(rank, nowMs, spared);
    if (victim === undefined) return false;
    this.remove(victim);
    if (victim.used > 0) this.host.evicted(victim.budget);
    return true;
  }

  /** History displaces no count. It gives way to any, down to its reserve, unless an idle bucket can go instead. */
  private victimFor({ stage, isHistory }: Rank, nowMs: number, spared?: Bucket): Bucket | undefined {
    const { history } = this;
    const count = this.countToEvictFor(isHistory ? 'after-auth' : stage, nowMs, spared);
    if (count?.used === 0) return count;
    if (count !== undefined && !isHistory && !this.isOverReserve(history)) return count;
    return findVictim(history, nowMs, this.host.wallMs(), spared) ?? (isHistory ? undefined : count);
  }

  /** Anyone can invent subjects before authentication, so those displace others only to get their reserve. */
  private countToEvictFor(stage: Rank['stage'], nowMs: number, spared?: Bucket): Bucket | undefined {
    const { beforeAuth, afterAuth } = this;
    const hasSpare = this.isOverReserve(beforeAuth);
    if (stage === 'after-auth')
      return (
        (hasSpare ? this.victimIn(beforeAuth, nowMs, spared) : undefined) ??
        this.victimIn(afterAuth, nowMs, spared)
      );
    const isCrowdedOut = this.shareOf(beforeAuth) < RESERVE && this.isOverReserve(afterAuth);
    return (
      (isCrowdedOut ? this.victimIn(afterAuth, nowMs, spared) : undefined) ??
      this.victimIn(beforeAuth, nowMs, spared)
    );
  }

  private victimIn(
    { brief, lasting, bytes }: StageTables,
    nowMs: number,
    spared?: Bucket,
  ): Bucket | undefined {
    const [first, second] = brief.bytes > bytes * RESERVE ? [brief, lasting] : [lasting, brief];
    const wallMs = this.host.wallMs();
    return findVictim(first, nowMs, wallMs, spared) ?? findVictim(second, nowMs, wallMs, spared);
  }

  private isOverReserve(tables: Pick<StageTables, 'size' | 'bytes'>): boolean {
    return this.shareOf(tables) > RESERVE;
  }

  /** Of the cap that they come nearest to. */
  private shareOf({ size, bytes }: Pick<StageTables, 'size' | 'bytes'>): number {
    return Math.max(size / this.caps.maxKeys, bytes / this.caps.maxBytes);
  }
}
