import { performance } from 'node:perf_hooks';
import { chunksOf } from '../../core/chunks.js';
import type { Clock } from '../../core/clock.js';
import { messageOf } from '../../core/log.js';
import { configError, RateLimitConfigError } from '../../core/validation.js';
import type { OverridesAndBans, StoredBan, StoredOverride } from '../../limiter/store.js';
import type { Clients } from './clients.js';
import type { Connection } from './connection.js';
import type { KeyIndex } from './key-index.js';
import type { Keys } from './keys.js';
import { listedValueOf, type ListedValue } from './listed-values.js';
import { KeyScan } from './scan.js';

/** With an index, each listing still scans this far, and so comes upon what a process has failed to add. */
const STEPS_BESIDE_INDEX = 10;
const KEYS_PER_READ = 250;

const isDenial = (error: unknown): boolean => messageOf(error).startsWith('NOPERM');

const cannotList = (cause: unknown, fix: string): RateLimitConfigError =>
  configError(
    'RL_STORE_UNSUPPORTED',
    `state() cannot list the overrides and bans in Redis (${messageOf(cause)}). ${fix}`,
  );

/** Finds the overrides and the bans. The first listing on a server scans all keys, and builds the index. */
export class Listing {
  private scan: KeyScan | undefined;
  private canScan = false;
  private last: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly keys: Keys,
    private readonly clock: Clock,
    private readonly index: KeyIndex,
    private readonly clients: Clients,
  ) {}

  /** Listings take turns, so that several at once do not all scan. */
  list(connection: Connection): Promise<OverridesAndBans> {
    const listed = this.last.then(() => this.find(connection)).then((found) => this.describe(found));
    this.last = listed.catch(() => (this.scan = undefined));
    return listed.catch((error: unknown) => {
      if (isDenial(error)) throw cannotList(error, "Add +scan +@sortedset to the ACL of the limiter's user.");
      throw error instanceof RateLimitConfigError ? error : connection.explain(error);
    });
  }

  private async find(connection: Connection): Promise<Map<string, ListedValue>> {
    const { index } = this;
    const client = await connection.whenReady();
    const { unsent } = index;
    const indexed = await index.read(client);
    if (!client.isCluster && !this.canScan) await this.tryScan();
    const isBuilt = await index.begin(client);
    const scanned = await this.scanKeys(connection, isBuilt ? STEPS_BESIDE_INDEX : Infinity);
    const found = await this.read(connection, [...new Set([...indexed, ...unsent, ...scanned])]);

    const gone = [...indexed].filter((key) => !found.has(key));
    await index.remove(client, gone);
    // Another process may have set one of those again, just before it was removed.
    const back = await this.read(connection, gone);
    const missing = [...found].filter(([key]) => !indexed.has(key));
    await index.write([...missing, ...back].map(([key, { untilMs }]) => [key, untilMs]));
    if (!isBuilt) await index.finish(client);
    return found;
  }

  /** Some proxies hang up on SCAN, which must not happen to the connection that requests use. */
  private async tryScan(): Promise<void> {
    const client = this.clients.create(() => null).on('error', () => undefined);
    try {
      await client.connect();
      await client.scan(0, 'COUNT', 1).catch((error: unknown) => {
        throw isDenial(error) ? error : cannotList(error, 'It needs a server or a proxy that supports SCAN.');
      });
      this.canScan = true;
    } finally {
      client.disconnect();
    }
  }

  /** Goes on from where the last listing stopped, unless it is to scan everything. */
  private async scanKeys(connection: Connection, steps: number): Promise<string[]> {
    if (steps === Infinity || this.scan?.isDone !== false)
      this.scan = new KeyScan(connection, this.keys, 'ob');
    const { scan } = this;
    const found: string[][] = [];
    while (!scan.isDone && found.length < steps) found.push(await scan.next());
    return found.flat();
  }

  /** Those of the keys that hold an override or a ban which is in force. */
  private async read(connection: Connection, keys: readonly string[]): Promise<Map<string, ListedValue>> {
    const nowMs = this.clock.heldMs ?? connection.clock.at(performance.now());
    const found = new Map<string, ListedValue>();
    for (const chunk of chunksOf(keys, KEYS_PER_READ)) {
      const client = connection.ready;
      const groups = chunksOf(chunk, connection.mixesSubjects ? KEYS_PER_READ : 1);
      const values = (await Promise.all(groups.map((group) => client.mgetBuffer(group)))).flat();
      chunk.forEach((key, at) => {
        const value = values[at] && listedValueOf(this.keys.parse(key).kind, values[at]);
        if (value && value.untilMs > nowMs) found.set(key, value);
      });
    }
    return found;
  }

  private describe(found: ReadonlyMap<string, ListedValue>): OverridesAndBans {
    const overrides: StoredOverride[] = [];
    const bans: StoredBan[] = [];
    for (const [key, { terms, untilMs }] of found) {
      const { budgetId, subject, partition } = this.keys.parse(key);
      if (terms === undefined) bans.push({ budgetId, subject, partition, untilMs });
      else overrides.push({ budgetId, subject, ...terms, untilMs: untilMs < Infinity ? untilMs : undefined });
    }
    return { overrides, bans };
  }
}
