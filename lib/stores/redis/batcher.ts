import { performance } from 'node:perf_hooks';
import { inBackground } from '../../core/background.js';
import type { Clock } from '../../core/clock.js';
import { InternalError } from '../../core/codes.js';
import { nextTick, setImmediate, sleep } from '../../core/timers.js';
import { NOBODY } from '../../limiter/store.js';
import type { Access, Frame } from '../../meters/on-redis/meter.js';
import type { RedisMeters } from '../../meters/on-redis/meters.js';
import type { Connection } from './connection.js';
import { Apply, encode, type Operation, type Reply } from './operations.js';

/** Large enough to spread the cost of a call, small enough that Redis works while we fill the next. */
const MAX_OPERATIONS = 32;
const SWITCH_POLL_MS = 5;

const bytesOf = ({ bytes }: Frame): Buffer => bytes;

/** Gathers the operations of one turn of the event loop into as few script calls as the slots allow. */
export class Batcher {
  /** By the subject in whose slot each call will run. */
  private filling = new Map<string, Operation[]>();
  private isFlushDue = false;
  private callsUnderWay = 0;
  /** Whether the last call was answered, and had one operation with no other beside it. */
  private isAlone = false;

  constructor(
    private readonly connection: Connection,
    private readonly clock: Clock,
    private readonly meters: RedisMeters,
    private readonly timeoutMs: number,
    private readonly onLongerWindow: (key: string) => void,
  ) {}

  /** Adds an operation on `subject`'s keys to this turn's batch. */
  add(subject: string, operation: Operation): void {
    const group = this.connection.mixesSubjects ? NOBODY : subject;
    const batch = this.filling.get(group) ?? [];
    if (batch.length === 0) this.filling.set(group, batch);
    batch.push(operation);
    if (batch.length === MAX_OPERATIONS) {
      this.filling.delete(group);
      void inBackground(() => this.send(group, batch));
    } else if (!this.isFlushDue) {
      this.isFlushDue = true;
      // A lone caller would wait for the end of the turn in vain.
      if (this.isAlone) nextTick(this.flush);
      else setImmediate(this.flush);
      this.isAlone = false;
    }
  }

  /** Sends what has been gathered, so that a command sent next runs after it. */
  sendAll(): void {
    if (this.filling.size === 0) return;
    const batches = this.filling;
    this.filling = new Map();
    const send = (): void => batches.forEach((batch, group) => void this.send(group, batch));
    inBackground(batches.size === 1 ? send : () => this.connection.writeTogether(send));
  }

  private readonly flush = (): void => {
    this.isFlushDue = false;
    this.sendAll();
  };

  private async send(group: string, operations: readonly Operation[]): Promise<void> {
    const { connection } = this;
    this.callsUnderWay++;
    try {
      // A batch that came too late by the server's clock did not run. While there is time by ours,
      // it is the reading of that clock that was wrong, and the batch can safely go again.
      let sentAt = performance.now();
      for (const deadline = sentAt + this.timeoutMs; sentAt < deadline; sentAt = performance.now()) {
        if (connection.isSwitching) {
          await sleep(SWITCH_POLL_MS);
          continue;
        }
        const client = connection.ready;
        // A frame depends on the server that it meets, so each attempt has its own.
        const frames = this.framesOf(group, operations);
        const batch = frames.reduce(this.enclose, operations);
        const keys: string[] = [];
        const json = `[${connection.clock.at(deadline)},${this.clock.heldMs ?? 0}${encode(batch, keys)}]`;
        let reply: Reply;
        try {
          reply = await client.runBatchBuffer(String(keys.length), ...keys, json, ...frames.map(bytesOf));
        } catch (error) {
          const isRedirected = connection.follows(error);
          for (const frame of frames) frame[isRedirected ? 'release' : 'revoke']();
          if (isRedirected) continue;
          throw error;
        }
        for (const frame of frames) frame.release();
        const [stamp, hasRun] = reply as [number, number];
        connection.clock.read(Math.floor(stamp / 1000), sentAt);
        if (hasRun !== 1) continue;
        this.isAlone = operations.length === 1 && this.callsUnderWay === 1;
        return this.deliver(batch, reply, stamp);
      }
      throw new InternalError(`no answer within ${this.timeoutMs} ms`);
    } catch (error) {
      connection.refreshTopology();
      const failure = connection.explain(error);
      for (const operation of operations) operation.reject(failure);
    } finally {
      this.callsUnderWay--;
    }
  }

  private framesOf(group: string, operations: readonly Operation[]): Frame[] {
    const frames: Frame[] = [];
    for (const meter of this.meters.all) {
      if (meter.frame === undefined) continue;
      const accesses: Access[] = [];
      for (const operation of operations) operation.addAccesses(meter, accesses);
      if (accesses.length > 0) frames.push(meter.frame(accesses, group));
    }
    return frames;
  }

  private readonly enclose = (batch: readonly Operation[], { first, last }: Frame): readonly Operation[] => [
    new Apply(first, this.meters),
    ...batch,
    new Apply(last, this.meters),
  ];

  private deliver(batch: readonly Operation[], reply: Reply, stamp: number): void {
    let end = 2;
    for (let place = 0; place < batch.length; place++) end = batch[place]!.receive(reply, end, stamp + place);
    if (end < reply.length) this.onLongerWindow(String(reply[end]));
  }
}
