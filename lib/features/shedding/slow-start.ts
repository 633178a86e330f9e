import type { Latencies } from './latencies.js';

/** So many requests may always be in flight. */
const LEAST_IN_FLIGHT = 32;
/** Above that, this many times as many as the route has been seen to finish in its latency, or in the shortest round. */
const GROWTH = 5;
const SHORTEST_ROUND_MS = 100;
/** A burst is held back for at most this share of `maxWaitMs`. */
const SHARE_OF_WAIT = 0.2;

/**
 * Holds back the rest of a burst until its first requests show whether the route keeps up. Once a request has started
 * it cannot be recalled, and a few hundred of them can occupy a small pool for minutes.
 */
export class SlowStart {
  private hadRoomAt = 0;

  constructor(
    private readonly latencies: Latencies,
    private readonly maxWaitMs: number,
  ) {}

  hasRoom(inFlight: number, now: number): boolean {
    const { isKnown, bestThroughput, usualMs } = this.latencies;
    const most = GROWTH * bestThroughput * Math.max(usualMs, SHORTEST_ROUND_MS);
    if (isKnown && inFlight >= Math.max(LEAST_IN_FLIGHT, most))
      return now - this.hadRoomAt >= SHARE_OF_WAIT * this.maxWaitMs;
    this.hadRoomAt = now;
    return true;
  }
}
