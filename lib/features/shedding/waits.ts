import { Patience } from './patience.js';
import type { RouteLoad } from './route-load.js';

/** Under lasting overload, the preferred wait comes down to this for each priority. */
const SHORTEST_WAITS_MS = [500, 100, 100];
/** When so many clients in a row give up just before their turn, the allowed wait is cut to a share of theirs. */
const GONE_IN_A_ROW = 32;
const CUT = 0.8;
/** Both recover this many times as fast as time passes while nobody waits. */
const RECOVERY = 2;
/** While nothing is lost, no request is passed over once it has waited this share of `maxWaitMs`. */
const OVERDUE = 0.25;
/** The clients' patience is known to about this share, and this time. */
const PATIENCE_ERROR = 0.1;
const PATIENCE_ERROR_MS = 50;

/** How long the requests of one lane may wait, and after which waits they are worth starting. */
export class Waits {
  /** A request that has waited this long is shed. It is below `maxWaitMs` only while clients give up sooner. */
  allowedMs: number;
  /** A request that has waited longer gives way to newer ones. It stays, in case the overload ends in time. */
  preferredMs: number;
  readonly patience = new Patience();
  /** Since the lane was last empty: whether a request was served too late, and how many in a row missed their turn. */
  hasServedLate = false;
  private missed = 0;
  private readonly shortestMs: number;

  constructor(
    private readonly route: RouteLoad,
    level: number,
    private readonly maxWaitMs: number,
  ) {
    this.allowedMs = this.preferredMs = maxWaitMs;
    this.shortestMs = SHORTEST_WAITS_MS[level]!;
  }

  /** After a longer wait, a request goes first even if its client is heavy: in their order, all may yet be served. */
  get overdueAfterMs(): number {
    const hasLost = this.preferredMs < this.maxWaitMs || this.hasServedLate || this.patience.ms < Infinity;
    return hasLost ? Infinity : OVERDUE * this.maxWaitMs;
  }

  /** After a longer wait, the backlog inside the app would make a request late. */
  get lateAfterMs(): number {
    return this.hasServedLate ? this.maxWaitMs - this.route.delayMs : Infinity;
  }

  /** After a longer wait, most clients would give up before the answer. */
  get goneAfterMs(): number {
    return (1 - PATIENCE_ERROR) * this.patience.ms - PATIENCE_ERROR_MS - this.route.longLatencyMs;
  }

  /** A client that is still there after this long is more patient than most. */
  get patientAfterMs(): number {
    return this.patience.ms + PATIENCE_ERROR_MS;
  }

  /** The lane has been empty for `emptyMs`. */
  recover(emptyMs: number): void {
    this.allowedMs = Math.min(this.maxWaitMs, this.allowedMs + RECOVERY * emptyMs);
    this.preferredMs = Math.min(this.maxWaitMs, this.preferredMs + RECOVERY * emptyMs);
    if (emptyMs > this.maxWaitMs) this.patience.forget();
    this.hasServedLate = false;
    this.missed = 0;
  }

  oldestStarted(): void {
    this.missed = 0;
  }

  /**
   * The oldest request has missed its turn, and the next had come `gapMs` later. That shortens the preferred wait by
   * half of the gap: no faster than the backlog of an app without a queue would grow, and hardly after one burst.
   */
  oldestMissed(waitedMs: number, gapMs: number, isGone: boolean): void {
    if (++this.missed > GONE_IN_A_ROW && isGone)
      this.allowedMs = this.shorter(this.allowedMs, CUT * waitedMs);
    const factor = Math.exp(-gapMs / 2 / (Math.min(waitedMs, this.preferredMs) + 1));
    this.preferredMs = this.shorter(this.preferredMs, factor * Math.min(this.preferredMs, this.allowedMs));
  }

  private shorter(ms: number, wantedMs: number): number {
    return Math.min(ms, Math.max(wantedMs, this.shortestMs));
  }
}
