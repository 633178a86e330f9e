import { setMaxListeners } from 'node:events';
import type { Work } from '../limiter/events.js';
import type { Acquisition } from './acquisition.js';
import type { Turn } from './turn.js';

/** What a waiter tells its line. */
interface Host {
  ended(): void;
  overdue(): void;
}

/** One call of `acquire`, until it has its turn or has failed. It then has no timer and no listener. */
export class Waiter {
  readonly turn: Promise<Turn>;
  readonly work: Work;
  hasEnded = false;
  private resolve!: (turn: Turn) => void;
  private reject!: (error: unknown) => void;
  private readonly timer: NodeJS.Timeout | undefined;
  private readonly abort = (): void => this.fail(this.acquisition.signal!.reason);

  /** `place` is its number among all of the app's waiters, in the order of their coming. `costs` go by its hits. */
  constructor(
    readonly acquisition: Acquisition,
    readonly place: number,
    readonly costs: readonly number[],
    private readonly host: Host,
  ) {
    const { signal, maxWaitMs, subjectId } = acquisition;
    this.work = workOf(subjectId);
    this.turn = new Promise((resolve, reject) => {
      this.resolve = resolve;
      this.reject = reject;
    });
    if (maxWaitMs > 0 && maxWaitMs < Infinity) this.timer = setTimeout(() => host.overdue(), maxWaitMs);
    if (signal === undefined) return;
    // One signal may well serve all of a worker's jobs, which Node would report as a leak. It throws for a polyfill's.
    if (signal instanceof EventTarget) setMaxListeners(Infinity, signal);
    signal.addEventListener('abort', this.abort);
  }

  /** A turn that comes too late is refunded. */
  serve(turn: Turn): void {
    if (this.hasEnded) return turn.reservation.cancel();
    this.end();
    this.resolve(turn);
  }

  fail(error: unknown): void {
    if (this.hasEnded) return;
    this.end();
    this.reject(error);
  }

  private end(): void {
    this.hasEnded = true;
    clearTimeout(this.timer);
    this.acquisition.signal?.removeEventListener('abort', this.abort);
    this.host.ended();
  }
}

/** A reservation keeps this, so it must not lead back to the waiter and its signal. */
const workOf = (id: string | undefined): Work => ({ idOf: () => id });
