/** One route's part of the limit, as `RouteLimit` explains it. */
export interface Part {
  readonly value: number;
  readonly strictValue: number;
  readonly inFlight: number;
  readonly targetMs: number;
  readonly unloadedMs: number;
  age(fading: number, now: number): void;
  isNeeded(now: number): boolean;
  checkReached(): void;
}

/** The shared delay is the mean over about this many requests. */
const RECENT_REQUESTS = 4;
/** Requests that are being overtaken wait for the first share of `maxWaitMs` in the queue, and for the second inside. */
const OVERTAKEN_SHARE = 0.2;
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
  /** The longest of the routes' target latencies, and the longest wait that one of those allows. */
  horizonMs = 0;
  slackMs = 0;
  /** The highest value, without the grace, since a route's unloaded latency was last corrected. */
  peak = 0;
  /** How long the last request to start had waited in the queue. */
  waitedMs = 0;
  private hasLost = false;
  private updatedAt = 0;

  constructor(private readonly maxWaitMs: number) {}

  /** The first route has a backlog. */
  begin(delayMs: number, graceMs: number): void {
    this.delayMs = delayMs;
    this.graceMs = graceMs;
    this.waitedMs = 0;
    this.hasLost = false;
  }

  /** Brings it up to `now`. Call it before and after the requests in flight change. */
  update(now: number): void {
    const fading = Math.exp((this.updatedAt - now) / this.horizonMs);
    this.updatedAt = now;
    this.value = this.inFlight = this.horizonMs = this.slackMs = 0;
    for (const part of this.parts) {
      part.age(fading, now);
      if (!part.isNeeded(now)) {
        this.parts.delete(part);
        continue;
      }
      this.value += part.value;
      this.inFlight += part.inFlight;
      this.horizonMs = Math.max(this.horizonMs, part.targetMs);
      this.slackMs = Math.max(this.slackMs, part.targetMs - part.unloadedMs);
    }
    if (this.parts.size === 0) this.peak = this.delayMs = 0;
    for (const part of this.parts) part.checkReached();
  }

  /** A request that a route's part has let in has finished. */
  notePeak(): void {
    let sum = 0;
    for (const part of this.parts) sum += part.strictValue;
    this.peak = Math.max(this.peak, sum);
  }

  noteDelay(delayMs: number): void {
    this.delayMs += (delayMs - this.delayMs) / RECENT_REQUESTS;
  }

  /** A route that bypasses the limit seems to share its pool, and so overtakes the requests in the queue. */
  noteOvertaking(): void {
    if (!this.hasLost && this.waitedMs > OVERTAKEN_SHARE * this.maxWaitMs)
      this.graceMs = GRACE_SHARE * this.maxWaitMs;
  }

  /** Most of the grace is gone once as many requests have been lost as may be in flight. */
  noteLoss(): void {
    this.hasLost = true;
    this.graceMs -= this.graceMs / Math.max(RECENT_REQUESTS, this.value / 2);
  }
}
