import { performance } from 'node:perf_hooks';
import type { Cluster, Redis } from 'ioredis';
import { inBackground } from '../../core/background.js';
import { InternalError } from '../../core/codes.js';
import { invalid, optional, readOptions, readWhole, type Whole } from '../../core/validation.js';
import {
  DEFAULT_TIMEOUT_MS,
  type Override,
  type OverridesAndBans,
  type Store,
  type StoredBlock,
  type StoreFactory,
  type StoreHost,
} from '../../limiter/store.js';
import type { Budget, Hit, Meter, Outcome } from '../../meters/hit.js';
import { meterOf } from '../../meters/meters.js';
import type { Change } from '../../meters/on-redis/meter.js';
import { RedisMeters } from '../../meters/on-redis/meters.js';
import { decideInParts } from '../in-parts.js';
import { MIN_BYTES } from '../memory/caps.js';
import { Outbox } from '../outbox.js';
import { Batcher } from './batcher.js';
import { BlockPages } from './block-pages.js';
import { Clients } from './clients.js';
import { Connection } from './connection.js';
import { KeyIndex } from './key-index.js';
import { Keys } from './keys.js';
import { Listing } from './listing.js';
import { carryOverQuotas } from './old-quotas.js';
import { Apply, Decide, describeHit, type Intent } from './operations.js';
import { KeyScan } from './scan.js';
import { ServerWatch } from './server-watch.js';
import { readSource, type RedisSource } from './source.js';
import { readSwitches, writeSwitch } from './switches.js';
import { redisValues } from './values.js';

export interface RedisStoreOptions {
  /** The prefix of every Redis key. Apps with the same prefix share their counts. Default: `'rl'`. */
  prefix?: string;
  /** How long a request waits for Redis before `onStoreFailure` applies. Default: 500. */
  timeoutMs?: Whole;
  /** The maximum memory for each process's fallback copy of its counts. Default: 64 MB. */
  maxLocalBytes?: Whole;
}

/**
 * A store that counts in Redis, shared by all processes. `source` is a URL, ioredis options, or an ioredis client
 * whose settings are copied.
 */
export function redisStore(source: RedisSource, options: RedisStoreOptions = {}): StoreFactory {
  const {
    prefix = 'rl',
    timeoutMs = DEFAULT_TIMEOUT_MS,
    maxLocalBytes,
  } = readOptions(options, 'redisStore()', ['prefix', 'timeoutMs', 'maxLocalBytes']);
  if (typeof prefix !== 'string' || !/^[^{}\s]+$/.test(prefix.trim())) {
    throw invalid('redisStore(): prefix', 'a string without braces or spaces', prefix);
  }
  const server = readSource(source);
  const deadlineMs = readWhole(timeoutMs, 'redisStore(): timeoutMs', 1, 600_000);
  const localBytes = optional(maxLocalBytes, 'redisStore(): maxLocalBytes', (value, name) =>
    readWhole(value, name, MIN_BYTES),
  );
  return (host) => new RedisStore(server, new Keys(prefix.trim()), deadlineMs, localBytes, host);
}

/** Closing frees this process's slots and undoes its lost calls, until the server has taken nothing for this long. */
const FAREWELL_MS = 500;

class RedisStore implements Store {
  readonly meters: readonly Meter[];
  readonly readValues: Store['readValues'];
  readonly replaceValue: Store['replaceValue'];
  private link: { connection: Connection; batcher: Batcher } | undefined;
  private readonly shortenedPolicies = new Set<string>();
  /** It makes its attempts in an outage too, since only a call finds out that the server is back. */
  private readonly outbox = new Outbox({
    shardOf: (subject) => this.shardOf(subject),
    isWorking: () => true,
  });
  private readonly onRedis: RedisMeters;
  private readonly clients: Clients;
  private readonly servers: ServerWatch;
  private readonly blocks: BlockPages;
  private readonly index: KeyIndex;
  private readonly listing: Listing;

  constructor(
    source: RedisSource,
    private readonly keys: Keys,
    readonly timeoutMs: number,
    readonly maxLocalBytes: number | undefined,
    private readonly host: StoreHost,
  ) {
    this.clients = new Clients(source, timeoutMs, (message) => host.logError?.(message));
    const servers = (this.servers = new ServerWatch((subject) => this.shardOf(subject), host));
    this.onRedis = new RedisMeters({
      clock: host.clock,
      keys,
      outbox: this.outbox,
      send: (subject, change) => this.send(subject, change),
      restored: (hit) => servers.reportRestored(hit.budget.name),
    });
    this.meters = this.onRedis.names;
    this.blocks = new BlockPages(keys, host.clock);
    this.index = new KeyIndex(keys, host.clock, this.outbox, (command) => this.withClient(command));
    this.listing = new Listing(keys, host.clock, this.index, this.clients);
    const values = redisValues(keys, (command) => this.withClient(command));
    ({ readValues: this.readValues, replaceValue: this.replaceValue } = values);
  }

  rememberQuotas(maxBytes: number): void {
    for (const meter of this.onRedis.all) meter.remember?.(maxBytes);
  }

  open(): Promise<void> {
    const { clients, keys, timeoutMs, host } = this;
    const connection = inBackground(() => new Connection(clients, keys, this.servers));
    const batcher = new Batcher(connection, host.clock, this.onRedis, timeoutMs, (key) =>
      this.reportShorterWindow(key),
    );
    this.link = { connection, batcher };
    const { billedPolicies = [] } = host;
    return connection.opened.then(() =>
      carryOverQuotas(billedPolicies, connection, keys, this.send.bind(this)),
    );
  }

  serverMs(): number {
    return this.link?.connection.clock.at(performance.now()) ?? 0;
  }

  shardOf(subject: string): string {
    return this.link?.connection.shardOf(subject) ?? '';
  }

  take(hits: readonly Hit[]): Promise<Outcome[]> {
    return this.decide('spend', hits);
  }

  peek(hits: readonly Hit[]): Promise<Outcome[]> {
    return this.decide('peek', hits);
  }

  refund(hit: Hit, receipt: unknown): Promise<void> {
    return this.correct(hit, receipt, 0);
  }

  correct(hit: Hit, receipt: unknown, units: number): Promise<void> {
    return this.onRedis.of(hit).correct(hit, receipt, units);
  }

  addUsage(hit: Hit, units: number, receipt: unknown): Promise<unknown> {
    return this.onRedis.of(hit).addUsage!(hit, units, receipt);
  }

  holdSlots(hit: Hit): unknown {
    return this.onRedis.of(hit).holdSlots!(hit);
  }

  async reset(hit: Hit): Promise<void> {
    const meter = this.onRedis.of(hit);
    await this.send(hit.subject, {
      module: 'meters/on-redis/bans',
      run: 'reset',
      args: JSON.parse(describeHit(hit, meter)) as object,
      keys: [this.keys.counter(meter.kind, hit), this.keys.ban(hit), this.keys.reset(hit)],
      access: { hit, units: undefined },
    });
  }

  async override(budget: Budget, subject: string, override: Override | undefined): Promise<void> {
    const key = this.keys.override(budget, subject);
    if (override === undefined) return this.delete(key);
    const args = { ...override, expiresInMs: override.expiresInMs || undefined };
    await this.send(subject, { module: 'meters/on-redis/overrides', run: 'set', args, keys: [key] });
    this.index.add(key, args.expiresInMs ?? Infinity);
  }

  listOverridesAndBans(): Promise<OverridesAndBans> {
    this.opened.batcher.sendAll();
    return this.withClient(() => this.listing.list(this.opened.connection));
  }

  readBlocks(): Promise<ReadonlyMap<string, StoredBlock>> {
    return this.withClient((client) => this.blocks.read(client));
  }

  writeBlock(name: string, block: StoredBlock | undefined): Promise<void> {
    return this.withClient((client) => this.blocks.write(client, name, block));
  }

  async readSwitches(): Promise<Record<string, string>> {
    return this.withClient((client) => readSwitches(client, this.keys.switches));
  }

  async writeSwitch(name: string, value: string | undefined): Promise<void> {
    return this.withClient((client) => writeSwitch(client, this.keys.switches, name, value));
  }

  async clear(): Promise<void> {
    const { connection, batcher } = this.opened;
    for (const meter of this.onRedis.all) meter.clear?.();
    batcher.sendAll();
    await connection.whenReady();
    const scan = new KeyScan(connection, this.keys);
    while (!scan.isDone) await Promise.all((await scan.next()).map((key) => this.delete(key)));
  }

  async close(): Promise<void> {
    for (const meter of this.onRedis.all) meter.close?.();
    this.link?.batcher.sendAll();
    await this.outbox.close(FAREWELL_MS);
    await this.link?.connection.close();
  }

  private get opened(): NonNullable<RedisStore['link']> {
    if (this.link === undefined) throw new InternalError('the Redis store has not been opened');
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

  private decide(intent: Intent, hits: readonly Hit[]): Promise<Outcome[]> {
    const { connection, batcher } = this.opened;
    const { subject } = hits[0]!;
    if (!connection.mixesSubjects && hits.some((hit) => hit.subject !== subject)) {
      return decideInParts(
        hits,
        (hit) => hit.subject,
        (own) => this.decide(intent, own),
        { refund: (hit, receipt) => this.refundPart(hit, receipt) },
      );
    }
    return new Promise((resolve, reject) => {
      batcher.add(subject, new Decide(intent, hits, this.keys, this.onRedis, this.index, resolve, reject));
    });
  }

  /** Refunds a part of a stage. A lasting count would stay wrong for its whole period, so that is not given up. */
  private async refundPart(hit: Hit, receipt: unknown): Promise<void> {
    if (!meterOf(hit.budget).isLasting) return this.refund(hit, receipt);
    const refund = (): Promise<unknown> => this.addUsage(hit, -hit.cost, receipt);
    try {
      await refund();
    } catch {
      this.outbox.add({ subject: hit.subject, send: refund });
    }
  }

  private send(subject: string, change: Change): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const { batcher } = this.opened;
      batcher.add(subject, new Apply(change, this.onRedis, { resolve, reject }));
      if (change.isUrgent) batcher.sendAll();
    });
  }

  private async delete(key: string): Promise<void> {
    this.opened.batcher.sendAll();
    await this.withClient((client) => client.del(key));
  }

  /** Any command may open a connection, which must not keep the context of a request. */
  private withClient<T>(command: (client: Redis | Cluster) => Promise<T>): Promise<T> {
    return inBackground(async () => {
      const { connection } = this.opened;
      return command(connection.isSwitching ? await connection.whenReady() : connection.ready);
    });
  }
}
