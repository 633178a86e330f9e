import { slowestViolated, type IsBetter } from '../limiter/decision.js';
import { sizeOf } from '../meters/hit.js';
import type { Contract, HeaderDescription, HeaderValues } from './contract.js';

/** The `headers` functions that show one budget's pair and nothing else, each with its way to choose the budget. */
export const choices = new WeakMap<object, IsBetter>();

export const pairOf = (size: number, remaining: number): HeaderValues => ({
  'X-RateLimit-Limit': `${size}`,
  'X-RateLimit-Remaining': `${remaining}`,
});

/** The `X-RateLimit` pair for the budget that refused, or else for the first that `isBetter` cannot improve on. */
export function xRateLimitHeaders(isBetter: IsBetter): Contract['headers'] {
  const headers: Contract['headers'] = (decisions) => {
    const { allowed, limit, burst, remaining } =
      slowestViolated(decisions) ?? decisions.reduce((shown, it) => (isBetter(it, shown) ? it : shown));
    return pairOf(sizeOf(limit, burst), allowed ? remaining : 0);
  };
  choices.set(headers, isBetter);
  return headers;
}

export const hasLessLeft: IsBetter = (candidate, shown) => candidate.remaining < shown.remaining;

export const describeXRateLimit = (budget: string): Record<string, HeaderDescription> => ({
  'X-RateLimit-Limit': {
    type: 'integer',
    description: `The limit of ${budget}; on a 429, of the one that refused.`,
  },
  'X-RateLimit-Remaining': { type: 'integer', description: 'How much of that limit would pass now.' },
});
