import type { Cluster, ClusterOptions, Redis, RedisOptions } from 'ioredis';
import {
  InternalsWatch,
  onEachSocket,
  requireFitClient,
  seedHostsOf,
} from '../../adapters/ioredis/internals.js';
import { ioredis } from '../../adapters/ioredis/load-ioredis.cjs';
import { Sockets } from './sockets.js';
import { isClient, type RedisSource } from './source.js';
import { withClusterTls } from './tls.js';

export const RETRY_MS = 200;
/** A connection that owes an answer and stays silent for this long, or for two deadlines, is given up. */
const MAX_SILENCE_MS = 1000;
const SLOT_MOVING_RETRY_MS = 5;

/** What keeps a command from waiting, or from being sent a second time after its reply was lost. */
const NODE_OPTIONS = {
  maxRetriesPerRequest: 0,
  autoResendUnfulfilledCommands: false,
  enableAutoPipelining: false,
  stringNumbers: false,
  readOnly: false,
  commandTimeout: undefined,
  socketTimeout: undefined,
  // No command keeps an idle connection open, and a NAT may drop one in silence.
  keepAlive: 30_000,
  disconnectTimeout: RETRY_MS,
  maxLoadingRetryTime: RETRY_MS,
  // The address may by now belong to the primary that took over.
  reconnectOnError: (error: Error) => error.message.includes('READONLY'),
} satisfies RedisOptions;

/** Some proxies hang up on HELLO, CLIENT or INFO, and the self-test tells more than those would. */
const NO_GREETING = { protocol: 2, disableClientInfo: true, enableReadyCheck: false } as RedisOptions;

/** Asked whenever a client has lost its connection. With null, the client waits to be told to connect. */
type RetryDelay = () => number | null;

const clusterOptions = (
  node: RedisOptions | undefined,
  patienceMs: number,
  retryDelayMs: RetryDelay,
): ClusterOptions => ({
  lazyConnect: true,
  enableAutoPipelining: false,
  // Commands wait here only while a node is first being connected; `Connection` sends none during an outage.
  enableOfflineQueue: true,
  scaleReads: 'master',
  retryDelayOnFailover: 0,
  retryDelayOnClusterDown: 0,
  // A slot that is being moved turns scripts away until it has arrived, so they keep asking.
  retryDelayOnTryAgain: SLOT_MOVING_RETRY_MS,
  maxRedirections: Math.ceil(patienceMs / SLOT_MOVING_RETRY_MS),
  // Asking for the slots takes a new connection, and so three round trips.
  slotsRefreshTimeout: 0.8 * patienceMs,
  // The slots are asked for when a call fails or is redirected, so an idle client sends nothing.
  slotsRefreshInterval: undefined,
  clusterRetryStrategy: retryDelayMs,
  redisOptions: { ...node, ...NODE_OPTIONS, connectTimeout: patienceMs, lazyConnect: true },
});

/**
 * Makes the store's own ioredis clients, unconnected. From the app's it takes the addresses, credentials and key prefix, and
 * leaves that client alone: its defaults would hold commands through an outage and send some of them twice.
 */
export class Clients {
  readonly patienceMs: number;
  readonly sockets = new Sockets();
  private readonly watch: InternalsWatch;
  private readonly model: Redis | Cluster;
  /** The app's options as they are now, and as they were when the store was opened. */
  private readonly appOptions: () => RedisOptions;
  private readonly firstOptions: RedisOptions;

  constructor(source: RedisSource, timeoutMs: number, logError: (message: string) => void) {
    const { Redis } = ioredis();
    this.patienceMs = Math.max(MAX_SILENCE_MS, 2 * timeoutMs);
    this.watch = new InternalsWatch(logError);
    if (typeof source === 'string') {
      this.model = new Redis(source, { ...NO_GREETING, lazyConnect: true });
      this.appOptions = () => ({});
    } else if (isClient(source)) {
      const model = (this.model = source as Redis | Cluster);
      this.appOptions = () =>
        model.isCluster ? { ...(model as Cluster).options.redisOptions } : (model as Redis).options;
    } else {
      // Behind Sentinel, the ready check is what makes sure of a server's role.
      this.model = new Redis({ ...(source.sentinels ? {} : NO_GREETING), ...source, lazyConnect: true });
      this.appOptions = () => source;
    }
    this.firstOptions = { ...this.appOptions() };
    requireFitClient(
      this.duplicate(() => RETRY_MS),
      NODE_OPTIONS,
    );
  }

  /** A client of the kind that the app described. */
  create(retryDelayMs: RetryDelay): Redis | Cluster {
    const client = this.duplicate(retryDelayMs);
    return client.isCluster ? this.prepareCluster(client as Cluster) : this.prepareNode(client as Redis);
  }

  /** A client for the Cluster of which the app's one server has turned out to be a node. */
  createCluster(retryDelayMs: RetryDelay): Cluster {
    const { host, port, ...node } = (this.model as Redis).options;
    const { Cluster } = ioredis();
    const cluster = new Cluster([{ host, port }], {
      ...clusterOptions(withClusterTls(node, [host!]), this.patienceMs, retryDelayMs),
      // A certificate is for the host's name, not for its address.
      dnsLookup: (hostname, found) => found(null, hostname),
    });
    return this.prepareCluster(cluster);
  }

  private duplicate(retryDelayMs: RetryDelay): Redis | Cluster {
    const { model, patienceMs } = this;
    if (model.isCluster) {
      const node = withClusterTls(this.appOptions(), seedHostsOf(model as Cluster));
      return (model as Cluster).duplicate([], clusterOptions(node, patienceMs, retryDelayMs));
    }
    // Given to the constructor, these options would yield to those in a URL's query.
    return (model as Redis).duplicate({
      ...NODE_OPTIONS,
      connectTimeout: patienceMs,
      lazyConnect: true,
      enableOfflineQueue: false,
      retryStrategy: retryDelayMs,
      role: 'master',
      failoverDetector: true,
      sentinelRetryStrategy: () => RETRY_MS,
      sentinelCommandTimeout: patienceMs / 2,
    });
  }

  private prepareCluster(cluster: Cluster): Cluster {
    this.watch.watchCluster(cluster);
    return cluster.on('+node', (node: Redis) => this.prepareNode(node));
  }

  private prepareNode(node: Redis): Redis {
    this.watch.watchNode(node);
    // An app rotates a password by assigning to its own options.
    this.watch.followCredentials(node, (name, own) => {
      const present = this.appOptions()[name];
      return present === this.firstOptions[name] ? own : present;
    });
    return onEachSocket(node, (socket) => this.sockets.add(socket));
  }
}
