/** The time in this process. It never steps back, and a test can hold and move it. */
export class Clock {
  /** The time that a test has set, in Unix milliseconds. While it is set, stores use it for their own. */
  heldMs: number | undefined;

  private readonly originMs = Date.now() - performance.now();

  /** Unix milliseconds, with a fraction. */
  now(): number {
    return this.heldMs ?? this.originMs + performance.now();
  }

  /** Stops the clock, if it still runs, and moves it forward. */
  advance(ms: number): void {
    this.heldMs = Math.ceil(this.now()) + ms;
  }
}
