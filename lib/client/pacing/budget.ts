import type { Reading } from '../wire/readings.js';
import { PROBE_PATIENCE_MS, strictest, WARY_GAP_MS, type Advice } from './advice.js';
import { Hold } from './hold.js';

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

/** One answered call, as a budget sees it. */
export interface Exchange {
  readonly sentAt: number;
  readonly now: number;
  /** The units that the call spent: 0 if it was refused. */
  readonly spent: number;
  /** For a refusal by this budget, the wait that came with it. */
  readonly waitMs?: number;
}

/**
 * A model of one of the server's budgets: when we spent from it, and how much others have.
 * Each reading corrects the model, so it also follows fixed windows and token buckets.
 */
export class Budget {
  readonly hold = new Hold();
  windowMs: number | undefined;
  /** Set while only a refusal has shown this budget, as with the token's in the scoped contract. */
  hidden = true;
  /** The directory that holds all routes known to share this budget, once there are two. */
  sharedUnder: string | undefined;
  readAt = -Infinity;

  private limit = 0;
  /** For each unit that we spent, oldest first, when its answer came. The server counted it no later. */
  private hits: number[] = [];
  private others = 0;
  private resetAt: number | undefined;
  private lastSentAt = -Infinity;
  private slotAt = -Infinity;

  /** Calls are spread over the window, or over `horizonMs` if that is shorter. */
  constructor(
    readonly id: string,
    private readonly horizonMs: number,
  ) {}

  /** Whether more has been spent than the calls that we know of explain. */
  get hasOtherSpenders(): boolean {
    return this.others > 0;
  }

  /** When a call that costs `cost` may go, with `inFlight` units unanswered. */
  advise(cost: number, inFlight: number, now: number): Advice {
    const available = this.available(now) - inFlight;
    const own =
      available >= cost
        ? { spreadUntil: this.spreadUntil(cost, available, inFlight, now) }
        : this.adviseWhenSpent(cost - available, inFlight, now);
    return strictest([own, this.hold.advise(now)]);
  }

  noteSent(cost: number, now: number): void {
    const dueAt = this.slotAt + cost * this.gapMs(this.available(now), now);
    this.slotAt = Math.min(now, Math.max(dueAt, now - CATCH_UP_MS));
    this.lastSentAt = now;
    this.hold.noteSent(now);
    // A reset promises room for one call, whose answer tells the rest.
    if (this.resetAt !== undefined && now >= this.resetAt) this.resetAt = undefined;
  }

  noteSpent(units: number, now: number): void {
    for (let unit = 0; unit < Math.min(units, MAX_HITS); unit += 1) this.hits.push(now);
    const kept = this.hidden ? Math.min(this.limit, MAX_HITS) : MAX_HITS;
    this.hits.splice(0, this.hits.length - kept);
  }

  /** Corrects the model by a reading. The call that brought it is still to be counted. */
  correct(reading: Reading, exchange: Exchange, inFlight: number): void {
    const { sentAt, now, spent, waitMs } = exchange;
    this.limit = reading.limit ?? Math.max(this.limit, reading.remaining + Math.max(spent, 1));
    const usedBefore = Math.max(0, this.limit - reading.remaining - spent);

    // Hits answered before this call was sent are in the reading unless they have expired. Later ones may not be.
    const overlapping = this.countAfter(sentAt);
    this.hits.splice(0, this.hits.length - overlapping - usedBefore);
    this.windowMs = reading.windowMs ?? this.inferWindowMs(waitMs, now) ?? this.windowMs;

    // So the reading gives a range for what others spent, and the estimate moves only as far as it must.
    const mostOthers = usedBefore - Math.max(0, this.countLive(now) - overlapping);
    const leastOthers = usedBefore - this.countLive(sentAt) - inFlight;
    this.others = Math.max(0, leastOthers, Math.min(this.others, mostOthers));
    this.readAt = now;

    this.noteReset(reading, exchange);
  }

  /** Starts from the calls that `other` has seen, because they spent from this budget too. */
  copyHits(other: Budget): void {
    if (other.hits.length > this.hits.length) this.hits = [...other.hits];
  }

  /** Takes over a model that has turned out to be of the same budget. */
  absorb(other: Budget): void {
    // A hidden budget's hits are copies, which would count twice.
    if (other.hidden) return;
    this.hits = [...this.hits, ...other.hits].sort((a, b) => a - b).slice(-MAX_HITS);
    this.windowMs ??= other.windowMs;
    this.hidden = false;
  }

  private noteReset({ remaining, resetMs }: Reading, { sentAt, now, waitMs }: Exchange): void {
    if (waitMs !== undefined) {
      this.hold.impose(now + waitMs, sentAt, now);
      this.resetAt = this.hold.until;
    } else if (this.hold.predates(sentAt)) {
      this.hold.lift(sentAt, now);
      this.resetAt = resetMs === undefined ? undefined : now + resetMs;
      // Our own hits tell when room returns more exactly than the server does, but only by its rounding.
      if (remaining === 0 && resetMs !== undefined && resetMs > SECOND_MS) {
        this.hold.impose(now + resetMs - SECOND_MS, sentAt, now);
      }
    }
  }

  /** A refusal's wait ends when the oldest hit expires, rounded up. That leaves one whole number of seconds. */
  private inferWindowMs(waitMs: number | undefined, now: number): number | undefined {
    if (!waitMs) return undefined;
    const oldest = this.hits[Math.max(0, this.hits.length - this.limit)] ?? now;
    const windowMs = Math.floor((now - oldest + waitMs) / SECOND_MS) * SECOND_MS;
    return windowMs > 0 && windowMs <= LONGEST_INFERRED_WINDOW_MS ? windowMs : undefined;
  }

  private spreadUntil(cost: number, available: number, inFlight: number, now: number): number {
    if (this.windowMs === undefined && this.resetAt === undefined) {
      // There is no rate to keep to, and a lower limit may hide behind this one: few calls should meet it at once.
      const wary = inFlight > this.hits.length / HITS_PER_WARY_CALL;
      return wary ? this.lastSentAt + WARY_GAP_MS : -Infinity;
    }
    return available > this.limit / 2 ? -Infinity : this.slotAt + cost * this.gapMs(available, now);
  }

  private gapMs(available: number, now: number): number {
    if (this.windowMs !== undefined) return Math.min(this.windowMs, this.horizonMs) / Math.max(1, this.limit);
    const untilResetMs = Math.max(0, (this.resetAt ?? now) - now);
    return Math.min(untilResetMs / Math.max(1, available + 1), this.horizonMs / Math.max(1, this.limit));
  }

  private adviseWhenSpent(missing: number, inFlight: number, now: number): Partial<Advice> {
    const expiryAt = this.expiryAt(missing, now);
    const probeAt = inFlight > 0 ? this.lastSentAt + PROBE_PATIENCE_MS : -Infinity;
    if (this.resetAt !== undefined && this.resetAt < expiryAt) {
      return { refusedUntil: this.resetAt, busyUntil: Math.min(probeAt, expiryAt) };
    }
    // An answer may yet show that the window was a fixed one, and has started again.
    if (this.windowMs !== undefined && inFlight > 0) return { busyUntil: expiryAt };
    if (expiryAt < Infinity) return { refusedUntil: expiryAt };
    // Nothing says when room returns, so one call has to ask.
    return { busyUntil: probeAt, spreadUntil: (this.hits[0] ?? -Infinity) + SECOND_MS };
  }

  /** When `units` more will have left the window, or the spending of others has. */
  private expiryAt(units: number, now: number): number {
    if (this.windowMs === undefined) return Infinity;
    const ownAt = this.hits[this.hits.length - this.countLive(now) + units - 1] ?? Infinity;
    return Math.min(ownAt, this.liveOthers(now) > 0 ? this.readAt : Infinity) + this.windowMs;
  }

  private available(now: number): number {
    return this.limit - this.liveOthers(now) - this.countLive(now);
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
