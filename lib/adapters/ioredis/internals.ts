// All that the Redis store uses of ioredis beyond its documented API, and the checks that each part still holds.
import type { Socket } from 'node:net';
import type { Cluster, ClusterNode, Redis, RedisOptions } from 'ioredis';
import { coded, type Coded } from '../../core/codes.js';
import { RateLimitConfigError } from '../../core/validation.js';
import { withVersion } from '../versions.js';
import { ioredis } from './load-ioredis.cjs';

const CREDENTIALS = ['username', 'password', 'sentinelUsername', 'sentinelPassword'] as const;
export type Credential = (typeof CREDENTIALS)[number];

/** With another value, a request whose reply is lost would count twice, or no reply could be read. */
const VITAL_OPTIONS = ['maxRetriesPerRequest', 'autoResendUnfulfilledCommands', 'stringNumbers'] as const;

/** The example in the specification of Redis Cluster. */
const KNOWN_SLOT = { key: '123456789', slot: 0x31c3 };

const describeChange = (change: string, loss: string): Coded =>
  coded(
    'RL_INCOMPATIBLE_DEPENDENCY',
    `${withVersion('ioredis')} ${change}, so ${loss}. Update nestjs-scoped-rate-limit, or use an earlier ` +
      'ioredis.',
  );

/** Throws at startup unless a client, which need not be connected, can count rightly. It was made with `wanted`. */
export function requireFitClient(client: Redis | Cluster, wanted: RedisOptions): void {
  const unfit = (change: string): Error =>
    new RateLimitConfigError(describeChange(change, 'the rate limits could not be kept in Redis'));
  const options = client.isCluster ? (client as Cluster).options?.redisOptions : (client as Redis).options;
  const ignored = VITAL_OPTIONS.find((name) => options?.[name] !== wanted[name]);
  if (ignored !== undefined) throw unfit(`does not give a duplicated client the option '${ignored}'`);
  client.defineCommand?.('trial', { lua: '' });
  if (!('trialBuffer' in client)) throw unfit("makes no method in 'defineCommand'");
}

/** Undefined before the first connection. */
export function socketOf({ stream }: Redis): Socket | undefined {
  return typeof stream?.bytesRead === 'number' ? stream : undefined;
}

/** Tells of each socket of a node that is not yet connecting, and of the copies that a Cluster makes of that node. */
export function onEachSocket(node: Redis, listener: (socket: Socket) => void): Redis {
  let stream: Socket | undefined;
  const set = (next: Socket): void => {
    stream = next;
    if (typeof next?.bytesRead === 'number') listener(next);
  };
  Reflect.defineProperty(node, 'stream', { get: () => stream, set, enumerable: true, configurable: true });
  const duplicate = node.duplicate.bind(node) as (options?: RedisOptions) => Redis;
  return Object.assign(node, {
    duplicate: (options?: RedisOptions) => onEachSocket(duplicate(options), listener),
  });
}

export const awaitsReply = (node: Redis): boolean => node.commandQueue?.length > 0;

const slotOf = (key: string): number | undefined => new (ioredis().Command)('get', [key]).getSlot?.();

/** The address of the primary that holds `key`, or nothing while that is not known. */
export function primaryOf({ slots, options }: Cluster, key: string): string {
  const address = slots?.[slotOf((options.keyPrefix ?? '') + key) ?? -1]?.[0];
  return typeof address === 'string' ? address : '';
}

/** The hosts by which the app has described a Cluster. */
export function seedHostsOf(cluster: Cluster): string[] {
  const seeds = (cluster as unknown as { startupNodes?: ClusterNode[] }).startupNodes ?? [];
  return seeds.flatMap((seed) => {
    if (typeof seed !== 'string') return (seed as { host?: string }).host ?? [];
    const url = seed.includes('://') ? seed : `redis://${seed}`;
    return URL.canParse(url) ? new URL(url).hostname : [];
  });
}

export function refreshSlots(cluster: Cluster): void {
  cluster.refreshSlotsCache?.();
}

/** The error of a node that lies behind a Cluster's, or else the error itself. */
export const nodeErrorOf = (error: unknown): unknown =>
  (error as { lastNodeError?: unknown }).lastNodeError ?? error;

/** Checks each client when it is first ready. The counts stay right without these parts, so a loss is only logged. */
export class InternalsWatch {
  private readonly reported = new Set<string>();

  constructor(private readonly logError: (message: string) => void) {}

  watchNode(node: Redis): void {
    const loss = 'the rate-limit store cannot replace a connection that has gone silent';
    node.once('ready', () => {
      if (socketOf(node) === undefined) this.report("has no socket in 'stream'", loss);
      if (typeof node.commandQueue?.length !== 'number') this.report("has no 'commandQueue'", loss);
    });
  }

  watchCluster(cluster: Cluster): void {
    const loss = 'the rate-limit store treats the failure of one shard as a failure of all';
    cluster.once('ready', () => {
      if (slotOf(KNOWN_SLOT.key) !== KNOWN_SLOT.slot) this.report("gives no slot in 'Command#getSlot'", loss);
      if (!Array.isArray(cluster.slots) || !cluster.slots.some((nodes) => typeof nodes?.[0] === 'string'))
        this.report("has no addresses in 'slots'", loss);
      if (typeof cluster.refreshSlotsCache !== 'function')
        this.report("has no 'refreshSlotsCache'", 'the rate-limit store may be slow to find a new primary');
    });
  }

  /** Has a node that is not yet connecting ask `current` for its credentials whenever it connects. */
  followCredentials(node: Redis, current: (name: Credential, own: unknown) => unknown): void {
    let wasAsked = false;
    for (const name of CREDENTIALS) {
      const own = node.options[name];
      const get = (): unknown => {
        wasAsked = true;
        return current(name, own);
      };
      Reflect.defineProperty(node.options, name, { get, enumerable: true, configurable: true });
    }
    node.once('ready', () => {
      if (wasAsked) return;
      this.report(
        "does not read its credentials from 'options' when it connects",
        'the rate-limit store will not follow a rotated password',
      );
    });
  }

  private report(change: string, loss: string): void {
    if (this.reported.has(change)) return;
    this.reported.add(change);
    this.logError(describeChange(change, loss));
  }
}
