import { BacklogDetector } from './backlog-detector.js';
import { CacheHits, isAtOnce } from './cache-hits.js';
import type { Flight } from './flight.js';
import { RouteLimit } from './route-limit.js';
import type { SharedLimit } from './shared-limit.js';
import { SharingDetector } from './sharing-detector.js';
import { SlowStart } from './slow-start.js';

/** A latency of 0, as on a coarse clock, would have no logarithm. */
const SHORTEST_MS = 0.001;
/** The time that a start takes is the mean over about this many. */
const RECENT_STARTS = 8;
/** A longer start takes much more than a refusal would. */
const BLOCKING_MS = 1;
/** A limit aims at a mean wait inside the app. Requests that finish in waves make some wait this many times as long. */
const TIMES_SLACK = 3;

/** One route's requests in flight. It has no limit until it has a backlog, and none once that is gone. */
export class RouteLoad {
  limit: RouteLimit | undefined = undefined;
  private inFlight = 0;
  private startMs = 0;
  private readonly detector: BacklogDetector;
  private readonly slowStart: SlowStart;
  private readonly sharing = new SharingDetector();
  private readonly hits = new CacheHits();

  constructor(
    private readonly shared: SharedLimit,
    maxWaitMs: number,
  ) {
    this.detector = new BacklogDetector(maxWaitMs);
    this.slowStart = new SlowStart(this.detector.latencies, maxWaitMs);
  }

  get unloadedMs(): number {
    return (this.limit ?? this.detector.latencies).unloadedMs;
  }

  /** A latency that few requests exceed at present. */
  get longLatencyMs(): number {
    const { recentMs, recentDeviationMs } = this.detector.latencies;
    return 1.25 * recentMs + 2 * recentDeviationMs;
  }

  /** How long a request may expect to wait inside the app. */
  get delayMs(): number {
    const { recentMs, recentDeviationMs } = this.detector.latencies;
    const allowedMs = this.limit === undefined ? 0 : this.limit.slackMs - this.shared.graceMs;
    return Math.max(recentMs + recentDeviationMs - this.unloadedMs, TIMES_SLACK * allowedMs);
  }

  /**
   * The most requests per millisecond that it could finish. What it has been seen to finish tells that only once it has
   * had a backlog. Until then, only the event loop is known to be in the way.
   */
  get highestThroughput(): number {
    const seen = this.detector.latencies.bestThroughput || Infinity;
    return this.limit === undefined ? Math.max(seen, 1 / this.startMs) : seen;
  }

  /** Whether holding it back would gain other routes nothing: it has no backlog, and hardly uses the event loop. */
  get isHarmless(): boolean {
    return this.limit === undefined && this.startMs <= BLOCKING_MS;
  }

  hasRoom(now: number): boolean {
    this.update(now);
    return this.limit?.hasRoom(now) ?? (this.slowStart.hasRoom(this.inFlight, now) || this.hits.areMany);
  }

  noteQueued(): void {
    this.hits.arrive();
  }

  /** Starting a request from the queue has kept the event loop busy for this long. */
  noteStart(tookMs: number): void {
    this.startMs += (tookMs - this.startMs) / RECENT_STARTS;
  }

  start(flight: Flight, now: number): void {
    flight.startedAt = now;
    flight.inFlight = ++this.inFlight;
    flight.isAbandoned = flight.isProbe = flight.isLight = false;
    if (flight.waitedMs === 0) this.hits.arrive();
    this.hits.start();
    this.detector.start(flight, now);
    this.slowStart.start(flight);
    this.update(now);
    if (this.limit === undefined) this.shared.noteBypass(this.unloadedMs);
    else this.limit.start(flight);
    this.update(now);
  }

  abandon(flight: Flight, now: number): void {
    flight.isAbandoned = true;
    this.lose();
    this.detector.abandon(flight.waitedMs + now - flight.startedAt, this.inFlight);
    this.limitIfBacklogged(flight, now);
  }

  /** One of its requests has been shed, has come too late, or has lost its client. */
  lose(): void {
    if (this.limit !== undefined) this.shared.noteLoss();
  }

  /** Whether a request that finishes now has had no part in the route's load. */
  isAnsweredAtOnce(flight: Flight, now: number): boolean {
    const hasOvertaken = this.detector.hasOvertaken(flight, this.inFlight);
    return isAtOnce(now - flight.startedAt, hasOvertaken, this.detector.latencies);
  }

  /** Call it before `leave`, for a request that has done its work. */
  finish(flight: Flight, now: number): void {
    const { detector, hits, sharing, shared } = this;
    const latencyMs = Math.max(now - flight.startedAt, SHORTEST_MS);
    if (this.isAnsweredAtOnce(flight, now)) {
      hits.addHit();
      if (hits.areUsual) detector.learn(flight, latencyMs);
      return;
    }
    hits.addMiss();
    this.update(now);
    const { limit } = this;
    if (limit !== undefined) {
      limit.finish(flight, latencyMs, detector.startedSince(flight));
      shared.noteDelay(latencyMs - limit.unloadedMs);
    }
    const isDelayedByOthers = sharing.add(latencyMs, detector.latencies, limit ? 0 : shared.delayMs);
    detector.finish(flight, latencyMs, this.inFlight);
    if (!isDelayedByOthers) detector.learn(flight, latencyMs);
    this.slowStart.finish(now);
    this.limitIfBacklogged(flight, now);
  }

  leave(flight: Flight, now: number): void {
    this.inFlight--;
    this.limit?.leave(flight);
    this.update(now);
  }

  private update(now: number): void {
    if (this.limit === undefined) return;
    if (this.hits.outweighLimit) this.shared.remove(this.limit);
    this.shared.update(now);
    if (!this.shared.parts.has(this.limit)) this.limit = undefined;
  }

  /** A backlog among the requests that a limit has let in shows that it is too high, and it starts afresh. */
  private limitIfBacklogged({ startedAt }: Flight, now: number): void {
    const { detector, hits, limit, shared, inFlight } = this;
    if (limit !== undefined && startedAt < limit.since) detector.reset();
    const isSharing = limit === undefined && this.sharing.isSharing && !hits.areMany;
    if (!detector.hasBacklog && !isSharing) return;
    detector.reset();
    // Hits would wait in the queue while the backlog clears.
    if (hits.outweighLimit || (hits.areMany && limit === undefined && !detector.clearsInTime(inFlight)))
      return;
    const { throughput } = detector.latencies;
    const unloadedMs = Math.min(detector.latencies.unloadedMs, limit?.unloadedMs ?? Infinity);
    const patienceMs = Math.min(detector.patienceMs, limit?.backlog.patienceMs ?? Infinity);

    shared.update(now);
    if (shared.parts.size === 0) shared.begin(detector.newestMs - unloadedMs, detector.graceMs);
    if (patienceMs < Infinity) shared.graceMs = 0;
    if (limit !== undefined) shared.remove(limit);
    this.limit = new RouteLimit({ inFlight, unloadedMs, throughput, patienceMs }, shared, now);
    shared.parts.add(this.limit);
    shared.update(now);
  }
}
