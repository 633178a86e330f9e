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
/** A load is light within this share of the most requests that have been served at once. */
const LIGHT = 0.85;
/** The latency under a light load is a mean over up to this many requests. One alone may be high by this share. */
const MEAN_REQUESTS = 16;
const CHANCE = 0.3;
/** It may have been too high all the same, so it falls by this share in each horizon, until it is measured again. */
const FORGETTING = 0.03;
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
  private readonly leastUnloadedMs: number;
  private peakBusy: number;
  /** The most that undoing a cut may restore: what was in flight, or twice what was served while requests were in time. */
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
    const longestMs = (SHARE_OF_PATIENCE * backlog.patienceMs) / LEAST_TARGET;
    this.unloadedMs = this.leastUnloadedMs = Math.min(backlog.unloadedMs, longestMs);
    this.throughput = backlog.throughput;
    this.peakBusy = this.busy;
    this.inFlight = this.beforeCut = backlog.inFlight;
    this.startedAt = this.reachedAt = since;
  }

  get targetMs(): number {
    const { unloadedMs } = this;
    const ceilingMs = Math.max(SHARE_OF_PATIENCE * this.backlog.patienceMs, LEAST_TARGET * unloadedMs);
    return Math.min(ceilingMs, (1 + SLACK) * unloadedMs + SLACK_MS + this.shared.graceMs);
  }

  /** How long its requests are meant to wait inside the app. */
  get slackMs(): number {
    return this.targetMs - this.unloadedMs;
  }

  get value(): number {
    return this.throughput * this.targetMs;
  }

  /** How many of its requests are being served at once. The others wait inside the app. */
  get busy(): number {
    return this.throughput * this.unloadedMs;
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
    this.unloadedMs = Math.max(this.leastUnloadedMs, this.unloadedMs * fading ** FORGETTING);
    this.reachedAt = now;
  }

  checkReached(): void {
    this.isReached = this.shared.inFlight > 0 && !this.hasRoomAfter(1);
  }

  start(flight: Flight): void {
    const { shared } = this;
    this.startedAt = flight.startedAt;
    flight.isProbe = !this.hasRoomAfter(0);
    if (flight.isProbe) this.openProbes++;
    this.inFlight++;
    flight.isLight =
      shared.inFlight + 1 <= Math.max(shared.parts.size, LIGHT * shared.peakBusy) &&
      this.inFlight <= Math.max(1, LIGHT * this.peakBusy);
  }

  /** `startedSince` counts the request itself, and those that have started after it. */
  finish(flight: Flight, latencyMs: number, startedSince: number): void {
    if (this.isReached) this.throughput += 1 / this.shared.horizonMs;
    if (flight.startedAt < this.since) return;
    if (flight.isProbe) this.finishProbe(flight, latencyMs, startedSince);
    this.peakBusy = Math.max(this.peakBusy, this.busy);
    if (latencyMs < this.targetMs) this.beforeCut = 2 * this.peakBusy;
    if (flight.isLight) this.finishLight(latencyMs);
  }

  leave({ sequence, isProbe }: Flight): void {
    if (isProbe && this.openProbes > 0) this.openProbes--;
    if (sequence >= this.firstCounted && this.inFlight > 0) this.inFlight--;
  }

  /**
   * Routes may or may not share a pool. So each can always have nearly as many in flight as are being served, and none
   * can take so much of the shared limit that its own requests pile up.
   */
  private hasRoomAfter(more: number): boolean {
    const { shared, throughput, unloadedMs } = this;
    const inFlight = this.inFlight + more;
    if (!shared.hasRoomAfter(more)) return inFlight <= LIGHT * this.busy;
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

  /** Under a light load nothing waits inside the app. If requests are late even then, the cut has been in vain. */
  private finishLight(latencyMs: number): void {
    const { targetMs } = this;
    this.lightSamples = Math.min(this.lightSamples + 1, MEAN_REQUESTS);
    this.lightMs += (latencyMs - this.lightMs) / this.lightSamples;
    const leastMs = this.lightMs / (1 + CHANCE / this.lightSamples);
    this.unloadedMs = Math.max(this.leastUnloadedMs, leastMs);
    if (this.unloadedMs > targetMs) this.undoCut();
  }

  private undoCut(): void {
    const before = Math.min(this.beforeCut / this.targetMs, this.backlog.throughput);
    this.throughput = Math.max(this.throughput, before);
  }
}
