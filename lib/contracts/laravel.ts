import { readFlag, readOptions } from '../core/validation.js';
import type { Contract } from './contract.js';
import { describeXRateLimit, xRateLimitHeaders } from './x-rate-limit.js';

export interface LaravelContractOptions {
  /** Adds a random delay to the `Retry-After` of a 429. Default: false. */
  jitter?: boolean;
}

/** The headers and body of Laravel's throttle middleware. */
export function laravelContract(options: LaravelContractOptions = {}): Contract {
  const { jitter = false } = readOptions(options, 'laravelContract()', ['jitter']);
  return {
    jitter: readFlag(jitter, 'laravelContract(): jitter'),
    headers: xRateLimitHeaders(),
    refuse({ kind, nowMs, retryAfterSeconds }) {
      if (kind === 'outage') return { body: { message: 'Service Unavailable' } };
      const headers = { 'X-RateLimit-Reset': String(Math.ceil(nowMs / 1000) + retryAfterSeconds) };
      return { body: { message: 'Too Many Attempts.' }, headers };
    },
    openApi: {
      headers: {
        ...describeXRateLimit('the budget with least left'),
        'X-RateLimit-Reset': {
          type: 'integer',
          description: 'The Unix time, in seconds, at which the wait ends.',
          refusalOnly: true,
        },
      },
      body: { type: 'object', required: ['message'], properties: { message: { type: 'string' } } },
    },
  };
}
