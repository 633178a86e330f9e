import { optional, readOptions, readWhole, type Whole } from '../../core/validation.js';
import type { Override, Store, StoreFactory, StoreHost } from '../../limiter/store.js';
import type { Budget, Hit, Meter, Outcome } from '../../meters/hit.js';
import { bucketKey } from '../bucket-names.js';
import { BucketIndex } from './bucket-index.js';
import type { Bucket, Receipt } from './bucket.js';
import { capsOf, MIN_BYTES, type Caps } from './caps.js';
import {
  banKeyOf,
  bucketOf,
  growsInMs,
  hold,
  limitOf,
  outcomeOf,
  type Account,
  type Claim,
} from './claim.js';
import { LogBucket } from './log-bucket.js';
import { Quota } from './quota.js';
import { hitDate } from './sliding-log.js';
import { Slots } from './slots.js';
import { Sweeper } from './sweeper.js';
import type { Table } from './table.js';
import { TokenBucket } from './token-bucket.js';

export interface MemoryStoreOptions {
  /** The most memory to take, with bans and overrides. Default: 128 MB, or 512 for each of a higher `maxKeys`. */
  maxBytes?: Whole;
  /** The most buckets to keep. Default: 250,000, or one for each 512 of a higher `maxBytes`. */
  maxKeys?: Whole;
}

const factories = new WeakSet<StoreFactory>();

/** Whether `memoryStore` made it. An app's own factory may watch the calls of a memory store that it returns. */
export const isMemoryFactory = (factory: StoreFactory): boolean => factories.has(factory);

/** Counts in this process. Every decision is synchronous. */
export function memoryStore(options: MemoryStoreOptions = {}): StoreFactory {
  const { maxKeys, maxBytes } = readOptions(options, 'memoryStore()', ['maxBytes', 'maxKeys']);
  const caps = capsOf(
    optional(maxKeys, 'memoryStore(): maxKeys', (value, name) => readWhole(value, name, 1)),
    optional(maxBytes, 'memoryStore(): maxBytes', (value, name) => readWhole(value, name, MIN_BYTES)),
  );
  const factory: StoreFactory = (host) => new MemoryStore(host, caps);
  factories.add(factory);
  return factory;
}

/** A shared store does not say when an override ends; this is how long an outage may keep one going. */
const FOLLOWED_OVERRIDE_MS = 3_600_000;

export class MemoryStore implements Store {
  readonly available = true;
  readonly meters: readonly Meter[] = ['quota', 'bucket', 'concurrency'];
  private readonly accounts = new Map<string, Account>();
  private readonly sweeper = new Sweeper(this);
  private index: BucketIndex;
  /** Dates count from here, so that they are small integers, which V8 stores without a box. */
  private readonly epochMs: number;

  constructor(
    private readonly host: StoreHost,
    private readonly caps: Caps,
  ) {
    this.index = this.newIndex();
    this.epochMs = Math.floor(host.clock.now());
  }

  /** The number of buckets and overrides. */
  get size(): number {
    return this.index.bucketCount + this.index.overrideCount;
  }

  take(hits: readonly Hit[]): Outcome[] {
    if (hits.length === 1) return [this.takeOne(hits[0]!)];
    const now = this.now();
    const claims = hits.map((hit) => this.claim(hit, now));
    const allowed = claims.every(({ verdict, hit }) => verdict === 'admitted' || hit.shadow);
    return claims.map((claim) => this.settle(claim, allowed, now));
  }

  /** `take` for one hit. */
  takeOne(hit: Hit): Outcome {
    const now = this.now();
    const { budget } = hit;
    const account = this.accountOf(budget);
    const table = this.tableOf(account, budget);
    const bucket = bucketOf(hit, table);
    // Most hits are a known subject's and fit. They need no claim.
    if (bucket !== undefined && budget.ban === undefined) {
      const limit = limitOf(hit, account, now);
      const terms = { hit, limit, now };
      const size = bucket.open(terms);
      if (bucket.used + hit.cost <= size) {
        const receipt = bucket.spend(terms);
        if (bucket.entryBytes !== bucket.countedBytes) this.index.recount(table, bucket, now);
        const remaining = size - bucket.used;
        const resetMs = growsInMs(bucket, terms, size);
        return { verdict: 'admitted', limit, remaining, retryAfterMs: 0, resetMs, receipt };
      }
    }
    return this.settle(this.claimOn(bucket, account, table, hit, now), true, now);
  }

  peek(hits: readonly Hit[]): Outcome[] {
    const now = this.now();
    return hits.map((hit) => outcomeOf(this.claim(hit, now)));
  }

  refund(hit: Hit, receipt: unknown): void {
    this.correct(hit, receipt, 0);
  }

  correct(hit: Hit, receipt: unknown, units: number): void {
    const spent = receipt as Receipt;
    // Slots need neither the time nor a search: after a reset, theirs is a bucket that nobody reads.
    if (spent.bucket instanceof Slots) return units === 0 ? spent.bucket.free(spent) : undefined;
    const now = this.now();
    const claim = this.claim(hit, now);
    if (claim.bucket !== spent.bucket) return;
    claim.bucket.correct?.(claim, spent, units);
    spent.units = units;
    this.save(claim, now);
  }

  reset(hit: Hit): void {
    const account = this.accountOf(hit.budget);
    const table = this.tableOf(account, hit.budget);
    this.index.remove(table, bucketOf(hit, table));
    this.unban(account, hit);
  }

  override(budget: Budget, subject: string, override: Override | undefined): void {
    if (this.tryOverride(budget, subject, override)) return;
    throw new Error(
      `The memory store has no room for another override within ${this.caps.maxBytes} bytes. ` +
        'Clear some, give them an expiry, or raise memoryStore({ maxBytes }).',
    );
  }

  /** As `override`, but returns false where that throws. */
  tryOverride(budget: Budget, subject: string, override: Override | undefined): boolean {
    const account = this.accountOf(budget);
    if (override === undefined) {
      if (account.overrides !== undefined) this.index.removeOverride(account.overrides, subject);
      return true;
    }
    const now = this.now();
    const kept = { key: subject, limit: override.limit, until: now + (override.expiresInMs ?? Infinity) };
    this.sweeper.wake();
    return this.index.setOverride((account.overrides ??= this.index.addOverrideTable(budget)), kept, now);
  }

  /**
   * Follows a shared store's answer, so that this store can take over from it: it counts what was spent,
   * and learns the override, the ban, and that the budget is gone. Returns a receipt for what it counted.
   */
  follow(hit: Hit, outcome: Outcome, answeredAtMs: number): unknown {
    const { verdict, limit, retryAfterMs, receipt } = outcome;
    const { budget, subject } = hit;
    const now = Math.floor(answeredAtMs - this.epochMs);
    this.tryOverride(
      budget,
      subject,
      limit === hit.limit ? undefined : { limit, expiresInMs: FOLLOWED_OVERRIDE_MS + now - this.now() },
    );

    const claim = this.claim(hit, now);
    if (verdict === 'banned' || verdict === 'newly-banned') {
      this.ban(claim, now + Math.min(retryAfterMs, budget.ban?.forMs ?? 0), now);
      return undefined;
    }
    if (claim.banLeftMs > 0) this.unban(claim.account, hit);

    const { bucket } = claim;
    if (receipt !== undefined) claim.receipt = bucket.spend(claim);
    bucket.follow(claim, outcome);
    if (verdict === 'refused') hold(claim, retryAfterMs);
    if (bucket.used > 0 || receipt !== undefined) this.save(claim, now);
    return claim.receipt;
  }

  sweep(count: number): number {
    return this.index.sweep(count, this.now());
  }

  clear(): void {
    this.sweeper.stop();
    this.accounts.clear();
    this.index = this.newIndex();
  }

  close(): void {
    this.clear();
  }

  private now(): number {
    return Math.floor(this.host.clock.now() - this.epochMs);
  }

  private newIndex(): BucketIndex {
    return new BucketIndex(this.caps, (budget) => this.host.evicted(budget));
  }

  private accountOf(budget: Budget): Account {
    let account = this.accounts.get(budget.id);
    if (account === undefined) {
      account = {
        logs: this.index.addTable(budget),
        meters: {},
        bans: this.index.addTable(budget),
        overrides: undefined,
      };
      this.accounts.set(budget.id, account);
    }
    return account;
  }

  private tableOf(account: Account, budget: Budget): Table<Bucket> {
    const { meter } = budget;
    return meter === undefined ? account.logs : (account.meters[meter] ??= this.index.addTable(budget));
  }

  private newBucket(key: string, { budget: { meter }, period }: Hit): Bucket {
    if (meter === undefined) return new LogBucket(key, this.index.slab);
    if (meter === 'quota') return new Quota(key, period!, period!.endMs - this.epochMs);
    return meter === 'bucket' ? new TokenBucket(key) : new Slots(key);
  }

  private claim(hit: Hit, now: number): Claim {
    const account = this.accountOf(hit.budget);
    const table = this.tableOf(account, hit.budget);
    return this.claimOn(bucketOf(hit, table), account, table, hit, now);
  }

  private claimOn(
    found: Bucket | undefined,
    account: Account,
    table: Table<Bucket>,
    hit: Hit,
    now: number,
  ): Claim {
    const bucket = found ?? this.newBucket(bucketKey(hit), hit);
    const limit = limitOf(hit, account, now);
    const bannedUntil = hit.budget.ban && account.bans.get(banKeyOf(hit))?.heldUntil;
    const banLeftMs = Math.max(0, (bannedUntil ?? now) - now);
    const claim: Claim = {
      hit,
      limit,
      now,
      account,
      table,
      bucket,
      isNew: found === undefined,
      size: 0,
      verdict: 'banned',
      banLeftMs,
      receipt: undefined,
    };
    claim.size = bucket.open(claim);
    if (banLeftMs === 0) claim.verdict = bucket.used + hit.cost > claim.size ? 'refused' : 'admitted';
    return claim;
  }

  /** Acts on a verdict. `allowed` says that the other hits of the stage fit. */
  private settle(claim: Claim, allowed: boolean, now: number): Outcome {
    const { bucket, verdict } = claim;
    if (verdict === 'refused') {
      bucket.refuse?.(claim);
      this.strike(claim, now);
    } else if (verdict === 'admitted' && allowed) {
      claim.receipt = bucket.spend(claim);
      this.save(claim, now);
    }
    const outcome = outcomeOf(claim);
    if (verdict !== 'admitted') hold(claim, outcome.retryAfterMs);
    return outcome;
  }

  /** Counts a refusal towards a ban, and starts the ban with the last one. */
  private strike(claim: Claim, now: number): void {
    const { ban, windowMs } = claim.hit.budget;
    if (ban === undefined) return;
    const standing = this.standingOf(claim, now);
    standing.prune(now, windowMs);
    standing.add(hitDate(now, ban.afterRefusals, windowMs), 1);
    this.index.recount(claim.account.bans, standing, now);
    if (standing.used < ban.afterRefusals) return;
    this.ban(claim, now + ban.forMs, now);
    claim.verdict = 'newly-banned';
    claim.banLeftMs = ban.forMs;
  }

  private ban(claim: Claim, until: number, now: number): void {
    if (claim.hit.budget.ban?.perBucket) this.index.remove(claim.table, claim.bucket);
    const standing = this.standingOf(claim, now);
    standing.clear();
    standing.heldUntil = until;
  }

  private unban({ bans }: Account, hit: Hit): void {
    this.index.remove(bans, bans.get(banKeyOf(hit)));
  }

  private standingOf({ account: { bans }, hit }: Claim, now: number): LogBucket {
    const key = banKeyOf(hit);
    return bans.get(key) ?? this.keep(bans, new LogBucket(key, this.index.slab), now);
  }

  /** Brings a bucket that has changed under the caps. */
  private save({ table, bucket, isNew }: Claim, now: number): void {
    if (isNew) this.keep(table, bucket, now);
    else this.index.recount(table, bucket, now);
  }

  private keep<B extends Bucket>(table: Table<B>, bucket: B, now: number): B {
    this.index.insert(table, bucket, now);
    this.sweeper.wake();
    return bucket;
  }
}
