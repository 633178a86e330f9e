import { atOnce } from '../core/maybe-promise.js';
import { memoize } from '../core/memoize.js';
import { invalid, readFlag, readOptions } from '../core/validation.js';
import { slowestViolated } from '../limiter/decision.js';
import { sizeOf } from '../meters/hit.js';
import type { Contract, HeaderValues, Refusal } from './contract.js';

export interface ThrottlerContractOptions {
  /** The 429's `message`, or a function that writes it. Unlike throttler's, the function gets no execution context. */
  errorMessage?: string | ((refusal: Refusal) => string);
  /** With false, the only header is the `Retry-After` that every refusal has. Default: true. */
  setHeaders?: boolean;
  /** Default: `'X-RateLimit'`. */
  headerPrefix?: string;
}

/** The characters that a header name may contain. */
const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;

/** Policy `ip` stands for the throttler named `default`, whose headers have no suffix. */
const suffixOf = (policy: string): string => (policy === 'ip' || policy === 'default' ? '' : `-${policy}`);

/** The headers and body of `@nestjs/throttler`. */
export function throttlerContract(options: ThrottlerContractOptions = {}): Contract {
  const {
    errorMessage = 'ThrottlerException: Too Many Requests',
    setHeaders = true,
    headerPrefix: prefix = 'X-RateLimit',
  } = readOptions(options, 'throttlerContract()', ['errorMessage', 'setHeaders', 'headerPrefix']);
  const hasHeaders = readFlag(setHeaders, 'throttlerContract(): setHeaders');
  if (!TOKEN.test(prefix))
    throw invalid('throttlerContract(): headerPrefix', "the start of a header's name", prefix);
  const namesOf = memoize((policy) => ({
    limit: `${prefix}-Limit${suffixOf(policy)}`,
    remaining: `${prefix}-Remaining${suffixOf(policy)}`,
    reset: `${prefix}-Reset${suffixOf(policy)}`,
  }));
  const described = (description: string) => ({ type: 'integer', description }) as const;

  return {
    checkPolicies(names) {
      const unfit = hasHeaders ? names.find((name) => !TOKEN.test(name)) : undefined;
      if (unfit) throw invalid("A policy's name under throttlerContract()", "fit for a header's name", unfit);
    },
    headers(decisions) {
      const headers: HeaderValues = {};
      // Throttler goes from the shortest window up, and stops at the first that refuses.
      const shownBelowMs = slowestViolated(decisions)?.windowMs ?? Infinity;
      for (const { policy, allowed, limit, burst, remaining, resetMs, windowMs } of hasHeaders
        ? decisions
        : []) {
        if (!allowed || windowMs >= shownBelowMs) continue;
        const names = namesOf(policy);
        headers[names.limit] = `${sizeOf(limit, burst)}`;
        headers[names.remaining] = `${remaining}`;
        headers[names.reset] = `${Math.ceil(resetMs / 1000)}`;
      }
      return headers;
    },
    refuse(refusal) {
      if (refusal.kind === 'outage') return { body: { statusCode: 503, message: 'Service Unavailable' } };
      const message =
        typeof errorMessage === 'function'
          ? atOnce(errorMessage(refusal), 'errorMessage', 'a text')
          : errorMessage;
      const named = hasHeaders ? refusal.violated.map(({ policy }) => `Retry-After${suffixOf(policy)}`) : [];
      const headers = Object.fromEntries(named.map((name) => [name, `${refusal.retryAfterSeconds}`]));
      return { body: { statusCode: 429, message }, headers };
    },
    openApi: {
      headers: hasHeaders
        ? {
            [`${prefix}-Limit`]: described(
              'The limit of policy `ip`. Other policies add `-` and their name.',
            ),
            [`${prefix}-Remaining`]: described('How much of that limit would pass now.'),
            [`${prefix}-Reset`]: described('The seconds until more of it would.'),
          }
        : {},
      body: {
        type: 'object',
        required: ['statusCode', 'message'],
        properties: { statusCode: { type: 'integer', enum: [429, 503] }, message: { type: 'string' } },
      },
    },
  };
}
