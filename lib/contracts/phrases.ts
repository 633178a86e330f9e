// The phrases that the messages of the scoped and the IETF contract share.
import type { Language } from '../core/duration-words.js';
import type { Decision } from '../limiter/decision.js';
import { sizeOf } from '../meters/hit.js';
import { meterOf } from '../meters/meters.js';
import type { Refusal } from './contract.js';

const WORDS = {
  en: {
    request: 'request',
    requests: 'requests',
    for: 'for',
    atOnce: 'at once',
    renews: 'The limit renews',
    retry: 'Retry',
    on: (date: string[], time: string) => `on ${date.join('-')} at ${time} UTC`,
  },
  pt: {
    request: 'requisicao',
    requests: 'requisicoes',
    for: 'para',
    atOnce: 'de uma vez',
    renews: 'O limite renova',
    retry: 'Tente novamente',
    on: (date: string[], time: string) => `em ${date.toReversed().join('/')} as ${time} UTC`,
  },
};

/** An app names its unit in the plural, and the singular cannot be derived, so one of them is `1 per day for exports`. */
function amountIn(language: Language, count: number, unit: string | undefined, span: string): string {
  const words = WORDS[language];
  if (count !== 1) return `${count} ${unit ?? words.requests} ${span}`;
  return unit === undefined || unit === words.requests
    ? `1 ${words.request} ${span}`
    : `1 ${span} ${words.for} ${unit}`;
}

/** Such as `120 requests per minute`. */
export const limitIn = (language: Language, decision: Decision): string =>
  amountIn(language, decision.limit, decision.unit, meterOf(decision).span(decision, language));

/** The most that one request may cost: the limit, or the burst of a token bucket. */
export function largestCostIn(language: Language, decision: Decision): string {
  const size = sizeOf(decision.limit, decision.burst);
  return size === decision.limit
    ? limitIn(language, decision)
    : amountIn(language, size, decision.unit, WORDS[language].atOnce);
}

/** The store's wait, added to this process's clock, can overshoot the end of a period by this much. */
const CLOCK_SLACK_MS = 1000;

/** A token bucket that is deep in debt can refill later than any date that has four digits for its year. */
const LAST_MINUTE_MS = Date.UTC(9999, 11, 31, 23, 59);

/** The sentence that gives the end of a long wait as a date and a time, rounded up to the minute. */
export function endOfWaitIn(language: Language, refusal: Refusal): string {
  const words = WORDS[language];
  const waitMs = refusal.kind === 'outage' ? 1000 * refusal.retryAfterSeconds : refusal.decision.retryAfterMs;
  const endMs = Math.ceil((refusal.nowMs + waitMs - CLOCK_SLACK_MS) / 60_000) * 60_000;
  const iso = new Date(Math.min(endMs, LAST_MINUTE_MS)).toISOString();
  const when = words.on(iso.slice(0, 10).split('-'), iso.slice(11, 16));
  return `${refusal.kind === 'quota' ? words.renews : words.retry} ${when}.`;
}
