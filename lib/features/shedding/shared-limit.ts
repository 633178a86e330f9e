/** One route's part of the limit, as `RouteLimit` explains it. */
export interface Part {
  readonly value: number;
  readonly busy: number;
  readonly inFlight: number;
  readonly targetMs: number;
  readonly slackMs: number;
  age(fading: number, now: number): void;
  isNeeded(now: number): boolean;
  checkReached(): void;
}

/** The shared delay is the mean over about this many requests. */
const RECENT_REQUESTS = 4;
/** A throughput is measured over a target latency, or over about this many requests if that takes longer. */
const MEASURED_REQUESTS = 8;
/** Rounding up would keep a limit this small from ever falling, so it is rounded down while waits are far too long. */
const SMALL = 6;
const FAR_TOO_LONG = 1.6;
/** The routes are being overtaken if they keep less than this share as busy as they did. */
const OVERTAKEN = 0.7;
/** Their requests may then wait inside the app for this share of `maxWaitMs`. */
const GRACE_SHARE = 0.55;

/**
 * The one limit for all the routes that have a backlog, which is the sum of their parts. Their requests take turns in
 * the queue's order, as they would in a pool that they share. All other routes bypass it.
 */
export class SharedLimit {
  readonly parts = new Set<Part>();
  value = 0;
  inFlight = 0;
  /** How long requests have lately waited inside the app. */
  delayMs = 0;
  /** Extra time that requests may wait inside the app, for as long as none is lost. */
  graceMs = 0;
  /** The time over which the routes' throughputs are measured. */
  horizonMs = 0;
  /** The longest wait inside the app that one of the routes' target latencies allows. */
  slackMs = 0;
  /** The most requests that the routes have had served at once. */
  peakBusy = 0;
  private busy = 0;
  private longestTargetMs = 0;
  private hasLost = false;
  private updatedAt = 0;

  constructor(private readonly maxWaitMs: number) {}

  /** The first route has a backlog. */
  begin(delayMs: number, graceMs: number): void {
    this.delayMs = delayMs;
    this.graceMs = graceMs;
    this.hasLost = false;
  }

  /** Brings it up to `now`. Call it before and after the requests in flight change. */
  update(now: number): void {
    const fading = Math.exp((this.updatedAt - now) / this.horizonMs);
    this.updatedAt = now;
    this.value = this.inFlight = this.busy = this.longestTargetMs = this.slackMs = 0;
    for (const part of this.parts) {
      part.age(fading, now);
      if (!part.isNeeded(now)) {
        this.parts.delete(part);
        continue;
      }
      this.value += part.value;
      this.inFlight += part.inFlight;
      this.busy += part.busy;
      this.longestTargetMs = Math.max(this.longestTargetMs, part.targetMs);
      this.slackMs = Math.max(this.slackMs, part.slackMs);
    }
    this.horizonMs = this.longestTargetMs * Math.max(1, MEASURED_REQUESTS / Math.max(1, this.value));
    this.peakBusy = Math.max(this.peakBusy, this.busy);
    if (this.parts.size === 0) this.peakBusy = this.delayMs = 0;
    for (const part of this.parts) part.checkReached();
  }

  hasRoomAfter(more: number): boolean {
    const isRoundedDown = this.value < SMALL && this.delayMs > FAR_TOO_LONG * this.slackMs;
    return this.inFlight + more < (isRoundedDown ? Math.floor(this.value) : this.value);
  }

  /** Takes out a part that has been wrong, and with it the peak that it was in. */
  remove(part: Part): void {
    this.parts.delete(part);
    this.peakBusy = 0;
  }

  noteDelay(delayMs: number): void {
    this.delayMs += (delayMs - this.delayMs) / RECENT_REQUESTS;
  }

  /**
   * A request has started that bypasses the limit. If it is slow, and the routes get less done than they did, it may be
   * taking over their pool. Without the limit it would wait there behind their requests, so more of those are let in.
   */
  noteBypass(unloadedMs: number): void {
    const isOvertaking = unloadedMs > this.longestTargetMs && this.busy < OVERTAKEN * this.peakBusy;
    if (isOvertaking && !this.hasLost) this.graceMs = GRACE_SHARE * this.maxWaitMs;
  }

  /** Most of the grace is gone once as many requests have been lost as may be in flight. */
  noteLoss(): void {
    this.hasLost = true;
    this.graceMs -= this.graceMs / Math.max(RECENT_REQUESTS, this.value / 2);
  }
}
