import type { Decision } from '../limiter/decision.js';
import { byTermsAlone, type RefusalResponse } from './respond.js';

const SLOTS = 256;

const haveSameTerms = (one: Decision, other: Decision): boolean =>
  one.policy === other.policy &&
  one.limit === other.limit &&
  one.windowMs === other.windowMs &&
  one.meter === other.meter &&
  one.burst === other.burst &&
  one.period === other.period;

/** Turns refusals into JSON. A flood repeats a few, and those are written once. */
export function refusalTexts(contract: { readonly refuse: object }): (response: RefusalResponse) => string {
  const repeats = byTermsAlone.has(contract.refuse);
  const recent = new Array<{ decision: Decision; wait: number; text: string } | undefined>(SLOTS);
  return (response) => {
    const { refusal } = response;
    if (!repeats || refusal.kind === 'outage') return JSON.stringify(response.body);
    const { decision, retryAfterSeconds: wait } = refusal;
    const known = recent[wait % SLOTS];
    if (known?.wait === wait && haveSameTerms(known.decision, decision)) return known.text;
    return (recent[wait % SLOTS] = { decision, wait, text: JSON.stringify(response.body) }).text;
  };
}
