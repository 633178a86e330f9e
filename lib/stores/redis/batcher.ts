import { inBackground } from '../../core/background.js';
import type { Clock } from '../../core/clock.js';
import { NOBODY } from '../../limiter/store.js';
import type { CallNotes } from './call-notes.js';
import { OPCODES } from './codes.js';
import type { Connection } from './connection.js';
import { encode, type Operation } from './operations.js';
import { lacksScript, numbersOf } from './script-client.js';

/** Large enough to spread the cost of a call, small enough that Redis works while we fill the next. */
const MAX_OPERATIONS = 32;
const SWITCH_POLL_MS = 5;

/** Gathers the operations of one turn of the event loop into as few script calls as the slots allow. */
export class Batcher {
  private readonly filling = new Map<string, Operation[]>();
  private isFlushDue = false;
  private callsUnderWay = 0;
  /** Whether the last flush had one operation alone, so that waiting for company is likely to be in vain. */
  private isQuiet = false;
  /** The operations added since the last flush. */
  private gathered = 0;

  constructor(
    private readonly connection: Connection,
    private readonly clock: Clock,
    private readonly notes: CallNotes,
    private readonly timeoutMs: number,
    private readonly onLongerWindow: (key: string) => void,
  ) {}

  /** Adds an operation on `subject`'s keys to this turn's batch. A quiet process sends it at once. */
  add(subject: string, operation: Operation): void {
    if (this.isQuiet && this.callsUnderWay === 0 && !this.isFlushDue)
      return void inBackground(() => this.send([operation]));
    const group = this.connection.mixesSubjects ? '' : subject;
    let batch = this.filling.get(group);
    if (batch === undefined) this.filling.set(group, (batch = []));
    this.gathered++;
    if (batch.push(operation) === MAX_OPERATIONS) {
      this.filling.delete(group);
      void inBackground(() => this.send(batch));
    } else if (!this.isFlushDue) {
      this.isFlushDue = true;
      setImmediate(this.sendAll);
    }
  }

  /** Sends what has been gathered, so that a command sent next runs after it. */
  readonly sendAll = (): void => {
    this.isFlushDue = false;
    if (this.filling.size === 0) return;
    const batches = [...this.filling.values()];
    this.filling.clear();
    this.isQuiet = this.gathered === 1 && this.callsUnderWay === 0;
    this.gathered = 0;
    inBackground(() => {
      if (batches.length === 1) void this.send(batches[0]!);
      else this.connection.writeTogether(() => batches.forEach((batch) => void this.send(batch)));
    });
  };

  private async send(batch: Operation[]): Promise<void> {
    const { connection, notes } = this;
    const claimant = batch.find((operation) => operation.claimsQuota);
    const note = claimant && notes.open(connection.mixesSubjects ? NOBODY : claimant.hits[0]!.subject);
    let mayHaveRun = false;
    this.callsUnderWay++;
    try {
      // The arguments of the call: the number of keys, the keys, and the list of numbers.
      const args = [''];
      let numbers = encode(batch, args);
      if (note !== undefined) {
        args.push(note.key);
        numbers += `,${OPCODES.note},${note.callNumber}`;
      }
      const last = args.length;
      args[0] = String(last - 1);

      // A batch that came too late by the server's clock did not run. While there is time by ours,
      // it is the reading of that clock that was wrong, and the batch can safely go again.
      let sentAt = performance.now();
      for (const deadline = sentAt + this.timeoutMs; sentAt < deadline; sentAt = performance.now()) {
        if (connection.isSwitching) {
          await new Promise((resolve) => setTimeout(resolve, SWITCH_POLL_MS));
          continue;
        }
        args[last] = `[${connection.clock.at(deadline)},${this.clock.heldMs ?? 0},${numbers}]`;
        let reply: number[];
        try {
          const script = connection.readyScript;
          const isFirst = !mayHaveRun;
          mayHaveRun = true;
          reply = numbersOf(await (isFirst ? script.callOnce(args) : script.call(args)));
        } catch (error) {
          if (connection.follows(error) || lacksScript(error)) continue;
          throw error;
        }
        connection.clock.read(Math.floor(reply[0]! / 1000), sentAt);
        if (reply[1] !== 1) continue;
        if (note !== undefined) notes.release(note);
        return this.deliver(batch, reply);
      }
      throw new Error(`no answer within ${this.timeoutMs} ms`);
    } catch (error) {
      // A call can fail with no I/O, and a caller that then tries again must not starve the event loop.
      this.isQuiet = false;
      connection.refreshTopology();
      const failure = connection.explain(error);
      if (note !== undefined && mayHaveRun) void notes.revoke(note, batch);
      else if (note !== undefined) notes.release(note);
      for (const operation of batch) operation.reject(failure);
    } finally {
      this.callsUnderWay--;
    }
  }

  private deliver(batch: readonly Operation[], reply: readonly number[]): void {
    let end = 2;
    for (let place = 0; place < batch.length; place++)
      end = batch[place]!.receive(reply, end, reply[0]! + place);
    if (end < reply.length) this.onLongerWindow(String(reply[end]));
  }
}
