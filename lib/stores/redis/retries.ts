import { RETRY_FOR_MS } from '../../meters/on-redis/meter.js';
import { pause } from '../pause.js';

const PAUSE_MS = 100;

/** The calls that are made again until they succeed. */
export class Retries {
  private readonly underWay = new Set<Promise<void>>();
  private isClosed = false;

  /** It never fails. */
  async run(call: () => Promise<unknown>): Promise<void> {
    const attempts = this.attempt(call);
    this.underWay.add(attempts);
    await attempts;
    this.underWay.delete(attempts);
  }

  /** Settles when each call has had one more attempt. */
  async close(): Promise<void> {
    this.isClosed = true;
    await Promise.all(this.underWay);
  }

  private async attempt(call: () => Promise<unknown>): Promise<void> {
    const endAt = performance.now() + RETRY_FOR_MS;
    while (performance.now() < endAt) {
      const isLast = this.isClosed;
      try {
        await call();
        return;
      } catch {
        if (isLast) return;
      }
      await pause(PAUSE_MS);
    }
  }
}
