/** A step of the wall clock back from `fromMs`. Without it, that clock would now show `wouldBeMs`. */
export interface StepBack {
  readonly fromMs: number;
  readonly wouldBeMs: number;
}

/** Two clocks that are this close agree. It is less than a shared store keeps a count after its period. */
const AGREEMENT_MS = 30_000;

/** The process's clock. It keeps running across a suspend and never goes backwards. A test can stop and advance it. */
export class Clock {
  /** The time that a test has set, in Unix milliseconds. While it is set, stores must use it as the current time. */
  heldMs: number | undefined;

  /** Node finds the global through a getter, which takes a quarter as long as reading the time. */
  private readonly monotonic = performance;
  private originMs = Date.now() - performance.now();
  /** The latest time that the wall clock has shown, and the monotonic time at which it did. */
  private highestMs = Date.now();
  private highestAt = performance.now();
  private sharedMs: (() => number) | undefined;

  /** Unix milliseconds, with a fraction. It runs on when the wall clock steps back, and is then ahead of it. */
  now(): number {
    return this.heldMs ?? this.runningMs();
  }

  /** As `now`, whatever a test holds. */
  runningMs(): number {
    // In this order, a pause between the two readings does not look like a step forward.
    const wallMs = Date.now();
    const at = this.monotonic.now();
    // The monotonic clock stands still while the machine is suspended.
    if (wallMs - at > this.originMs) this.originMs = wallMs - at;
    if (wallMs >= this.highestMs) {
      this.highestMs = wallMs;
      this.highestAt = at;
    }
    return this.originMs + at;
  }

  /** The step back that the wall clock has yet to make up for, unless a shared store's clock shows that it was right. */
  get stepBack(): StepBack | undefined {
    if (this.heldMs !== undefined) return undefined;
    const { highestMs } = this;
    const wallMs = Date.now();
    if (wallMs >= highestMs) return undefined;
    if (this.sharedMs !== undefined && Math.abs(this.sharedMs() - wallMs) < AGREEMENT_MS) return undefined;
    return { fromMs: highestMs, wouldBeMs: highestMs + this.monotonic.now() - this.highestAt };
  }

  /** Names the clock of the store that this process shares with others. */
  compareWith(sharedMs: () => number): void {
    this.sharedMs = sharedMs;
  }

  /** Stops the clock, if it still runs, and moves it forward. */
  advance(ms: number): void {
    this.heldMs = Math.ceil(this.now()) + ms;
  }
}

/** The time that calendars go by, in Unix milliseconds. It follows every step of the machine's clock. */
export const wallMsOf = ({ heldMs }: Clock): number => heldMs ?? Date.now();
