import type { Flight } from './flight.js';
import { isWellAbove, Latencies } from './latencies.js';

/** It takes this many signs of a backlog. A request that shows none cancels several, and a very late one is several. */
const SIGNS = 8;
const CANCELS = 4;
const MOST_SIGNS_AT_ONCE = 3;
/** One step of this factor is a jump. A smaller one is told from a climb by whether the latency goes on rising. */
const JUMP = 2;
const STILL_RISING = 1.02;
/** A rise of this much is a climb, however high the latency was. */
const CLIMB_MS = 600;
/** The rate of starts is that of about this time, and a surge is this many times the usual one. */
const RATE_MS = 3000;
const SURGE = 1.5;
/** A backlog that clears in this time is left alone. */
const HARMLESS_MS = 200;
/** Without a surge, the dependency may just be getting slower, so this share of `maxWaitMs` is added. */
const SHARE_OF_WAIT = 0.55;
/** A route that would not keep this much of one connection busy is not what fills a pool. */
const LEAST_WORK = 0.25;

/**
 * Tells when one route's requests pile up inside the app, where they can be neither reordered nor dropped. A latency
 * that is merely high is no sign of it: holding requests back from a slow dependency only makes them later.
 *
 * The signs are clients that give up, and a lowest latency that keeps climbing. In a queue even the quickest requests
 * get later, so only those are looked at that no later request has overtaken.
 */
export class BacklogDetector {
  readonly latencies = new Latencies();
  /** How long the last client to give up had waited, if that is among the signs. */
  patienceMs = Infinity;
  /** The extra delay that is tolerated without a surge. */
  graceMs = 0;
  /** The latency of the newest request that has finished. */
  newestMs = 0;
  private newest = 0;
  /** The lowest latency since it last jumped. A slowdown makes it jump; in a queue it climbs through every value. */
  private climbFromMs = 0;
  /** The lowest latency since it has been well above that. */
  private climbedToMs = Infinity;
  private trend: 'usual' | 'late' | 'climbing' = 'usual';
  private signs = 0;
  private started = 0;
  private rate = 0;
  private rateAt = 0;
  private usualRate = 0;

  constructor(private readonly maxWaitMs: number) {}

  get hasBacklog(): boolean {
    if (this.signs < SIGNS) return false;
    const oneStepMs = Math.min(JUMP * this.climbFromMs, STILL_RISING * this.climbedToMs);
    return this.patienceMs < Infinity || this.newestMs > oneStepMs;
  }

  /** Whether the requests in flight will have finished before one that comes now is late, or loses its client. */
  clearsInTime(inFlight: number): boolean {
    const { throughput, unloadedMs } = this.latencies;
    return inFlight / throughput - unloadedMs <= Math.min(this.maxWaitMs, this.patienceMs);
  }

  reset(): void {
    this.signs = 0;
  }

  /** Counts the request itself. */
  startedSince({ sequence }: Flight): number {
    return this.started - sequence + 1;
  }

  /** Whether most of those in flight had started before it. */
  hasOvertaken(flight: Flight, inFlight: number): boolean {
    return this.startedSince(flight) < inFlight / 2;
  }

  start(flight: Flight, now: number): void {
    this.rate = this.rate / (1 + (now - this.rateAt) / RATE_MS) + 1 / RATE_MS;
    this.rateAt = now;
    flight.sequence = ++this.started;
    flight.rate = this.rate;
  }

  /**
   * Among many in flight, it takes more to show that most give up. Within the usual latency a client has cancelled, and
   * a route that has never answered may be a long poll.
   */
  abandon(afterMs: number, inFlight: number): void {
    const { isKnown, unloadedMs } = this.latencies;
    if (!isKnown || !isWellAbove(afterMs, unloadedMs)) return;
    this.patienceMs = afterMs;
    this.signs += SIGNS / Math.max(SIGNS, inFlight / 4);
  }

  finish(flight: Flight, latencyMs: number, inFlight: number): void {
    this.latencies.add(flight, latencyMs);
    if (flight.sequence < this.newest) return;
    this.newest = flight.sequence;
    this.climbFromMs = latencyMs > JUMP * this.newestMs ? latencyMs : Math.min(this.climbFromMs, latencyMs);
    this.newestMs = latencyMs;

    const signs = this.signsOf(flight, latencyMs, inFlight);
    if (signs > 0 || !flight.isAbandoned) this.signs = Math.max(0, this.signs + signs);
    if (this.signs === 0) this.patienceMs = Infinity;
  }

  /** Takes a finished request as usual, unless the route's latency is climbing. */
  learn(flight: Flight, latencyMs: number): void {
    if (this.trend === 'climbing') return;
    this.latencies.learn(flight, latencyMs);
    if (this.trend === 'usual') this.usualRate = flight.rate;
  }

  private signsOf(flight: Flight, latencyMs: number, inFlight: number): number {
    const { throughput, usualMs, typicalMs } = this.latencies;
    // Out of a queue that is not draining, requests come in order and leave about as many behind as they met.
    const wasInQueue = !this.hasOvertaken(flight, inFlight) && inFlight >= 0.8 * flight.inFlight;
    const isLate = wasInQueue && isWellAbove(latencyMs, usualMs);
    const hasClimbed = isWellAbove(latencyMs, this.climbFromMs) || latencyMs > this.climbFromMs + CLIMB_MS;
    this.climbedToMs = hasClimbed ? Math.min(this.climbedToMs, latencyMs) : Infinity;
    const isClimbing = wasInQueue && hasClimbed;
    this.trend = isClimbing ? 'climbing' : isLate ? 'late' : 'usual';

    const startedSince = this.startedSince(flight);
    const isSurge =
      startedSince > SURGE * this.usualRate * latencyMs + SIGNS && throughput * typicalMs > LEAST_WORK;
    this.graceMs = isSurge ? 0 : SHARE_OF_WAIT * this.maxWaitMs;
    if (!isLate || !isClimbing) return -CANCELS;
    const nextDelayMs =
      Math.min(startedSince, inFlight) / throughput - (isSurge ? usualMs : this.climbFromMs);
    if (nextDelayMs <= HARMLESS_MS + this.graceMs) return -1 / SIGNS;
    return Math.min(MOST_SIGNS_AT_ONCE, 1 + nextDelayMs / this.maxWaitMs);
  }
}
