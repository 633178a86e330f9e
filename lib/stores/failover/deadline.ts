import { performance } from 'node:perf_hooks';
import { inBackground } from '../../core/background.js';
import { InternalError } from '../../core/codes.js';
import { messageOf } from '../../core/log.js';
import { attempt } from '../../core/maybe-promise.js';
import { clearInterval, setInterval } from '../../core/timers.js';
import type { Channel } from '../../limiter/events.js';
import { storeUnavailable, type MaybePromise } from '../../limiter/store.js';

const TICKS_PER_DEADLINE = 10;

/** What fails each call that began in one tick. A call clears its place when it settles, so nothing of it lives on. */
type Generation = (((error: unknown) => void) | undefined)[];

/**
 * Puts one deadline on all calls, with one timer. It counts its own ticks rather than the time, and the event
 * loop reads its sockets between any two: a stall of this process costs one tick, however long it is.
 * The calls wait in short-lived arrays, since one long-lived Map of them doubles the cost of a decision.
 */
export class Deadline {
  /** The ticks since the oldest that still has a call, in order. */
  private generations: Generation[] = [];
  private current: Generation = [];
  private timer: NodeJS.Timeout | undefined;
  private isClosed = false;
  private readonly tickMs: number;
  private readonly ticks: number;

  constructor(
    private readonly timeoutMs: number,
    private readonly latenciesMs?: Channel<number>,
  ) {
    this.tickMs = Math.min(100, Math.ceil(timeoutMs / TICKS_PER_DEADLINE));
    this.ticks = Math.ceil(timeoutMs / this.tickMs);
  }

  /** Settles with what `answered` or `failed` returns, by the deadline. `late` gets an answer that comes after it. */
  call<T, R>(
    ask: () => MaybePromise<T>,
    answered: (answer: T) => R,
    failed: (error: unknown) => R,
    late?: (answer: T) => unknown,
  ): Promise<R> {
    if (this.isClosed) return attempt(() => failed(new InternalError('the store is closed')));
    const { latenciesMs } = this;
    const startedAt = latenciesMs?.active ? performance.now() : 0;
    const calls = this.current;
    const place = calls.length;
    return new Promise<R>((resolve, reject) => {
      const fail = (error: unknown): void => {
        if (calls[place] === undefined) return;
        calls[place] = undefined;
        try {
          resolve(failed(error));
        } catch (refusal) {
          // eslint-disable-next-line @typescript-eslint/prefer-promise-reject-errors -- passed on as it was thrown
          reject(refusal);
        }
      };
      const succeed = (answer: T): void => {
        try {
          if (calls[place] === undefined) {
            late?.(answer);
            return;
          }
          resolve(answered(answer));
        } catch (malformed) {
          return fail(malformed);
        }
        calls[place] = undefined;
        if (startedAt > 0) latenciesMs!.send(performance.now() - startedAt);
      };
      calls.push(fail);
      this.timer ??= inBackground(() => setInterval(() => this.tick(), this.tickMs));
      try {
        Promise.resolve(ask()).then(succeed, fail);
      } catch (error) {
        queueMicrotask(() => fail(error));
      }
    });
  }

  /** A call with nothing to fall back on. */
  require<T>(ask: () => MaybePromise<T>): Promise<T> {
    const fail = (error: unknown): never => {
      throw storeUnavailable(messageOf(error));
    };
    return this.call(ask, (answer) => answer, fail);
  }

  /** Ends every wait at once. Later calls fail without being made. */
  close(): void {
    this.isClosed = true;
    const waiting = [...this.generations.flat(), ...this.current];
    this.current = [];
    this.stop();
    this.expire(waiting);
  }

  private tick(): void {
    this.generations.push(this.current);
    this.current = [];
    const { generations } = this;
    const due = generations.length > this.ticks ? generations.shift()! : [];
    while (generations[0]?.every((expire) => expire === undefined)) generations.shift();
    if (generations.length === 0) this.stop();
    this.expire(due);
  }

  private expire(calls: Generation): void {
    for (const fail of calls) fail?.(new InternalError(`no answer within ${this.timeoutMs} ms`));
  }

  private stop(): void {
    clearInterval(this.timer);
    this.timer = undefined;
    this.generations = [];
  }
}
