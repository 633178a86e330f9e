import { performance } from 'node:perf_hooks';

/** The wait at startup for a connection's first result. Like `Silences`, it counts ticks and not the time. */
export class Opening {
  readonly ended: Promise<void>;
  end!: () => void;
  private readonly startedAt = performance.now();
  private ticks = 0;

  constructor(
    private readonly tickMs: number,
    private readonly maxMs: number,
  ) {
    this.ended = new Promise((resolve) => (this.end = resolve));
  }

  tick(): void {
    if (++this.ticks * this.tickMs >= this.maxMs) this.end();
  }

  /** After a stall of this process, ioredis's timeouts fire before its sockets are read, so a failure proves nothing. */
  fail(): void {
    const hasStalled = performance.now() - this.startedAt > (this.ticks + 2) * this.tickMs;
    if (!hasStalled) this.end();
  }
}
