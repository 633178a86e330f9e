import { inBackground } from '../../core/background.js';

const INTERVAL_MS = 1000;
/** The buckets that one step looks at: under a millisecond of work. */
const STEP = 500;
/** When nothing is idle, a whole round takes this many intervals. */
const INTERVALS_PER_ROUND = 20;

interface Sweepable {
  readonly size: number;
  /** Looks at up to `count` buckets, and returns how many it freed. */
  sweep(count: number): number;
}

/** Frees idle buckets in small steps on one timer, and goes faster for as long as it finds many. */
export class Sweeper {
  private timer: NodeJS.Timeout | undefined;
  private isClosed = false;

  constructor(private readonly target: Sweepable) {}

  /** Makes sure that a sweep is coming. The timer stops by itself when nothing is left. */
  wake(): void {
    if (this.timer === undefined && !this.isClosed) inBackground(() => this.schedule(INTERVAL_MS));
  }

  stop(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
  }

  /** Stops for good. */
  close(): void {
    this.isClosed = true;
    this.stop();
  }

  private schedule(delayMs: number, due?: number): void {
    this.timer = setTimeout(() => this.step(due ?? this.target.size / INTERVALS_PER_ROUND), delayMs).unref();
  }

  private step(due: number): void {
    const freed = this.target.sweep(STEP);
    if (this.target.size === 0) this.stop();
    else if (due > STEP || freed > STEP / 4) this.schedule(0, due - STEP);
    else this.schedule(INTERVAL_MS);
  }
}
