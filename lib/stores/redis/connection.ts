import type { Socket } from 'node:net';
import { performance } from 'node:perf_hooks';
import type { Cluster, Redis } from 'ioredis';
import { nodeErrorOf, primaryOf, refreshSlots, socketOf } from '../../adapters/ioredis/internals.js';
import { inBackground } from '../../core/background.js';
import { InternalError } from '../../core/codes.js';
import { messageOf } from '../../core/log.js';
import { clearInterval, setInterval, sleep } from '../../core/timers.js';
import { RETRY_MS, type Clients } from './clients.js';
import type { Keys } from './keys.js';
import { Opening } from './opening.js';
import type { Reply } from './operations.js';
import { BATCH } from './scripts.generated.js';
import { isRedirect, testArithmetic, testPlacement, UnfitServerError } from './self-test.js';
import { ServerClock } from './server-clock.js';
import type { ServerWatch } from './server-watch.js';
import { Silences } from './silences.js';

const WATCH_MS = 200;
const SWITCH_POLL_MS = 5;
/** A connection is idle after this long without a call. No server's idle timeout is shorter. */
const IDLE_MS = 1000;
/** Opening waits for this long, or for two deadlines, for a server that is slow but not silent. */
const OPENING_MS = 2500;
/** So many subjects are enough to find one on each shard of any Cluster. */
const SHARD_SEARCH = 2000;
/** The cause of a lost connection for as long as no error has been seen. */
const CLOSED = 'the connection was closed';

/** ioredis sends the script's text where it is missing, and follows a Cluster's redirections. */
type Client = (Redis | Cluster) & {
  runBatchBuffer(...keyCountKeysAndArguments: (string | Buffer)[]): Promise<Reply>;
};

/** The telling part of an ioredis error, without the arguments that Redis quotes: they may be the password. */
function causeOf(error: unknown): string {
  const { errors } = error as { errors?: unknown[] };
  return messageOf(errors?.[0] ?? nodeErrorOf(error)).split(', with args beginning with')[0]!;
}

const isAnswer = (error: unknown): boolean =>
  (error as Error).name === 'ReplyError' || error instanceof UnfitServerError;

/** The store's own connection. It is ready once its server has passed the self-test, after each reconnection. */
export class Connection {
  readonly clock = new ServerClock();
  /** Whether one call may name the keys of several subjects. */
  mixesSubjects = false;
  private readonly opening: Opening;
  private readonly silences: Silences;
  private readonly watchdog: NodeJS.Timeout;
  private client!: Client;
  private isProven = false;
  private isClosed = false;
  private testsUnderWay = 0;
  private usedAt = -Infinity;
  private cause = 'the server has not answered';
  /** Whether the cause is something that the server said, rather than a silence or a closed socket. */
  private hasAnswered = false;

  constructor(
    private readonly clients: Clients,
    private readonly keys: Keys,
    private readonly servers: ServerWatch,
  ) {
    const { patienceMs } = clients;
    this.opening = new Opening(WATCH_MS, Math.max(OPENING_MS, patienceMs));
    this.silences = new Silences(Math.ceil(patienceMs / WATCH_MS));
    this.adopt(this.clients.create(() => this.retryDelayMs()));
    this.watchdog = setInterval(() => this.watch(), WATCH_MS).unref();
  }

  /** Settles when the connection is ready, at the first error, or when it has taken too long. */
  get opened(): Promise<void> {
    return this.opening.ended;
  }

  /**
   * Whether a good connection is being replaced, as after an idle timeout or a Sentinel's announcement. For an idle
   * one that begins only when somebody asks, so a server that closes those gets no self-tests from an idle process.
   */
  get isSwitching(): boolean {
    if (this.isReady || this.cause !== CLOSED) return false;
    if (this.client.status === 'end') inBackground(() => this.connect());
    return true;
  }

  /** The client, once any such replacement is over. */
  async whenReady(): Promise<Client> {
    const endAt = performance.now() + this.clients.patienceMs;
    while (this.isSwitching && performance.now() < endAt) await sleep(SWITCH_POLL_MS);
    return this.ready;
  }

  /** The client, if it can send now. */
  get ready(): Client {
    if (!this.isReady) throw this.unusable();
    this.usedAt = performance.now();
    return this.client;
  }

  /** The connections that hold our keys. */
  get primaries(): Redis[] {
    return this.client.isCluster ? (this.client as Cluster).nodes('master') : [this.client as Redis];
  }

  /** The address of the Cluster node that holds a subject's keys. Without a Cluster it is empty. */
  shardOf(subject: string): string {
    if (!this.client.isCluster) return '';
    return primaryOf(this.client as Cluster, this.keys.probe(subject));
  }

  /** Makes the commands that `send` gives leave in one write for each node. */
  writeTogether(send: () => void): void {
    const { sockets } = this;
    for (const socket of sockets) socket.cork();
    try {
      send();
    } finally {
      for (const socket of sockets) socket.uncork();
    }
  }

  /** If the error is a Cluster node's redirection, moves to that Cluster. The call did not run, and can go again. */
  follows(error: unknown): boolean {
    if (!isRedirect(error) || this.isClosed) return false;
    if (!this.client.isCluster) {
      this.client.disconnect();
      this.isProven = this.mixesSubjects = false;
      this.adopt(this.clients.createCluster(() => this.retryDelayMs()));
    }
    return true;
  }

  /** Why a call failed. Of a call that was cut off, ioredis says only that it was not retried. */
  explain(error: unknown): Error {
    if (isAnswer(error)) return new InternalError(causeOf(error));
    return this.isReady
      ? new InternalError(this.clients.sockets.tlsFailure ?? causeOf(error))
      : this.unusable();
  }

  /** A Cluster client learns of a failover only by asking. */
  refreshTopology(): void {
    if (this.client.isCluster && this.client.status === 'ready') refreshSlots(this.client as Cluster);
  }

  /** Settles when the sockets are closed, which a silent server delays by `disconnectTimeout`. */
  async close(): Promise<void> {
    clearInterval(this.watchdog);
    this.setCause('the app has closed');
    this.opening.end();
    this.isClosed = true;
    const { sockets } = this;
    this.client.disconnect();
    await this.clients.sockets.close(sockets);
  }

  private get isReady(): boolean {
    const { client } = this;
    return this.isProven && client.status === 'ready' && socketOf(client as Redis)?.writable !== false;
  }

  private get sockets(): Socket[] {
    return this.primaries.map(socketOf).filter((socket) => socket !== undefined);
  }

  private retryDelayMs(): number | null {
    if (this.cause !== CLOSED) return RETRY_MS;
    if (performance.now() - this.usedAt > IDLE_MS) return null;
    return this.isProven ? 0 : RETRY_MS;
  }

  private unusable(): Error {
    return new InternalError(`Redis is ${this.hasAnswered ? 'unusable' : 'unreachable'}: ${this.cause}`);
  }

  private adopt(client: Redis | Cluster): void {
    const whileOurs =
      <T>(listener: (value: T) => unknown) =>
      (value: T) =>
        client === this.client && listener(value);
    client.defineCommand('runBatch', { lua: BATCH });
    this.client = client as Client;
    // A reset says no more of a server than a close does: the next attempt to connect will tell.
    client.on(
      'error',
      whileOurs((error) => (client.isCluster || !this.isProven) && this.setCause(causeOf(error))),
    );
    client.on(
      'close',
      whileOurs(() => (this.isProven = false)),
    );
    client.on(
      'ready',
      whileOurs(() => this.prove()),
    );
    // A Cluster stays ready while its nodes come and go.
    client.on('+node', (node: Redis) => node.on('ready', () => this.isProven && void this.prove()));
    this.connect();
  }

  /** A failure comes as an event too. */
  private connect(): void {
    this.client.connect().catch(() => undefined);
  }

  /** Notes why the connection is not ready, or would not be. */
  private setCause(cause: string, hasAnswered = false): void {
    if (this.isClosed) return;
    // Of a failed handshake, a Cluster client says only that the connection is closed.
    this.cause = hasAnswered || cause === CLOSED ? cause : (this.clients.sockets.tlsFailure ?? cause);
    this.hasAnswered = hasAnswered;
    if (this.isProven) this.opening.end();
    else this.opening.fail();
  }

  private async prove(): Promise<void> {
    const { client } = this;
    this.testsUnderWay++;
    try {
      await (client.isCluster ? this.testCluster() : this.testServer(client as Redis));
      if (client !== this.client || this.isClosed) return;
      this.isProven = true;
      this.setCause(CLOSED);
    } catch (error) {
      if (client !== this.client || this.follows(error)) return;
      if (error instanceof UnfitServerError) this.isProven = false;
      if (this.isProven) return;
      if (isAnswer(error)) this.setCause(causeOf(error), true);
      else if (this.cause === CLOSED) this.setCause(`${CLOSED} again`);
      else this.opening.fail();
    } finally {
      this.testsUnderWay--;
    }
  }

  private async testServer(client: Redis): Promise<void> {
    const socket = socketOf(client);
    const address = client.options.sentinels ? `${socket?.remoteAddress}:${socket?.remotePort}` : undefined;
    const [, mixesSubjects] = await Promise.all([
      this.testShard('-', address),
      testPlacement(client, this.keys),
    ]);
    this.mixesSubjects = mixesSubjects;
  }

  /** A shard that is down fails only its own calls, and is tested when it is back. */
  private async testCluster(): Promise<void> {
    const subjects = new Map<string, string>();
    const { length } = this.primaries;
    for (let n = 0; n < SHARD_SEARCH && subjects.size < Math.max(1, length); n++)
      subjects.set(this.shardOf(`${n}`), `${n}`);
    const results = await Promise.allSettled(
      Array.from(subjects.values(), (subject) => this.testShard(subject)),
    );
    const errors = results.flatMap((result) =>
      result.status === 'rejected' ? [result.reason as Error] : [],
    );
    const unfit = errors.find((error) => error instanceof UnfitServerError);
    if (unfit || errors.length === results.length) throw unfit ?? errors[0]!;
  }

  private async testShard(subject: string, address?: string): Promise<void> {
    const key = this.keys.probe(subject);
    const sentAt = performance.now();
    const tested = testArithmetic(this.client, key).then((serverMs) => this.clock.read(serverMs, sentAt));
    // A call whose time is over has the server learn the script. One that fails to says so again at the first call.
    const loaded = this.client.runBatchBuffer('1', key, '[0]').catch(() => undefined);
    await Promise.all([tested, loaded, this.servers.meet(this.client, subject, key, address)]);
  }

  private watch(): void {
    this.opening.tick();
    const { status } = this.client;
    // ioredis 5 gives up for good if Sentinel announces a failover while it is looking for the primary.
    if (status === 'end' && this.cause !== CLOSED) return this.connect();
    if (status === 'ready' && !this.isProven && this.testsUnderWay === 0) void this.prove();
    if (this.silences.tick(this.primaries)) this.refreshTopology();
  }
}
