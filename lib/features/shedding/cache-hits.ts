import type { Latencies } from './latencies.js';

/** A request that is this many times quicker than the others has not been in their way, nor they in its. */
const QUICKER = 50;
/** The share of hits is that of about this many requests. */
const REQUESTS = 64;
const MANY = 0.15;

/** When a backlog has just cleared, every request is much quicker than the recent ones, but overtakes none. */
export const isAtOnce = (
  latencyMs: number,
  hasOvertaken: boolean,
  { unloadedMs, recentMs }: Latencies,
): boolean => QUICKER * latencyMs < Math.max(unloadedMs, hasOvertaken ? recentMs : 0);

/**
 * Tells whether many of a route's requests are answered at once, as from a cache. Those are served under any backlog.
 * Nothing shows which they are before they start, so a limit would lose more of them than it saves of the others.
 */
export class CacheHits {
  private share = 0;

  get areMany(): boolean {
    return this.share >= MANY;
  }

  add(isHit: boolean): void {
    this.share += (Number(isHit) - this.share) / REQUESTS;
  }
}
