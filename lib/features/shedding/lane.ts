import type { Priority } from '../../policy/priority.js';
import { Losses } from './losses.js';
import type { RouteLoad } from './route-load.js';
import { Waits } from './waits.js';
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
/** Between lanes, waiting `maxWaitMs` longer counts as much as losing this share more of the requests. */
const WAIT_AS_LOSS = 0.1;

/** The requests of one route and one priority that wait, oldest first. */
export class Lane {
  waiters: Waiter[] = [];
  readonly losses = new Losses();
  private readonly waits: Waits;
  /** When a waiter last left it. */
  private leftAt = 0;
  /** No waiter is lighter. */
  private lightest = Infinity;

  constructor(
    readonly route: RouteLoad,
    readonly level: number,
    readonly hasHadTurn: boolean,
    private readonly maxWaitMs: number,
  ) {
    this.waits = new Waits(route, level, maxWaitMs);
  }

  add(waiter: Waiter): void {
    if (this.waiters.length === 0) this.waits.recover(waiter.joinedAt - this.leftAt);
    this.waiters.push(waiter);
    this.lightest = Math.min(this.lightest, waiter.weight.all);
  }

  /**
   * The oldest waiter whose client is not heavy, within the preferred wait if there is one. One that would not finish in
   * time is passed over, but not shed. If none would finish in time, the newest has the best chance.
   */
  first(now: number): Waiter {
    const { overdueAfterMs, preferredMs, lateAfterMs } = this.waits;
    const oldest = this.waiters[0]!;
    if (now - oldest.joinedAt > overdueAfterMs) return oldest;
    if (this.waiters.findLast(this.isLight) === undefined) this.reweigh();
    return (
      this.oldestInTime(Math.min(preferredMs, lateAfterMs), now) ??
      this.oldestInTime(lateAfterMs, now) ??
      this.waiters.findLast(this.isLight)!
    );
  }

  reweigh(): void {
    this.lightest = this.waiters.reduce((least, { weight }) => Math.min(least, weight.all), Infinity);
  }

  /** Whether it holds more than the route can serve within `maxWaitMs`, so that no order would serve them all. */
  get isOverfull(): boolean {
    return this.waiters.length - 1 > this.maxWaitMs * this.route.highestThroughput;
  }

  isLate(waiter: Waiter | undefined, now: number): boolean {
    return waiter !== undefined && now - waiter.joinedAt >= this.waits.allowedMs;
  }

  /** By age alone, the routes whose clients give up soonest would get no turns. This has all lose the same share. */
  urgencyOf({ joinedAt }: Waiter, now: number): number {
    return this.losses.share + (WAIT_AS_LOSS * (now - joinedAt)) / this.maxWaitMs;
  }

  /** Takes out a waiter whose turn has come. */
  remove(waiter: Waiter, now: number): void {
    const index = this.waiters.indexOf(waiter, this.indexFrom(waiter.joinedAt));
    if (waiter.ticket.isGone()) {
      this.goneAfter(now - waiter.joinedAt);
      if (index === 0) return void this.removeOldest(now);
    }
    if (index === 0) {
      this.waits.oldestStarted();
      this.waiters.shift();
    } else this.waiters.splice(index, 1);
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

  /** Takes out the oldest, which has missed its turn. */
  removeOldest(now: number): Waiter {
    const oldest = this.waiters.shift()!;
    const gapMs = (this.waiters[0] ?? oldest).joinedAt - oldest.joinedAt;
    this.leftAt = now;
    this.route.lose();
    this.waits.oldestMissed(now - oldest.joinedAt, gapMs, oldest.ticket.isGone());
    return oldest;
  }

  /** A client has given up, in the queue or after it. */
  goneAfter(waitedMs: number): void {
    this.waits.patience.add(waitedMs);
  }

  /** A request that had waited was delayed by more than `maxWaitMs` in all. */
  servedLate(): void {
    this.waits.hasServedLate = true;
    this.route.lose();
  }

  private readonly isLight = ({ weight }: Waiter): boolean => weight.all <= HEAVY * this.lightest;

  /** The oldest that has waited at most `longestMs`, and whose client is likely to stay for the answer. */
  private oldestInTime(longestMs: number, now: number): Waiter | undefined {
    const { goneAfterMs, patientAfterMs } = this.waits;
    const oldest = this.oldestSince(now - longestMs);
    if (oldest === undefined || now - oldest.joinedAt >= patientAfterMs) return oldest;
    return this.oldestSince(now - Math.min(longestMs, goneAfterMs));
  }

  private oldestSince(time: number): Waiter | undefined {
    const { waiters } = this;
    let index = this.indexFrom(time);
    while (index < waiters.length && !this.isLight(waiters[index]!)) index++;
    return waiters[index];
  }

  /** The index of the first waiter that joined at `time` or later. */
  private indexFrom(time: number): number {
    let [low, high] = [0, this.waiters.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.waiters[middle]!.joinedAt < time) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
