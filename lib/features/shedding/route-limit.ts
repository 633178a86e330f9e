import type { Flight } from './flight.js';
import type { Part, SharedLimit } from './shared-limit.js';

/** What is known of a route when its backlog is found. */
export interface Backlog {
  readonly inFlight: number;
  readonly unloadedMs: number;
  /** Requests per millisecond. */
  readonly throughput: number;
  /** How soon its clients give up. `Infinity` if none has. */
  readonly patienceMs: number;
}

/** A request may wait inside the app for a share of its latency, and some more. */
const SLACK = 0.4;
const SLACK_MS = 150;
/** The target leaves the rest of the clients' patience for the queue, and is well above the unloaded latency. */
const SHARE_OF_PATIENCE = 0.75;
const LEAST_TARGET = 1.25;
/** The latency under a light load is the mean over at most this many requests. */
const MEAN_REQUESTS = 16;
/**
 * A probe starts when nothing has for as long as the last one took, within these bounds, so that probes make no backlog
 * of their own. The wait doubles with each one that is still unanswered.
 */
const SHORTEST_PROBE_MS = 250;
const LONGEST_PROBE_MS = 2500;
/** It is not needed once it has held nothing back for this long. */
const CALM_MS = 1000;

/**
 * One route's part of the shared limit: as many requests as it has lately finished within its target latency. By
 * Little's law, that grows while they are quicker than the target and shrinks while they are slower. This keeps a
 * dependency busy, and the rest of the backlog in the queue.
 */
export class RouteLimit implements Part {
  unloadedMs: number;
  /** The requests in flight, without the stragglers. */
  inFlight: number;
  /** Requests per millisecond, measured while the limit is reached. */
  private throughput: number;
  private ceilingMs: number;
  /** The highest value since the unloaded latency was set, and the most that undoing a cut may restore. */
  private peak: number;
  private beforeCut: number;
  private lightMs = 0;
  private lightSamples = 0;
  private probeMs = SHORTEST_PROBE_MS;
  private openProbes = 0;
  /** The requests in flight that started before this one are stragglers. */
  private firstCounted = 0;
  private isReached = false;
  private startedAt: number;
  private reachedAt: number;

  constructor(
    readonly backlog: Backlog,
    private readonly shared: SharedLimit,
    readonly since: number,
  ) {
    this.ceilingMs = SHARE_OF_PATIENCE * backlog.patienceMs;
    this.unloadedMs = Math.min(backlog.unloadedMs, this.ceilingMs / LEAST_TARGET);
    this.throughput = backlog.throughput;
    this.peak = this.strictValue;
    this.inFlight = this.beforeCut = backlog.inFlight;
    this.startedAt = this.reachedAt = since;
  }

  get targetMs(): number {
    return this.targetWith(this.shared.graceMs);
  }

  get value(): number {
    return this.throughput * this.targetMs;
  }

  /** The value without the grace. */
  get strictValue(): number {
    return this.throughput * this.targetWith(0);
  }

  hasRoom(now: number): boolean {
    const probeAfterMs = Math.max(this.probeMs, this.targetMs) * 2 ** this.openProbes;
    return this.hasRoomAfter(0) || now - this.startedAt > probeAfterMs;
  }

  isNeeded(now: number): boolean {
    return now - this.reachedAt < Math.max(CALM_MS, 2 * this.targetMs);
  }

  /** Time with room to spare says nothing of the capacity. */
  age(fading: number, now: number): void {
    if (!this.isReached) return;
    this.throughput *= fading;
    this.reachedAt = now;
  }

  checkReached(): void {
    this.isReached = this.shared.inFlight > 0 && !this.hasRoomAfter(1);
  }

  start(flight: Flight): void {
    const { shared } = this;
    this.startedAt = flight.startedAt;
    shared.waitedMs = flight.waitedMs;
    flight.isProbe = !this.hasRoomAfter(0);
    if (flight.isProbe) this.openProbes++;
    this.inFlight++;
    flight.isLight =
      shared.inFlight + 1 <= Math.max(shared.parts.size, shared.peak / 2) &&
      this.inFlight <= Math.max(1, this.peak / 2);
  }

  /** `startedSince` counts the request itself, and those that have started after it. */
  finish(flight: Flight, latencyMs: number, startedSince: number): void {
    if (this.isReached) this.throughput += 1 / this.shared.horizonMs;
    if (flight.startedAt < this.since) return;
    if (flight.isProbe) this.finishProbe(flight, latencyMs, startedSince);
    this.shared.notePeak();
    this.peak = Math.max(this.peak, this.strictValue);
    if (latencyMs < this.targetMs) this.beforeCut = this.peak;
    if (flight.isLight) this.finishLight(latencyMs);
  }

  leave({ sequence }: Flight): void {
    if (sequence >= this.firstCounted && this.inFlight > 0) this.inFlight--;
  }

  private targetWith(graceMs: number): number {
    return Math.min(this.ceilingMs, (1 + SLACK) * this.unloadedMs + SLACK_MS + graceMs);
  }

  /**
   * Routes may or may not share a pool. So each can always have as many in flight as are being served, and none can
   * take so much of the shared limit that its own requests pile up.
   */
  private hasRoomAfter(more: number): boolean {
    const { shared, throughput, unloadedMs } = this;
    const inFlight = this.inFlight + more;
    if (shared.inFlight + more >= shared.value) return inFlight <= throughput * unloadedMs;
    return inFlight < throughput * (unloadedMs + 2 * shared.slackMs) + 1;
  }

  /** The requests that a probe has overtaken are in nobody's way. They just take long, and no longer count. */
  private finishProbe({ sequence }: Flight, latencyMs: number, startedSince: number): void {
    this.probeMs = Math.max(SHORTEST_PROBE_MS, Math.min(LONGEST_PROBE_MS, latencyMs));
    this.openProbes = 0;
    if (startedSince >= this.inFlight) return;
    if (startedSince < this.inFlight / 2) this.undoCut();
    this.inFlight = startedSince;
    this.firstCounted = sequence;
  }

  /** If requests are late with half as many in flight, load is not why. That is then their latency. */
  private finishLight(latencyMs: number): void {
    this.lightSamples = Math.min(this.lightSamples + 1, MEAN_REQUESTS);
    this.lightMs += (latencyMs - this.lightMs) / this.lightSamples;
    // Few samples may be chance.
    const leastMs = this.lightMs / (1 + 1 / this.lightSamples);
    if (leastMs < this.targetMs) return;
    this.unloadedMs = leastMs;
    this.lightSamples = 0;
    this.ceilingMs = Math.max(this.ceilingMs, LEAST_TARGET * this.unloadedMs);
    this.undoCut();
    this.shared.peak = this.peak = 0;
  }

  private undoCut(): void {
    const before = Math.min(this.beforeCut / this.targetMs, this.backlog.throughput);
    this.throughput = Math.max(this.throughput, before);
  }
}
