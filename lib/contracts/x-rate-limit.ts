import { slowestViolated, type Decision } from '../limiter/decision.js';
import { sizeOf } from '../meters/hit.js';
import type { Contract, HeaderDescription } from './contract.js';

/** Decides which of several admitted budgets a response shows. */
export type IsBetter = (candidate: Decision, shown: Decision) => boolean;

/** The `X-RateLimit` pair for the budget that refused, or else for the first that `isBetter` cannot improve on. */
export function xRateLimitHeaders(isBetter: IsBetter): Contract['headers'] {
  return (decisions) => {
    const { allowed, limit, burst, remaining } =
      slowestViolated(decisions) ?? decisions.reduce((shown, it) => (isBetter(it, shown) ? it : shown));
    return {
      'X-RateLimit-Limit': `${sizeOf(limit, burst)}`,
      'X-RateLimit-Remaining': `${allowed ? remaining : 0}`,
    };
  };
}

export const hasLessLeft: IsBetter = (candidate, shown) => candidate.remaining < shown.remaining;

export const describeXRateLimit = (budget: string): Record<string, HeaderDescription> => ({
  'X-RateLimit-Limit': {
    type: 'integer',
    description: `The limit of ${budget}; on a 429, of the one that refused.`,
  },
  'X-RateLimit-Remaining': { type: 'integer', description: 'How much of that limit would pass now.' },
});
