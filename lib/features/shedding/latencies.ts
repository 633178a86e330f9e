import type { Flight } from './flight.js';

/** The usual and the recent latency are those of about so many requests. */
const USUAL_REQUESTS = 64;
const RECENT_REQUESTS = 4;
/** The first requests to finish are the quick ones. */
const FIRST_REQUESTS = 16;
/** The lowest of the usual latencies rises by this share in the time that it takes to learn one. */
const FORGETTING = 0.02;

export const isWellAbove = (latencyMs: number, otherMs: number): boolean => latencyMs > 1.3 * otherMs + 10;

/** What one route's latency is now, and what it usually is. Each deviation is the mean absolute one. */
export class Latencies {
  usualMs = 0;
  recentMs = 0;
  bestThroughput = 0;
  recentDeviationMs = 0;
  private usualDeviationMs = 0;
  private lowestMs = Infinity;
  private meanLog = 0;
  private usualSamples = 0;
  private recentInFlight = 0;
  private samples = 0;

  get isKnown(): boolean {
    return this.samples > 0;
  }

  /** A guess at the latency with no backlog. It errs low, which a limit can correct. */
  get unloadedMs(): number {
    return Math.min(this.usualMs, this.lowestMs);
  }

  /** About the standard deviation of the usual latencies. */
  get spreadMs(): number {
    return 1.5 * this.usualDeviationMs;
  }

  /** The geometric mean of the usual latencies, which a few long waits do not move. */
  get typicalMs(): number {
    return Math.exp(this.meanLog);
  }

  /** The requests that finish per millisecond, by Little's law. */
  get throughput(): number {
    return this.recentInFlight / this.recentMs;
  }

  add({ inFlight }: Flight, latencyMs: number): void {
    const count = Math.min(++this.samples, RECENT_REQUESTS);
    const deviationMs = Math.abs(latencyMs - this.recentMs);
    this.recentDeviationMs += (deviationMs - this.recentDeviationMs) / (2 * RECENT_REQUESTS);
    this.recentMs += (latencyMs - this.recentMs) / count;
    this.recentInFlight += (inFlight - this.recentInFlight) / count;
    this.bestThroughput = Math.max(this.bestThroughput, this.throughput);
  }

  /** Takes a latency as usual. With many in flight that goes slower, so that it always takes several latencies. */
  learn({ inFlight }: Flight, latencyMs: number): void {
    const count = Math.min(++this.usualSamples, Math.max(USUAL_REQUESTS, 4 * inFlight));
    this.usualDeviationMs += (Math.abs(latencyMs - this.usualMs) - this.usualDeviationMs) / count;
    this.usualMs += (latencyMs - this.usualMs) / count;
    this.meanLog += (Math.log(latencyMs) - this.meanLog) / count;
    if (this.usualSamples > FIRST_REQUESTS + 4 * inFlight)
      this.lowestMs = Math.min(this.usualMs, this.lowestMs * (1 + FORGETTING / count));
  }
}
