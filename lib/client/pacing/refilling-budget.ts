import type { Advice } from './advice.js';
import type { Count } from './answer.js';
import { Budget } from './budget.js';

/** Until two readings show what a call costs, it is taken to cost this share of a weighted budget. */
const GUESSED_SHARE = 0.01;
/** A cheap call lowers the expected cost by no more than this, since the next may be costly again. */
const COST_DECAY = 0.8;
/** Calls that are never answered are remembered no further back. */
const MAX_UNREAD = 10_000;

/** A budget that refills evenly: the last reading, plus what has refilled, less the calls that were sent since. */
export class RefillingBudget extends Budget {
  private size = 0;
  private unitsPerMs = Infinity;
  private unitsPerCall = 1;
  private last: { readonly remaining: number; readonly sentAt: number; readonly readAt: number } | undefined;
  /** When each call was sent that the last reading may not show. */
  private unread: number[] = [];

  override advise(_cost: number, now: number): Partial<Advice> {
    const { last, unread, unitsPerCall, unitsPerMs } = this;
    if (last === undefined) return {};
    const missing = (unread.length + 1) * unitsPerCall - last.remaining;
    const roomAt = last.readAt + missing / unitsPerMs;
    if (missing <= 0 || roomAt <= now) return {};
    return this.inFlight > 0 ? { busyUntil: roomAt } : { refusedUntil: roomAt };
  }

  override noteSent(cost: number, now: number): void {
    super.noteSent(cost, now);
    const { last, unread, unitsPerCall, unitsPerMs, size } = this;
    if (last === undefined) return;
    // A budget that is full refills no further.
    if (last.remaining - unread.length * unitsPerCall + (now - last.readAt) * unitsPerMs >= size)
      this.last = {
        ...last,
        readAt: now - (size - last.remaining + unread.length * unitsPerCall) / unitsPerMs,
      };
    if (unread.push(now) > MAX_UNREAD) unread.shift();
  }

  override correct(count: Count, spent: number, sentAt: number, now: number): void {
    super.correct(count, spent, sentAt, now);
    const { limit = this.size, remaining, fullInMs, weighted, resetMs = 0 } = count;
    // The answer to an earlier call tells less than the last reading did.
    if (sentAt < (this.last?.sentAt ?? -Infinity)) return;
    this.size = limit;
    if (fullInMs && remaining < limit) this.unitsPerMs = (limit - remaining) / fullInMs;

    // Of the calls that left at that very moment, only the answered one is sure to have been counted.
    const earlier = this.unread.filter((at) => at < sentAt).length;
    const shown = this.unread.splice(0, earlier + (this.unread[earlier] === sentAt ? 1 : 0)).length;
    if (weighted && spent > 0) this.learnCost(remaining, shown, sentAt);
    // A refusal's wait promises room for one call.
    const promised = spent === 0 && resetMs > 0 ? this.unitsPerCall - resetMs * this.unitsPerMs : 0;
    this.last = { remaining: Math.max(remaining, promised), sentAt, readAt: now };
  }

  /** What is missing beyond the last reading and its refill was spent by the `calls` that this reading adds. */
  private learnCost(remaining: number, calls: number, sentAt: number): void {
    const { last, size } = this;
    if (last === undefined) {
      this.unitsPerCall = Math.max(1, Math.min(size - remaining, size * GUESSED_SHARE));
    } else if (calls > 0) {
      const refilled = sentAt > last.sentAt ? (sentAt - last.sentAt) * this.unitsPerMs : 0;
      const each = (Math.min(size, last.remaining + refilled) - remaining) / calls;
      this.unitsPerCall = Math.max(1, each, this.unitsPerCall * COST_DECAY);
    }
  }
}
