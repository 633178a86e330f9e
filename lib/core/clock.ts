/** The time in this process. It never steps back, and a test can hold and move it. */
export class Clock {
  /** The time that a test has set, in Unix milliseconds. While it is set, stores use it for their own. */
  heldMs: number | undefined;

  /** Node finds the global through a getter, which takes a quarter as long as reading the time. */
  private readonly monotonic = performance;
  private readonly originMs = Date.now() - performance.now();

  /** Unix milliseconds, with a fraction. */
  now(): number {
    return this.heldMs ?? this.originMs + this.monotonic.now();
  }

  /** Stops the clock, if it still runs, and moves it forward. */
  advance(ms: number): void {
    this.heldMs = Math.ceil(this.now()) + ms;
  }
}
