import { WARY_GAP_MS, type Advice } from './advice.js';

/** For this long after a hold, calls return one by one. */
const RECOVERY_MS = 1000;

/** The wait that a refusal imposes on every call that it concerns. */
export class Hold {
  until = -Infinity;
  private since = -Infinity;
  private lastSentAt = -Infinity;

  /** A call sent after the last refusal brings newer word; one that was in flight beside it can only add. */
  impose(until: number, sentAt: number, now: number): void {
    this.until = this.predates(sentAt) ? until : Math.max(this.until, until);
    this.since = now;
  }

  /** Ends the hold if a call that was sent during it got through. */
  lift(sentAt: number, now: number): void {
    if (this.predates(sentAt)) this.until = Math.min(this.until, now);
  }

  predates(sentAt: number): boolean {
    return this.since <= sentAt;
  }

  noteSent(now: number): void {
    this.lastSentAt = now;
  }

  advise(now: number): Partial<Advice> {
    if (now >= this.until + RECOVERY_MS) return {};
    return { refusedUntil: this.until, spreadUntil: this.lastSentAt + WARY_GAP_MS };
  }
}
