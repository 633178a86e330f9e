import type { Priority } from '../../policy/priority.js';
import { Patience } from './patience.js';
import type { RouteLoad } from './route-load.js';
import type { Weight } from './weights.js';

export type WaitEnd = 'started' | 'shed' | 'gone';

/** A request that asks for a place. */
export interface Ticket {
  readonly priority: Priority;
  readonly address: string;
  /** A hash of the bearer value. */
  readonly bearer: string | undefined;
  /** Whether it has had a turn, and gave its place up while its body arrived. */
  readonly hasHadTurn: boolean;
  isGone(): boolean;
  /** Is called once. The `lane` is to be told what becomes of a request that has started. */
  end(how: WaitEnd, waitedMs: number, lane?: Lane): void;
}

export interface Waiter {
  readonly ticket: Ticket;
  readonly joinedAt: number;
  readonly weight: Weight;
}

/** A client that has had over this many times as many requests queued as another waits behind it. */
export const HEAVY = 4;
/** Under lasting overload, the wait comes down to this for each priority. */
const SHORTEST_WAITS_MS = [500, 100, 100];
/** When so many clients in a row give up just before their turn, the allowed wait is cut to a share of theirs. */
const GONE_IN_A_ROW = 32;
const CUT = 0.8;
/** The allowed wait recovers this many times as fast as time passes while nobody waits. */
const RECOVERY = 2;
/** The clients' patience is known to about this share, and this time. */
const PATIENCE_ERROR = 0.1;
const PATIENCE_ERROR_MS = 50;

/**
 * The requests of one route and one priority that wait, oldest first, and how long they may. That starts at
 * `maxWaitMs`, and comes down only as requests are lost that would have been lost without a queue too.
 */
export class Lane {
  waiters: Waiter[] = [];
  private allowedMs: number;
  /** When a waiter last left it, and when one last had its turn. */
  private leftAt = 0;
  private movedAt = -Infinity;
  /** No waiter is lighter. */
  private lightest = Infinity;
  private readonly patience = new Patience();
  /** Since it was last empty: whether a request was served too late, and how many in a row missed their turn. */
  private hasServedLate = false;
  private missed = 0;

  constructor(
    readonly route: RouteLoad,
    readonly level: number,
    readonly hasHadTurn: boolean,
    private readonly maxWaitMs: number,
  ) {
    this.allowedMs = maxWaitMs;
  }

  add(waiter: Waiter): void {
    if (this.waiters.length === 0) {
      const emptyMs = waiter.joinedAt - this.leftAt;
      this.allowedMs = Math.min(this.maxWaitMs, this.allowedMs + RECOVERY * emptyMs);
      if (emptyMs > this.maxWaitMs) this.patience.forget();
      this.hasServedLate = false;
      this.missed = 0;
    }
    this.waiters.push(waiter);
    this.lightest = Math.min(this.lightest, waiter.weight.all);
  }

  /**
   * The oldest waiter whose client is not heavy. One that would not finish in time is passed over, but not shed: its
   * client may prove more patient than the others. If none would finish in time, the newest has the best chance.
   */
  first(now: number): Waiter {
    const { waiters, route } = this;
    const isLight = ({ weight }: Waiter): boolean => weight.all <= HEAVY * this.lightest;
    if (!waiters.some(isLight)) this.reweigh();
    const goneFromMs = (1 - PATIENCE_ERROR) * this.patience.ms - PATIENCE_ERROR_MS - route.longLatencyMs;
    const patientFromMs = this.patience.ms + PATIENCE_ERROR_MS;
    const lateFromMs = this.hasServedLate ? this.maxWaitMs - route.delayMs : Infinity;
    const isInTime = (waitedMs: number): boolean =>
      waitedMs <= lateFromMs && (waitedMs <= goneFromMs || waitedMs >= patientFromMs);
    return waiters.find((it) => isInTime(now - it.joinedAt) && isLight(it)) ?? waiters.findLast(isLight)!;
  }

  reweigh(): void {
    this.lightest = this.waiters.reduce((least, { weight }) => Math.min(least, weight.all), Infinity);
  }

  /** Whether it holds more than the route can serve within `maxWaitMs`, so that no order would serve them all. */
  get isOverfull(): boolean {
    return this.waiters.length - 1 > this.maxWaitMs * this.route.bestThroughput;
  }

  isLate(waiter: Waiter | undefined, now: number): boolean {
    return waiter !== undefined && now - waiter.joinedAt >= this.allowedMs;
  }

  /** The share of the allowed wait that it has used. By age alone, a lane whose wait is short would get no turns. */
  urgencyOf({ joinedAt }: Waiter, now: number): number {
    return (now - joinedAt) / this.allowedMs;
  }

  /** Takes out a waiter whose turn has come. */
  remove(waiter: Waiter, now: number): void {
    const index = this.waiters.indexOf(waiter);
    if (waiter.ticket.isGone()) {
      this.goneAfter(now - waiter.joinedAt);
      if (index === 0) return void this.removeOldest(now);
    } else {
      this.movedAt = now;
      if (index === 0) this.missed = 0;
    }
    if (index === 0) this.waiters.shift();
    else this.waiters.splice(index, 1);
    this.leftAt = now;
  }

  removeGone(now: number): Waiter[] {
    const gone = new Set(this.waiters.filter(({ ticket }) => ticket.isGone()));
    for (const waiter of gone) this.goneAfter(now - waiter.joinedAt);
    while (gone.has(this.waiters[0]!)) this.removeOldest(now);
    if (gone.size > 0) this.waiters = this.waiters.filter((waiter) => !gone.has(waiter));
    this.leftAt = now;
    return [...gone];
  }

  /**
   * Takes out the oldest, which has missed its turn. Each shortens the allowed wait by half of the time to the next
   * arrival, so the queue shrinks no faster than the backlog of an app without one would grow, and not at all after
   * a single burst. A lane that stands still, as during a stall, says nothing of the wait.
   */
  removeOldest(now: number): Waiter {
    const oldest = this.waiters.shift()!;
    const waitedMs = now - oldest.joinedAt;
    this.leftAt = now;
    this.route.lose();
    if (++this.missed > GONE_IN_A_ROW && oldest.ticket.isGone()) this.shortenTo(CUT * waitedMs);
    if (now - this.movedAt > waitedMs / 10 + 2 * this.route.intervalMs) return oldest;
    const gapMs = (this.waiters[0] ?? oldest).joinedAt - oldest.joinedAt;
    this.shortenTo(this.allowedMs * Math.exp(-gapMs / 2 / (waitedMs + 1)));
    return oldest;
  }

  /** A client has given up, in the queue or after it. */
  goneAfter(waitedMs: number): void {
    this.patience.add(waitedMs);
  }

  /** A request that had waited was delayed by more than `maxWaitMs` in all. */
  servedLate(): void {
    this.hasServedLate = true;
    this.route.lose();
  }

  private shortenTo(ms: number): void {
    this.allowedMs = Math.min(this.allowedMs, Math.max(ms, SHORTEST_WAITS_MS[this.level]!));
  }
}
