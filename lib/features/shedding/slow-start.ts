import type { Flight } from './flight.js';
import { isWellAbove, type Latencies } from './latencies.js';

/** So many requests may always be in flight. */
const LEAST_IN_FLIGHT = 32;
/** Above that, this many times as many as the route has been seen to finish in its latency, or in the shortest round. */
const GROWTH = 5;
const SHORTEST_ROUND_MS = 100;
/** Most requests finish within this many usual latencies. */
const ROUND = 1.3;
/** A burst is held back for the first share of `maxWaitMs`, or for a round if that is within the second. */
const SHARE_OF_WAIT = 0.2;
const LONGEST_SHARE = 0.8;

/**
 * Holds back the rest of a burst until its first requests show whether the route keeps up. Once a request has started
 * it cannot be recalled, and a few hundred of them can occupy a small pool for minutes.
 */
export class SlowStart {
  private heldSince = 0;
  /** How many were in flight when requests began to be held back. */
  private first = 0;
  private finishedAt = 0;

  constructor(
    private readonly latencies: Latencies,
    private readonly maxWaitMs: number,
  ) {}

  hasRoom(inFlight: number, now: number): boolean {
    return this.isWithin(inFlight) || this.isOver(now);
  }

  start({ inFlight, startedAt, waitedMs }: Flight): void {
    if (!this.isWithin(inFlight - 1)) return;
    if (waitedMs === 0) this.first = inFlight;
    const { recentMs, unloadedMs } = this.latencies;
    this.heldSince = isWellAbove(recentMs, unloadedMs) ? startedAt : startedAt - waitedMs;
  }

  finish(now: number): void {
    this.finishedAt = now;
  }

  /** The most requests that the route has been seen to finish in one round. */
  private get seen(): number {
    const { bestThroughput, usualMs } = this.latencies;
    return bestThroughput * Math.max(usualMs, SHORTEST_ROUND_MS);
  }

  private isWithin(inFlight: number): boolean {
    return inFlight < LEAST_IN_FLIGHT || !this.latencies.isKnown || inFlight < GROWTH * this.seen;
  }

  /** The rest may start if the route has kept up, and also if it shows nothing either way. */
  private isOver(now: number): boolean {
    const { usualMs } = this.latencies;
    const shareMs = SHARE_OF_WAIT * this.maxWaitMs;
    if (ROUND * usualMs > LONGEST_SHARE * this.maxWaitMs) return now - this.heldSince >= shareMs;
    const heldFrom = this.seen >= this.first / 2 ? this.heldSince : Math.max(this.heldSince, this.finishedAt);
    return now - heldFrom >= Math.max(ROUND * usualMs, shareMs - usualMs);
  }
}
