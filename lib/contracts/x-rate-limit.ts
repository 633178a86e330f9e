import { sizeOf, slowestViolated, type Decision } from '../limiter/decision.js';
import type { Contract, HeaderDescription } from './contract.js';

/** Picks the one decision that a response shows. */
export type Choose = (decisions: readonly Decision[]) => Decision;

/** The `headers` functions that show one decision's figures and nothing else, each with its choice. */
export const choices = new WeakMap<object, Choose>();

/** The `X-RateLimit` pair for the budget that refused, or else for the first that `isBetter` cannot improve on. */
export function xRateLimitHeaders(
  isBetter: (candidate: Decision, shown: Decision) => boolean,
): Contract['headers'] {
  const choose: Choose = (decisions) => {
    let shown = decisions[0]!;
    for (const decision of decisions) {
      if (!decision.allowed) return slowestViolated(decisions)!;
      if (isBetter(decision, shown)) shown = decision;
    }
    return shown;
  };
  const headers: Contract['headers'] = (decisions) => {
    const { allowed, limit, burst, remaining } = choose(decisions);
    return {
      'X-RateLimit-Limit': `${sizeOf(limit, burst)}`,
      'X-RateLimit-Remaining': allowed ? `${remaining}` : '0',
    };
  };
  choices.set(headers, choose);
  return headers;
}

export const hasLessLeft = (candidate: Decision, shown: Decision): boolean =>
  candidate.remaining < shown.remaining;

export const describeXRateLimit = (budget: string): Record<string, HeaderDescription> => ({
  'X-RateLimit-Limit': {
    type: 'integer',
    description: `The limit of ${budget}; on a 429, of the one that refused.`,
  },
  'X-RateLimit-Remaining': { type: 'integer', description: 'How much of that limit would pass now.' },
});
