import { Redis, type Cluster, type ClusterOptions, type RedisOptions } from 'ioredis';
import { messageOf } from '../../core/events.js';
import { SCRIPT } from './script.lua.js';

/** An ioredis 5 or 6 `Redis` or `Cluster`. Only the shape is named, so that the app's own version fits. */
export interface RedisClient {
  readonly isCluster: boolean;
  duplicate(...args: never[]): unknown;
}

type Client = (Redis | Cluster) & { rateLimit(args: readonly string[]): Promise<number[]> };

const RETRY_MS = 200;
/** A connection that owes an answer and stays silent for two of these is given up. */
const WATCH_MS = 500;

/** What keeps a command from waiting, or from being sent a second time after its reply was lost. */
const NODE_OPTIONS = {
  maxRetriesPerRequest: 0,
  autoResendUnfulfilledCommands: false,
  enableAutoPipelining: false,
  stringNumbers: false,
  commandTimeout: undefined,
  socketTimeout: undefined,
  disconnectTimeout: RETRY_MS,
  maxLoadingRetryTime: RETRY_MS,
  // The address may by now belong to the primary that took over.
  reconnectOnError: (error: Error) => error.message.includes('READONLY'),
} satisfies RedisOptions;

function createClient(source: string | RedisClient, patienceMs: number): Redis | Cluster {
  const node = { ...NODE_OPTIONS, connectTimeout: patienceMs };
  if (typeof source !== 'string' && source.isCluster) {
    const cluster = source as Cluster;
    return cluster.duplicate([], {
      lazyConnect: false,
      enableAutoPipelining: false,
      // Commands wait here only while a node is first being connected; `Connection` sends none during an outage.
      enableOfflineQueue: true,
      scaleReads: 'master',
      retryDelayOnFailover: 0,
      retryDelayOnClusterDown: 0,
      retryDelayOnTryAgain: 5,
      slotsRefreshTimeout: patienceMs / 2,
      clusterRetryStrategy: () => RETRY_MS,
      redisOptions: { ...cluster.options.redisOptions, ...node },
    } satisfies ClusterOptions);
  }
  const options = {
    ...node,
    lazyConnect: false,
    enableOfflineQueue: false,
    retryStrategy: () => RETRY_MS,
    failoverDetector: true,
    sentinelRetryStrategy: () => RETRY_MS,
    sentinelCommandTimeout: patienceMs / 2,
  } satisfies RedisOptions;
  return typeof source === 'string' ? new Redis(source, options) : (source as Redis).duplicate(options);
}

/**
 * The store's own connection. From the app's client it takes the addresses, credentials and key prefix, and
 * leaves that client alone: its defaults would hold commands through an outage and send some of them twice.
 */
export class Connection {
  private readonly client: Client;
  private readonly patienceMs: number;
  private readonly watchdog: NodeJS.Timeout;
  /** For each socket that owes an answer: how much it had read, and for how long that has not changed. */
  private readonly silences = new WeakMap<object, { bytesRead: number; forMs: number }>();
  private lastError = 'not connected';

  constructor(source: string | RedisClient, timeoutMs: number) {
    this.patienceMs = Math.max(2 * WATCH_MS, 2 * timeoutMs);
    this.client = createClient(source, this.patienceMs) as Client;
    this.client.defineCommand('rateLimit', { lua: SCRIPT });
    this.client.on('error', (error) => (this.lastError = messageOf(error)));
    this.client.on('ready', () => (this.lastError = 'the connection was closed'));
    this.watchdog = setInterval(() => this.dropSilentSockets(), WATCH_MS).unref();
  }

  get isCluster(): boolean {
    return this.client.isCluster;
  }

  /** The client, if it can send now. */
  get ready(): Client {
    if (this.client.status !== 'ready') throw new Error(`Redis is unreachable: ${this.lastError}`);
    return this.client;
  }

  /** The connections that hold our keys. */
  get primaries(): Redis[] {
    return this.isCluster ? (this.client as Cluster).nodes('master') : [this.client as Redis];
  }

  /** Settles when every primary is connected, at the first error, or when patience runs out. */
  opened(): Promise<void> {
    return new Promise((resolve) => {
      const timer = setTimeout(resolve, this.patienceMs);
      const settle = (): void => resolve(clearTimeout(timer));
      this.client.once('error', settle).once('end', settle);
      this.client.once('ready', () => {
        void Promise.allSettled(this.primaries.map((node) => node.ping())).then(settle);
      });
    });
  }

  /** A Cluster client learns of a failover only by asking. */
  refreshTopology(): void {
    if (this.isCluster && this.client.status === 'ready') (this.client as Cluster).refreshSlotsCache();
  }

  close(): void {
    clearInterval(this.watchdog);
    this.client.disconnect();
  }

  /**
   * A frozen server or a dead route leaves a socket open and silent for ever. Time is counted in ticks,
   * between which the event loop reads its sockets, so that a stall of our own drops no connection.
   */
  private dropSilentSockets(): void {
    for (const { stream, commandQueue } of this.primaries) {
      if (stream === undefined) continue;
      const silence = this.silences.get(stream);
      if (commandQueue.length === 0) this.silences.delete(stream);
      else if (silence?.bytesRead !== stream.bytesRead) {
        this.silences.set(stream, { bytesRead: stream.bytesRead, forMs: 0 });
      } else {
        this.refreshTopology();
        if ((silence.forMs += WATCH_MS) >= this.patienceMs) stream.destroy(new Error('no answer'));
      }
    }
  }
}
