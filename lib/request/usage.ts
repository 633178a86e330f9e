import type { HttpRequest } from '../core/http.js';
import { standingOf } from '../limiter/decision.js';
import type { Asker } from '../limiter/hits.js';
import { peek } from '../limiter/limiter.js';
import type { Policy } from '../policy/policy.js';
import { FREE } from '../routes/route.js';
import type { CallParts } from './call.js';

/** Where a caller stands with one policy. */
export interface Usage {
  readonly policy: string;
  readonly limit: number;
  /** The units that would pass now. */
  readonly remaining: number;
  /** The time until `remaining` grows. For a quota, that is its renewal. */
  readonly resetMs: number;
}

/** The enforced policies that have one budget for the request's caller, whichever routes they cover. */
export async function usageOf(
  parts: Pick<CallParts, 'limiter' | 'hits' | 'subjects' | 'callerOf'>,
  policies: Iterable<Policy>,
  request: HttpRequest,
): Promise<Usage[]> {
  const caller = parts.callerOf(request);
  caller.identify();
  const { address } = caller;
  const hasKey = (policy: Policy): boolean => {
    try {
      return parts.subjects.ofRequest(policy, request, address) !== undefined;
    } catch {
      // The key is in the body of another route's requests.
      return false;
    }
  };
  const failures: unknown[] = [];
  const results = new Map<unknown, unknown>();
  const asker: Asker = {
    request,
    address,
    isGuarded: true,
    evaluate: (term) => (results.has(term) ? results : results.set(term, term(request))).get(term),
    fail: (error) => failures.push(error),
  };
  const own = [...policies].filter((it) => it.per === 'subject' && !it.shadow && hasKey(it));
  const hits = await parts.hits.ofRequest(own, FREE, asker);
  if (failures.length > 0) throw failures[0];
  const decisions = await peek(parts.limiter, hits);
  return decisions.map((it) => ({ policy: it.policy, ...standingOf(it), resetMs: it.resetMs }));
}
