import { PROBE_WAIT_MS, WARY_GAP_MS, type Advice } from './advice.js';
import type { Count } from './answer.js';

/** Servers round waits up to this, and no window is taken to be shorter. */
const SECOND_MS = 1000;
/** A longer wait may be a ban rather than a window, so no window is inferred from it. */
const LONGEST_INFERRED_WINDOW_MS = 60_000;
/** Spending beyond this many units is counted as somebody else's. */
const MAX_HITS = 10_000;
/** How much of a timer's lateness the next gap makes up for. */
const CATCH_UP_MS = 50;
/** While the window is unknown, one more call may be in flight for each so many that got through. */
const HITS_PER_WARY_CALL = 30;
const HIDDEN_BUDGET_WINDOWS = 10;

/**
 * A model of one of the server's budgets: a sliding log of what we spent, and a number for what others did.
 * Each reading corrects the model, so it also follows fixed windows and token buckets.
 */
export class Budget {
  /** For each unit that we spent, oldest first, when its answer came. The server counted it no later. */
  hits: number[] = [];
  /** The units of calls that have been sent and not answered. */
  inFlight = 0;
  /** What was spent beyond our own hits. */
  others = 0;
  /** Whether only a refusal has shown this budget, as with the token's in the scoped contract. */
  isHidden = true;
  /** Whether more than one route spends from it. */
  isShared = false;

  private limit = 0;
  private windowMs: number | undefined;
  private readAt = -Infinity;
  private resetAt: number | undefined;
  private closedUntil = -Infinity;
  private lastSentAt = -Infinity;
  /** When the last call was due, which is a little before it was sent. */
  private slotAt = -Infinity;

  /** Calls are spread over the window, or over `horizonMs` if that is shorter. */
  constructor(
    readonly id: string,
    private readonly horizonMs: number,
  ) {}

  /** When a call that costs `cost` may go. */
  advise(cost: number, now: number): Partial<Advice> {
    const available = this.available(now);
    const own =
      available < cost ? this.adviseWhenSpent(cost - available, now) : this.spread(cost, available, now);
    return { ...own, refusedUntil: Math.max(this.closedUntil, own.refusedUntil ?? -Infinity) };
  }

  /** Nothing tells us when a hidden limit is raised, so it is tried again after some windows. */
  isStale(now: number): boolean {
    return this.isHidden && now > this.readAt + (this.windowMs ?? 0) * HIDDEN_BUDGET_WINDOWS;
  }

  noteSent(cost: number, now: number): void {
    this.slotAt = Math.min(now, Math.max(this.slotAt + cost * this.gapMs(now), now - CATCH_UP_MS));
    this.inFlight += cost;
    this.lastSentAt = now;
    // A reset promises room for one call, whose answer tells the rest.
    if (this.resetAt !== undefined && now >= this.resetAt) this.resetAt = undefined;
  }

  noteSpent(units: number, now: number): void {
    for (let unit = 0; unit < Math.min(units, MAX_HITS); unit += 1) this.hits.push(now);
    this.hits.splice(0, this.hits.length - Math.min(this.limit, MAX_HITS));
  }

  /** Corrects the model by the reading of a call that spent `spent` units, which are not among the hits yet. */
  correct({ limit, remaining, windowMs, resetMs }: Count, spent: number, sentAt: number, now: number): void {
    if (spent > 0) this.isHidden = false;
    this.limit = limit ?? Math.max(this.limit, remaining + Math.max(spent, 1));
    const usedBefore = Math.max(0, this.limit - remaining - spent);

    // Hits answered before this call was sent are in the reading unless they have expired. Later ones may not be.
    this.hits.splice(0, this.hits.length - this.countAfter(sentAt) - usedBefore);
    this.windowMs = windowMs ?? (spent === 0 ? this.inferWindowMs(resetMs, now) : undefined) ?? this.windowMs;
    this.others = Math.max(0, usedBefore - this.countLive(sentAt) - this.inFlight);
    // A call that was sent after the last reading brings newer word. One that was in flight beside it may not.
    if (sentAt >= this.readAt) this.closedUntil = -Infinity;
    this.readAt = now;
    this.resetAt = resetMs === undefined ? undefined : now + resetMs;
    // Our own hits tell when room returns more exactly than the server does, but only by its rounding.
    if (remaining === 0 && resetMs !== undefined) this.closedUntil = now + resetMs - SECOND_MS;
  }

  /** A refusal's wait ends when the oldest hit expires, rounded up. That leaves one whole number of seconds. */
  private inferWindowMs(waitMs: number | undefined, now: number): number | undefined {
    if (!waitMs) return undefined;
    const oldest = this.hits[Math.max(0, this.hits.length - this.limit)] ?? now;
    const windowMs = Math.floor((now - oldest + waitMs) / SECOND_MS) * SECOND_MS;
    return windowMs > 0 && windowMs <= LONGEST_INFERRED_WINDOW_MS ? windowMs : undefined;
  }

  private spread(cost: number, available: number, now: number): Partial<Advice> {
    if (this.windowMs === undefined && this.resetAt === undefined) {
      // There is no rate to keep to, and a lower limit may hide behind this one: few calls should meet it at once.
      const wary = this.inFlight > this.hits.length / HITS_PER_WARY_CALL;
      return wary ? { spreadUntil: this.lastSentAt + WARY_GAP_MS } : {};
    }
    return available > this.limit / 2 ? {} : { spreadUntil: this.slotAt + cost * this.gapMs(now) };
  }

  private adviseWhenSpent(missing: number, now: number): Partial<Advice> {
    // Room returns when enough of our hits have left the window, or the spending of others has.
    const hitAt = this.hits[this.hits.length - this.countLive(now) + missing - 1] ?? Infinity;
    const expiryAt =
      Math.min(hitAt, this.liveOthers(now) > 0 ? this.readAt : Infinity) + (this.windowMs ?? Infinity);
    const probeAt = this.inFlight > 0 ? this.lastSentAt + PROBE_WAIT_MS : -Infinity;
    if (this.resetAt !== undefined && this.resetAt < expiryAt) {
      return { refusedUntil: this.resetAt, busyUntil: Math.min(probeAt, expiryAt) };
    }
    // An answer may yet show that the window was a fixed one, and has started again.
    if (this.windowMs !== undefined && this.inFlight > 0) return { busyUntil: expiryAt };
    if (expiryAt < Infinity) return { refusedUntil: expiryAt };
    // Nothing says when room returns, so one call has to ask.
    return { busyUntil: probeAt, spreadUntil: (this.hits[0] ?? -Infinity) + SECOND_MS };
  }

  private gapMs(now: number): number {
    const limit = Math.max(1, this.limit);
    if (this.windowMs !== undefined) return Math.min(this.windowMs, this.horizonMs) / limit;
    const untilResetMs = Math.max(0, (this.resetAt ?? now) - now);
    return Math.min(untilResetMs / Math.max(1, this.available(now) + 1), this.horizonMs / limit);
  }

  private available(now: number): number {
    return this.limit - this.liveOthers(now) - this.countLive(now) - this.inFlight;
  }

  private liveOthers(now: number): number {
    return now < this.readAt + (this.windowMs ?? Infinity) ? this.others : 0;
  }

  private countLive(now: number): number {
    return this.countAfter(now - (this.windowMs ?? Infinity));
  }

  private countAfter(time: number): number {
    let [low, high] = [0, this.hits.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if ((this.hits[middle] as number) > time) high = middle;
      else low = middle + 1;
    }
    return this.hits.length - low;
  }
}
