import { wallMsOf } from '../../core/clock.js';
import { CodedError } from '../../core/codes.js';
import { optional, readOptions, readWhole, type Whole } from '../../core/validation.js';
import type { Override, OverridesAndBans, Store, StoreFactory, StoreHost } from '../../limiter/store.js';
import type { BucketReceipt } from '../../meters/bucket.js';
import type { Budget, Hit, Outcome } from '../../meters/hit.js';
import { METERS_IN_MEMORY, newBucket } from '../../meters/in-memory.js';
import { timeLeftMs } from '../../meters/quota/time-left.js';
import { bucketKey } from '../bucket-names.js';
import { Bans, bansAmong } from './bans.js';
import { capsOf, MIN_BYTES, type Caps } from './caps.js';
import { Contents } from './contents.js';
import { applied, outcomeOf, pin, type Ruling } from './ruling.js';
import { Sweeper } from './sweeper.js';
import { MemoryValues } from './values.js';
import { Shared } from '../../core/shared.js';

export interface MemoryStoreOptions {
  /**
   * The maximum memory to use, including bans and overrides. Default: 128 MB, or 512 bytes per key if `maxKeys` is
   * raised.
   */
  maxBytes?: Whole;
  /** The maximum number of buckets. Default: 250,000, or one per 512 bytes if `maxBytes` is raised. */
  maxKeys?: Whole;
}

/** A store that counts in this process's memory. Every decision is synchronous. */
export function memoryStore(options: MemoryStoreOptions = {}): StoreFactory {
  const { maxKeys, maxBytes } = readOptions(options, 'memoryStore()', ['maxBytes', 'maxKeys']);
  const caps = capsOf(
    optional(maxKeys, 'memoryStore(): maxKeys', (value, name) => readWhole(value, name, 1)),
    optional(maxBytes, 'memoryStore(): maxBytes', (value, name) => readWhole(value, name, MIN_BYTES)),
  );
  return (host) => new MemoryStore(host, caps);
}

/** An override that a shared store names no end for is kept this long. */
const FOLLOWED_OVERRIDE_MS = 3_600_000;

@Shared('MemoryStore')
export class MemoryStore implements Store {
  readonly available = true;
  readonly meters = METERS_IN_MEMORY;
  private readonly sweeper = new Sweeper(this);
  private readonly contents: Contents;
  private readonly bans: Bans;
  private readonly values: MemoryValues;
  /** Dates count from here, so that they are small integers, which V8 stores without a box. */
  private readonly epochMs: number;

  constructor(
    private readonly host: StoreHost,
    private readonly caps: Caps,
  ) {
    this.contents = new Contents(caps, {
      added: () => this.sweeper.wake(),
      evicted: (budget) => host.evicted(budget),
      wallMs: () => wallMsOf(host.clock) - this.epochMs,
    });
    this.bans = new Bans(this.contents);
    this.values = new MemoryValues(host.clock);
    this.epochMs = Math.floor(host.clock.now());
  }

  /** The number of buckets, bans and overrides. */
  get size(): number {
    return this.contents.size;
  }

  take(hits: readonly Hit[]): Outcome[] {
    const nowMs = this.now();
    const rulings = new Array<Ruling>(hits.length);
    let allFit = true;
    for (let index = 0; index < hits.length; index++) {
      const { verdict, hit } = (rulings[index] = this.rule(hits[index]!, nowMs));
      allFit &&= verdict === 'admitted' || hit.shadow;
    }
    // Each outcome takes its ruling's place, which saves a list.
    const outcomes = rulings as unknown[] as Outcome[];
    for (let index = 0; index < hits.length; index++) {
      const ruling = rulings[index]!;
      if (allFit && ruling.verdict === 'admitted') {
        ruling.receipt = ruling.bucket.spend(ruling);
        this.save(ruling);
      }
      outcomes[index] = ruling.verdict === 'admitted' ? outcomeOf(ruling) : this.refuse(ruling);
    }
    return outcomes;
  }

  peek(hits: readonly Hit[]): Outcome[] {
    const nowMs = this.now();
    return hits.map((hit) => outcomeOf(this.rule(hit, nowMs)));
  }

  refund(hit: Hit, receipt: unknown): void {
    this.correct(hit, receipt, 0);
  }

  correct(hit: Hit, receipt: unknown, units: number): void {
    const spent = receipt as BucketReceipt;
    const ruling = this.rule(hit, this.now());
    if (ruling.bucket !== spent.bucket) return;
    ruling.bucket.correct(ruling, spent, units);
    this.save(ruling);
  }

  reset(hit: Hit): void {
    this.contents.remove(this.contents.bucketOf(hit));
    this.bans.lift(hit);
  }

  override(budget: Budget, subject: string, override: Override | undefined): void {
    if (this.tryOverride(budget, subject, override)) return;
    throw new CodedError(
      'RL_MEMORY_STORE_FULL',
      `The memory store has no room for another override within ${this.caps.maxBytes} bytes. ` +
        'Clear some, give them an expiry, or raise memoryStore({ maxBytes }).',
    );
  }

  /** As `override`, but returns false where that throws. */
  tryOverride(budget: Budget, subject: string, override: Override | undefined): boolean {
    if (override === undefined) {
      this.contents.removeOverride(budget, subject);
      return true;
    }
    const nowMs = this.now();
    const { limit, factor, note, expiresInMs = Infinity } = override;
    const plain = { budget, key: subject, limit, until: nowMs + expiresInMs };
    const isPlain = factor === undefined && note === undefined;
    return this.contents.setOverride(isPlain ? plain : { ...plain, factor, note }, nowMs);
  }

  listOverridesAndBans(): OverridesAndBans {
    const { epochMs } = this;
    const { overrides, pinned } = this.contents.list(this.now());
    return {
      overrides: overrides.map(({ budget, key, until, ...terms }) => ({
        budgetId: budget.id,
        subject: key,
        ...terms,
        untilMs: until === Infinity ? undefined : epochMs + until,
      })),
      bans: bansAmong(pinned, epochMs),
    };
  }

  /**
   * Follows a shared store's answer, so that this store can take over from it: it counts what was spent,
   * and learns the override, the ban, and that the budget is gone. Returns a receipt for what it counted.
   */
  follow(hit: Hit, outcome: Outcome): BucketReceipt | undefined {
    const { verdict, retryAfterMs } = outcome;
    this.followOverride(hit, outcome);

    const ruling = this.rule(hit, this.now());
    if (verdict === 'banned' || verdict === 'newly-banned') {
      this.bans.start(ruling, Math.min(retryAfterMs, hit.budget.ban?.forMs ?? 0));
      return undefined;
    }
    if (ruling.banLeftMs > 0) this.bans.lift(hit);

    const { bucket } = ruling;
    const receipt = outcome.receipt === undefined ? undefined : bucket.spend(ruling);
    bucket.follow(ruling, outcome);
    if (verdict === 'refused') pin(ruling, retryAfterMs);
    if (bucket.used > 0 || receipt !== undefined) this.save(ruling);
    return receipt;
  }

  followOverride(hit: Hit, { limit, factor, overrideLeftMs = FOLLOWED_OVERRIDE_MS }: Outcome): void {
    if (hit.ignoresOverride && limit === hit.limit) return;
    const isOverridden = limit !== hit.limit || factor !== undefined;
    const override = isOverridden ? { limit, factor, expiresInMs: overrideLeftMs } : undefined;
    this.tryOverride(hit.budget, hit.subject, override);
  }

  readValues(names: readonly string[]): (string | undefined)[] {
    return names.map((name) => this.values.get(name));
  }

  replaceValue(name: string, expected: string | undefined, value: string, expiresInMs: number): boolean {
    return this.values.replace(name, expected, value, expiresInMs);
  }

  sweep(count: number): number {
    return this.contents.sweep(count, this.now());
  }

  clear(): void {
    this.sweeper.stop();
    this.values.clear();
    this.contents.clear();
  }

  /** A later call is still decided, within the caps, but nothing sweeps after it. */
  close(): void {
    this.sweeper.close();
    this.values.clear();
    this.contents.clear();
  }

  private now(): number {
    return Math.floor(this.host.clock.now() - this.epochMs);
  }

  /** Reaches a hit's verdict, and spends nothing. */
  private rule(own: Hit, nowMs: number): Ruling {
    const kept = own.ignoresOverride ? undefined : this.contents.overrideOf(own, nowMs);
    const override = kept && applied(kept, own, nowMs);
    const hit = override?.hit ?? own;
    const found = this.contents.bucketOf(hit);
    const bucket = found ?? newBucket(bucketKey(hit), hit, this.epochMs, this.contents.slab);
    const limit = override?.limit ?? hit.limit;
    const size = bucket.advance({ hit, limit, nowMs });
    const banLeftMs = hit.budget.ban === undefined ? 0 : this.bans.leftMs(hit, nowMs);
    const verdict = banLeftMs > 0 ? 'banned' : bucket.used + hit.cost > size ? 'refused' : 'admitted';
    const isNew = found === undefined;
    const inPeriod = bucket.period && {
      hit,
      limit,
      nowMs: bucket.openUntil - timeLeftMs(hit.period!, this.host.clock),
    };
    return {
      hit,
      limit,
      override,
      nowMs,
      bucket,
      inPeriod,
      isNew,
      size,
      verdict,
      banLeftMs,
      receipt: undefined,
    };
  }

  private refuse(ruling: Ruling): Outcome {
    if (ruling.verdict === 'refused') {
      ruling.bucket.refuse?.(ruling);
      ruling.banLeftMs = this.bans.countRefusal(ruling);
      if (ruling.banLeftMs > 0) ruling.verdict = 'newly-banned';
    }
    const outcome = outcomeOf(ruling);
    pin(ruling, outcome.retryAfterMs);
    return outcome;
  }

  /** Brings a bucket that has changed under the caps. */
  private save({ bucket, isNew, nowMs }: Ruling): void {
    if (isNew) this.contents.insert(bucket, nowMs);
    else this.contents.recount(bucket, nowMs);
  }
}
