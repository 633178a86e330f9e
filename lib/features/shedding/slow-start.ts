import type { Flight } from './flight.js';
import { isWellAbove, type Latencies } from './latencies.js';

/** So many requests may always be in flight. */
const LEAST_IN_FLIGHT = 32;
/** Above that, this many times as many as the route has been seen to finish in its latency, or in the shortest round. */
const GROWTH = 5;
const SHORTEST_ROUND_MS = 100;
/** A burst is held back for this share of `maxWaitMs`, and longer only while its requests finish late. */
const SHARE_OF_WAIT = 0.2;

/**
 * Holds back the rest of a burst until its first requests show whether the route keeps up. Once a request has started
 * it cannot be recalled, and a few hundred of them can occupy a small pool for minutes.
 */
export class SlowStart {
  private heldSince = 0;

  constructor(
    private readonly latencies: Latencies,
    private readonly maxWaitMs: number,
  ) {}

  hasRoom(inFlight: number, now: number): boolean {
    return this.isWithin(inFlight) || now - this.heldSince >= SHARE_OF_WAIT * this.maxWaitMs;
  }

  start({ inFlight, startedAt, waitedMs }: Flight): void {
    if (!this.isWithin(inFlight - 1)) return;
    const { recentMs, unloadedMs } = this.latencies;
    this.heldSince = isWellAbove(recentMs, unloadedMs) ? startedAt : startedAt - waitedMs;
  }

  private isWithin(inFlight: number): boolean {
    if (inFlight < LEAST_IN_FLIGHT) return true;
    const { isKnown, bestThroughput, usualMs } = this.latencies;
    return !isKnown || inFlight < GROWTH * bestThroughput * Math.max(usualMs, SHORTEST_ROUND_MS);
  }
}
