import type { Policy } from '../policy/policy.js';
import { createRoute } from '../routes/route.js';
import { Call, type CallHost } from './call.js';
import type { HttpRequest } from '../core/http.js';

/** Where a caller stands with one policy. */
export interface Usage {
  readonly policy: string;
  readonly limit: number;
  /** The units that would pass now. */
  readonly remaining: number;
  /** The time until `remaining` grows. For a quota, that is its renewal. */
  readonly resetMs: number;
}

const NO_ROUTE = createRoute(
  { name: 'usage', method: '', path: '', identity: '', handler: undefined },
  { beforeAuth: [], afterAuth: [], cost: 1, exemption: undefined },
);

/** The enforced policies that have one budget for the request's caller, whichever routes they cover. */
export async function usageOf(
  host: CallHost,
  policies: Iterable<Policy>,
  request: HttpRequest,
): Promise<Usage[]> {
  const call = new Call(host, request);
  call.reached = true;
  call.caller.identify(request);
  const hasKey = (policy: Policy): boolean => {
    try {
      return host.subjects.ofRequest(policy, request, call.address) !== undefined;
    } catch {
      // The key is in the body of another route's requests.
      return false;
    }
  };
  const own = [...policies].filter((it) => it.per === 'subject' && !it.shadow && hasKey(it));
  const hits = await host.hitBuilder.build(own, NO_ROUTE, undefined, call);
  call.throwIfFailed();
  const decisions = await host.limiter.peek(hits.map((hit) => ({ ...hit, shadow: false })));
  return decisions.map(({ policy, limit, remaining, resetMs }) => ({ policy, limit, remaining, resetMs }));
}
