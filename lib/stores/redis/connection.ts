import { Command, type Cluster, type Redis } from 'ioredis';
import { messageOf } from '../../limiter/events.js';
import { Clients, RETRY_MS } from './clients.js';
import type { Keys } from './keys.js';
import { Opening } from './opening.js';
import { ScriptClient } from './script-client.js';
import { isRedirect, testArithmetic, testPlacement, UnfitServerError } from './self-test.js';
import { ServerClock } from './server-clock.js';
import { Silences } from './silences.js';
import type { RedisSource } from './source.js';

const WATCH_MS = 200;
/** A connection that owes an answer and stays silent for this long, or for two deadlines, is given up. */
const PATIENCE_MS = 1000;
/** Opening waits for this long, or for two deadlines, for a server that is slow but not silent. */
const OPENING_MS = 2500;
/** So many subjects are enough to find one on each shard of any Cluster. */
const SHARD_SEARCH = 2000;
/** The cause of a lost connection for as long as no error has been seen. */
const CLOSED = 'the connection was closed';

/** The telling part of an ioredis error, without the arguments that Redis quotes: they may be the password. */
function causeOf(error: unknown): string {
  const { lastNodeError, errors } = error as { lastNodeError?: unknown; errors?: unknown[] };
  return messageOf(lastNodeError ?? errors?.[0] ?? error).split(', with args beginning with')[0]!;
}

const isAnswer = (error: unknown): boolean =>
  (error as Error).name === 'ReplyError' || error instanceof UnfitServerError;

/** The store's own connection. It is ready once its server has passed the self-test, after each reconnection. */
export class Connection {
  readonly clock = new ServerClock();
  /** Whether one call may name the keys of several subjects. */
  mixesSubjects = false;
  private readonly clients: Clients;
  private readonly opening: Opening;
  private readonly silences: Silences;
  private readonly watchdog: NodeJS.Timeout;
  private client!: Redis | Cluster;
  private script!: ScriptClient;
  private isProven = false;
  private isClosed = false;
  private testsUnderWay = 0;
  private cause = 'the server has not answered';
  /** Whether the cause is something that the server said, rather than a silence or a closed socket. */
  private hasAnswered = false;
  private primaryAddress: string | undefined;

  constructor(
    source: RedisSource,
    private readonly keys: Keys,
    timeoutMs: number,
    private readonly onNewPrimary: (address: string) => void,
  ) {
    const patienceMs = Math.max(PATIENCE_MS, 2 * timeoutMs);
    this.clients = new Clients(source, patienceMs);
    this.opening = new Opening(WATCH_MS, Math.max(OPENING_MS, patienceMs));
    this.silences = new Silences(Math.ceil(patienceMs / WATCH_MS));
    // A server that only closed an idle connection is there at once.
    this.adopt(this.clients.create(() => (this.isProven ? 0 : RETRY_MS)));
    this.watchdog = setInterval(() => this.watch(), WATCH_MS).unref();
  }

  /** Settles when the connection is ready, at the first error, or when it has taken too long. */
  get opened(): Promise<void> {
    return this.opening.ended;
  }

  /** Whether a good connection is being replaced, as after an idle timeout or a Sentinel's announcement. */
  get isSwitching(): boolean {
    return !this.isReady && this.cause === CLOSED;
  }

  /** The client, if it can send now. */
  get ready(): Redis | Cluster {
    if (!this.isReady) throw this.unusable();
    return this.client;
  }

  /** The same, for calls of the script. */
  get readyScript(): ScriptClient {
    if (!this.isReady) throw this.unusable();
    return this.script;
  }

  /** The connections that hold our keys. */
  get primaries(): Redis[] {
    return this.client.isCluster ? (this.client as Cluster).nodes('master') : [this.client as Redis];
  }

  /** The address of the Cluster node that holds a subject's keys. Without a Cluster it is empty. */
  shardOf(subject: string): string {
    if (!this.client.isCluster) return '';
    const { slots, options } = this.client as Cluster;
    const slot = new Command('get', [(options.keyPrefix ?? '') + this.keys.probe(subject)]).getSlot();
    return slots[slot]?.[0] ?? '';
  }

  /** Makes the commands that `send` gives leave in one write for each node. */
  writeTogether(send: () => void): void {
    const sockets = this.primaries.map(({ stream }) => stream);
    for (const socket of sockets) socket?.cork();
    try {
      send();
    } finally {
      for (const socket of sockets) socket?.uncork();
    }
  }

  /** If the error is a Cluster node's redirection, moves to that Cluster. The call did not run, and can go again. */
  follows(error: unknown): boolean {
    if (!isRedirect(error) || this.isClosed) return false;
    if (!this.client.isCluster) {
      this.client.disconnect();
      this.isProven = this.mixesSubjects = false;
      this.adopt(this.clients.createCluster());
    }
    return true;
  }

  /** Why a call failed. Of a call that was cut off, ioredis says only that it was not retried. */
  explain(error: unknown): Error {
    return this.isReady || isAnswer(error) ? new Error(causeOf(error)) : this.unusable();
  }

  /** A Cluster client learns of a failover only by asking. */
  refreshTopology(): void {
    if (this.client.isCluster && this.client.status === 'ready') (this.client as Cluster).refreshSlotsCache();
  }

  /** Settles when the sockets are closed, which a silent server delays by `disconnectTimeout`. */
  async close(): Promise<void> {
    clearInterval(this.watchdog);
    this.setCause('the app has closed');
    this.opening.end();
    this.isClosed = true;
    const sockets = this.primaries
      .map(({ stream }) => stream)
      .filter((stream) => stream?.destroyed === false);
    this.client.disconnect();
    await Promise.all(sockets.map((socket) => new Promise((resolve) => socket.once('close', resolve))));
  }

  private get isReady(): boolean {
    return (
      this.isProven && this.client.status === 'ready' && (this.client as Redis).stream?.writable !== false
    );
  }

  private unusable(): Error {
    return new Error(`Redis is ${this.hasAnswered ? 'unusable' : 'unreachable'}: ${this.cause}`);
  }

  private adopt(client: Redis | Cluster): void {
    const whileOurs =
      <T>(listener: (value: T) => unknown) =>
      (value: T) =>
        client === this.client && listener(value);
    this.client = client;
    this.script = new ScriptClient(client);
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
  }

  /** Notes why the connection is not ready, or would not be. */
  private setCause(cause: string, hasAnswered = false): void {
    if (this.isClosed) return;
    this.cause = cause;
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
    const [, mixesSubjects] = await Promise.all([this.testShard('-'), testPlacement(client, this.keys)]);
    this.mixesSubjects = mixesSubjects;
    if (!client.options.sentinels) return;
    const address = `${client.stream.remoteAddress}:${client.stream.remotePort}`;
    if ((this.primaryAddress ??= address) !== address) this.onNewPrimary((this.primaryAddress = address));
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

  private async testShard(subject: string): Promise<void> {
    const key = this.keys.probe(subject);
    const sentAt = performance.now();
    const tested = testArithmetic(this.client, key).then((serverMs) => this.clock.read(serverMs, sentAt));
    // A server that fails to load the script says so again at the first call.
    await Promise.all([tested, this.script.load(key).catch(() => undefined)]);
  }

  private watch(): void {
    this.opening.tick();
    const { status } = this.client;
    // ioredis 5 gives up for good if Sentinel announces a failover while it is looking for the primary.
    if (status === 'end') return void this.client.connect().catch(() => undefined);
    if (status === 'ready' && !this.isProven && this.testsUnderWay === 0) void this.prove();
    if (this.silences.tick(this.primaries)) this.refreshTopology();
  }
}
