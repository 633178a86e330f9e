import type { Decision } from '../limiter/decision.js';
import { isLongWait, type RefusalResponse } from './respond.js';

const SLOTS = 256;

const haveSameTerms = (one: Decision, other: Decision): boolean =>
  one.policy === other.policy &&
  one.blocked === other.blocked &&
  one.limit === other.limit &&
  one.windowMs === other.windowMs &&
  one.meter === other.meter &&
  one.burst === other.burst &&
  one.period === other.period;

/** Serializes refusals. A flood repeats the same few bodies, so those are cached. */
export class RefusalTexts {
  /** Indexed by the wait in seconds. */
  private readonly recent = new Array<{ decision: Decision; wait: number; text: string } | undefined>(SLOTS);

  of(response: RefusalResponse): string {
    const { refusal } = response;
    if (!response.repeats || refusal.kind === 'outage' || refusal.decision.neverFits || isLongWait(refusal))
      return JSON.stringify(response.body);
    const { decision, retryAfterSeconds: wait } = refusal;
    const known = this.recent[wait % SLOTS];
    if (known?.wait === wait && haveSameTerms(known.decision, decision)) return known.text;
    const text = JSON.stringify(response.body);
    this.recent[wait % SLOTS] = { decision, wait, text };
    return text;
  }
}
