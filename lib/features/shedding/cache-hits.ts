import type { Latencies } from './latencies.js';

/** A request that is this many times quicker than the others has not been in their way, nor they in its. */
const QUICKER = 50;
/** So many hits in a row may just be the route's new latency, as after a cold start. */
const IN_A_ROW = 8;
/** The share of hits is that of about this many requests, and starts out as if some had been misses. */
const REQUESTS = 256;
const FIRST_MISSES = 16;
/** They are many from this share, until it has halved. */
const MANY = 0.06;
/** A limit has to serve this many times as many requests as there are hits. Its lead or lag counts up to so many. */
const MARGIN = 1.3;
const MOST_LEAD = 16;

/** When a backlog has just cleared, every request is much quicker than the recent ones, but overtakes none. */
export const isAtOnce = (
  latencyMs: number,
  hasOvertaken: boolean,
  { unloadedMs, recentMs }: Latencies,
): boolean => QUICKER * latencyMs < Math.max(unloadedMs, hasOvertaken ? recentMs : 0);

/**
 * Weighs a limit against the requests that a route answers at once, as from a cache. Without a limit, an overloaded route
 * serves all of its hits and none of its misses. Nothing tells them apart before they start, so with a limit it serves
 * as many misses as it can finish, and only the hits that come with those.
 */
export class CacheHits {
  areMany = false;
  private hits = 0;
  private starts = 0;
  private inARow = 0;
  /** How many more requests a limit would lately have served. */
  private lead = 0;

  get areUsual(): boolean {
    return this.inARow >= IN_A_ROW;
  }

  get outweighLimit(): boolean {
    return this.lead < 0 && this.areMany;
  }

  arrive(): void {
    this.lead = Math.max(-MOST_LEAD, this.lead - MARGIN * this.share);
  }

  start(): void {
    this.hits -= this.hits / REQUESTS;
    this.starts += 1 - this.starts / REQUESTS;
    this.areMany = this.share >= (this.areMany ? MANY / 2 : MANY);
  }

  addHit(): void {
    this.hits++;
    this.inARow++;
  }

  addMiss(): void {
    this.inARow = 0;
    this.lead = Math.min(MOST_LEAD, this.lead + 1 / (1 - this.share));
  }

  private get share(): number {
    return this.hits / (Math.max(this.hits, this.starts) + FIRST_MISSES);
  }
}
