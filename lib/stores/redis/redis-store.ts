import { inBackground } from '../../core/background.js';
import { invalid, optional, readOptions, readWhole, type Whole } from '../../core/validation.js';
import {
  DEFAULT_TIMEOUT_MS,
  type Override,
  type Store,
  type StoreFactory,
  type StoreHost,
} from '../../limiter/store.js';
import type { Budget, Hit, Meter, Outcome } from '../../meters/hit.js';
import { decideInParts } from '../in-parts.js';
import { MIN_BYTES } from '../memory/caps.js';
import { Batcher } from './batcher.js';
import { CallNotes } from './call-notes.js';
import { OPCODES } from './codes.js';
import { Connection } from './connection.js';
import { Keys } from './keys.js';
import { Leases, type SlotReceipt } from './leases.js';
import {
  Change,
  Decide,
  leftMsOf,
  meterCodeOf,
  type BucketReceipt,
  type Context,
  type QuotaClaim,
  type Receipt,
} from './operations.js';
import { readSource, type RedisSource } from './source.js';
import { readSwitches, writeSwitch } from './switches.js';

export interface RedisStoreOptions {
  /** The start of every key. Apps with the same prefix share their budgets. Default: `'rl'`. */
  prefix?: string;
  /** How long a request waits for Redis before `onStoreFailure` decides. Default: 500. */
  timeoutMs?: Whole;
  /** The most memory that each process's copy of its counts may take. Default: 64 MB. */
  maxLocalBytes?: Whole;
}

/**
 * Counts in Redis, which all processes share. `source` is a URL, ioredis options, or an ioredis client to copy
 * the settings of.
 */
export function redisStore(source: RedisSource, options: RedisStoreOptions = {}): StoreFactory {
  const {
    prefix = 'rl',
    timeoutMs = DEFAULT_TIMEOUT_MS,
    maxLocalBytes,
  } = readOptions(options, 'redisStore()', ['prefix', 'timeoutMs', 'maxLocalBytes']);
  if (typeof prefix !== 'string' || !/^[^{}\s]+$/.test(prefix.trim())) {
    throw invalid('redisStore(): prefix', 'a text without braces or spaces', prefix);
  }
  const server = readSource(source);
  const deadlineMs = readWhole(timeoutMs, 'redisStore(): timeoutMs', 1, 600_000);
  const localBytes = optional(maxLocalBytes, 'redisStore(): maxLocalBytes', (value, name) =>
    readWhole(value, name, MIN_BYTES),
  );
  return (host) => new RedisStore(server, new Keys(prefix.trim()), deadlineMs, localBytes, host);
}

/** Closing waits for this long at most for the server to free this process's slots and undo its lost calls. */
const FAREWELL_MS = 500;

class RedisStore implements Store {
  readonly meters: readonly Meter[] = ['quota', 'bucket', 'concurrency'];
  private link: { connection: Connection; batcher: Batcher } | undefined;
  private readonly shortenedPolicies = new Set<string>();
  private readonly leases = new Leases(({ subject, key }, numbers) =>
    this.send(subject, [key], [OPCODES.renew, ...numbers]),
  );
  private readonly notes: CallNotes;
  private readonly context: Context;

  constructor(
    private readonly source: RedisSource,
    private readonly keys: Keys,
    readonly timeoutMs: number,
    readonly maxLocalBytes: number | undefined,
    private readonly host: StoreHost,
  ) {
    this.context = { keys, clock: host.clock, leases: this.leases, lastNumbers: new WeakMap() };
    this.notes = new CallNotes(keys, ({ key, callNumber }, { hit, units }, place) =>
      this.send(
        hit.subject,
        [keys.counter(hit), key],
        [OPCODES.undo, leftMsOf(hit, host.clock), callNumber, place, units],
      ),
    );
  }

  open(): Promise<void> {
    const { source, keys, timeoutMs, host } = this;
    const reportPrimary = (address: string): void =>
      host.countsAtRisk?.(`the primary is now ${address}, which may lack the last hits of the one before`);
    const connection = inBackground(() => new Connection(source, keys, timeoutMs, reportPrimary));
    const batcher = new Batcher(connection, host.clock, this.notes, timeoutMs, (key) =>
      this.reportShorterWindow(key),
    );
    this.link = { connection, batcher };
    return connection.opened;
  }

  shardOf(subject: string): string {
    return this.link?.connection.shardOf(subject) ?? '';
  }

  take(hits: readonly Hit[]): Promise<Outcome[]> {
    return this.decide(OPCODES.take, hits);
  }

  peek(hits: readonly Hit[]): Promise<Outcome[]> {
    return this.decide(OPCODES.peek, hits);
  }

  refund(hit: Hit, receipt: unknown): Promise<void> {
    return this.correct(hit, receipt, 0);
  }

  async correct(hit: Hit, receipt: unknown, units: number): Promise<void> {
    const { keys } = this;
    const { budget, subject } = hit;
    if (budget.meter === 'concurrency')
      return units === 0 ? this.leases.free(receipt as SlotReceipt) : undefined;
    const spent = receipt as Receipt;
    const { date, stamp, units: before } = spent;
    const change = units - before;
    // Noted before it is sent: a change whose reply is lost must not be made twice.
    spent.units = units;
    const counter = keys.counter(hit);
    if (budget.meter === 'quota') await this.addUsage(hit, change, receipt);
    else if (budget.meter === 'bucket') {
      const { marks } = spent as BucketReceipt;
      const numbers = [
        OPCODES.correctBucket,
        hit.limit,
        budget.windowMs,
        hit.burst!,
        date,
        ...marks,
        before,
        change,
      ];
      await this.send(subject, [counter, keys.override(budget, subject)], numbers);
    } else
      await this.send(
        subject,
        [counter, keys.reset(hit)],
        [OPCODES.correct, budget.windowMs, date, stamp, change],
      );
  }

  async addUsage(hit: Hit, units: number, receipt: unknown): Promise<unknown> {
    const wanted = (receipt as Receipt | undefined)?.date ?? 0;
    const numbers = [OPCODES.addUsage, leftMsOf(hit, this.host.clock), wanted, units];
    const date = await this.send(hit.subject, [this.keys.counter(hit)], numbers, { hit, units });
    return receipt ?? ({ date, stamp: date, units } satisfies Receipt);
  }

  holdSlots(hit: Hit): unknown {
    return this.leases.hold(hit.subject, this.keys.counter(hit), hit.cost);
  }

  async reset(hit: Hit): Promise<void> {
    const keys = [this.keys.counter(hit), this.keys.ban(hit), this.keys.reset(hit)];
    await this.send(hit.subject, keys, [OPCODES.reset, hit.budget.windowMs, meterCodeOf(hit)]);
  }

  async override(budget: Budget, subject: string, override: Override | undefined): Promise<void> {
    const key = this.keys.override(budget, subject);
    if (override === undefined) return this.delete(key);
    await this.send(subject, [key], [OPCODES.override, override.limit, override.expiresInMs ?? 0]);
  }

  async readSwitches(): Promise<Record<string, string>> {
    return inBackground(() => readSwitches(this.opened.connection.ready, this.keys.switches));
  }

  async writeSwitch(name: string, value: string | undefined): Promise<void> {
    return inBackground(() => writeSwitch(this.opened.connection.ready, this.keys.switches, name, value));
  }

  async clear(): Promise<void> {
    const { connection, batcher } = this.opened;
    this.leases.clear();
    batcher.sendAll();
    const keyPrefix = connection.ready.options.keyPrefix ?? '';
    for (const node of connection.primaries) {
      for await (const found of node.scanStream({ match: this.keys.pattern(keyPrefix), count: 1000 })) {
        await Promise.all((found as string[]).map((key) => this.delete(key.slice(keyPrefix.length))));
      }
    }
  }

  async close(): Promise<void> {
    const settled = Promise.all([this.notes.close(), this.leases.close()]);
    this.link?.batcher.sendAll();
    await new Promise<void>((resolve) => {
      const timer = setTimeout(resolve, FAREWELL_MS);
      void settled.then(() => resolve(clearTimeout(timer)));
    });
    await this.link?.connection.close();
  }

  private get opened(): NonNullable<RedisStore['link']> {
    if (this.link === undefined) throw new Error('the Redis store has not been opened');
    return this.link;
  }

  private reportShorterWindow(key: string): void {
    const policy = this.keys.policyOf(key);
    if (this.shortenedPolicies.has(policy)) return;
    this.shortenedPolicies.add(policy);
    this.host.countsAtRisk?.(
      `policy '${policy}' was counted with a longer window, whose older hits are dropped`,
    );
  }

  private decide(opcode: number, hits: readonly Hit[]): Promise<Outcome[]> {
    const { connection, batcher } = this.opened;
    const { subject } = hits[0]!;
    if (!connection.mixesSubjects && hits.some((hit) => hit.subject !== subject)) {
      return decideInParts(
        hits,
        (hit) => hit.subject,
        (own) => this.decide(opcode, own),
        { refund: (hit, receipt) => this.giveBack(hit, receipt) },
      );
    }
    return new Promise((resolve, reject) => {
      batcher.add(subject, new Decide(opcode, hits, this.context, resolve, reject));
    });
  }

  /** Refunds a part of a stage. A quota would stay wrong for its whole period, so its refund is not given up. */
  private async giveBack(hit: Hit, receipt: unknown): Promise<void> {
    if (hit.budget.meter !== 'quota') return this.refund(hit, receipt);
    const refund = (): Promise<unknown> => this.addUsage(hit, -hit.cost, receipt);
    await refund().catch(() => void inBackground(() => this.notes.retry(refund)));
  }

  private send(subject: string, keys: string[], numbers: number[], claim?: QuotaClaim): Promise<number> {
    return new Promise((resolve, reject) => {
      this.opened.batcher.add(subject, new Change([{ subject }], keys, numbers, resolve, reject, claim));
    });
  }

  private async delete(key: string): Promise<void> {
    const { connection, batcher } = this.opened;
    batcher.sendAll();
    // In a Cluster, any command may open a connection.
    await inBackground(() => connection.ready.del(key));
  }
}
