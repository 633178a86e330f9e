import { Caller, type CallerRules } from '../caller/caller.js';
import type { Subjects } from '../caller/subjects.js';
import { isRequest, type HttpRequest } from '../core/http.js';
import { configError, invalid } from '../core/validation.js';
import { standingOf, type Decision } from './decision.js';
import type { HitContext, Hits } from './hits.js';
import { peek, type Limiter } from './limiter.js';
import type { Policy } from '../policy/policy.js';
import type { RouteTable } from '../routes/route-table.js';
import { FREE, fullNameOf, policiesOf } from '../routes/route.js';
import type { PolicyHit } from './store.js';
import { sizeOf, UNLIMITED } from '../meters/hit.js';
import { meterOf } from '../meters/meters.js';

/** A client's usage of one budget. */
export interface Usage {
  readonly policy: string;
  /** Set for a budget that a decorator gives a route. A controller's budget shows its first route. */
  readonly route?: string;
  /** `'requests'`, unless the policy names another. */
  readonly unit: string;
  /**
   * The limit per window or period, or of concurrent requests. `Infinity` if there is none, which JSON turns into
   * `null`.
   */
  readonly limit: number;
  /** The units used. For a quota, this can exceed the limit. */
  readonly used: number;
  /** The units that are still available. For a token bucket, that is out of `burst`. */
  readonly remaining: number;
  /** The time until `remaining` increases. For a quota, that is when it renews. */
  readonly resetMs: number;
  /** For a sliding window and a token bucket. */
  readonly windowMs?: number;
  /** The capacity of a token bucket. */
  readonly burst?: number;
  /** A quota's current period. */
  readonly period?: { readonly start: Date; readonly end: Date };
  /** Set for a concurrency limit. */
  readonly concurrent?: true;
}

/** A spent budget shows only that nothing remains. Asked as if it had no limit, a quota shows all of its use. */
async function usedOf(
  limiter: Limiter,
  hit: PolicyHit,
  { limit, burst, remaining }: Decision,
): Promise<number> {
  const used = sizeOf(limit, burst) - remaining;
  if (remaining > 0 || hit.period === undefined) return used;
  const [open] = await peek(limiter, [{ ...hit, limit: UNLIMITED, ignoresOverride: true }]);
  return open?.limit === UNLIMITED && !open.banned ? UNLIMITED - open.remaining : used;
}

/** Undefined if an outage lets the policy's requests pass. */
async function describe(limiter: Limiter, hit: PolicyHit, route?: string): Promise<Usage | undefined> {
  const [decision] = await peek(limiter, [hit]);
  if (decision === undefined) return undefined;
  const { policy, unit = 'requests', resetMs, windowMs, burst } = decision;
  const { period } = hit;
  const common = {
    policy,
    ...(route && { route }),
    unit,
    ...standingOf(decision),
    used: await usedOf(limiter, hit, decision),
    resetMs,
  };
  if (period) return { ...common, period: { start: new Date(period.startMs), end: new Date(period.endMs) } };
  if (meterOf(decision).isSlot) return { ...common, concurrent: true };
  return { ...common, windowMs, ...(burst && { burst }) };
}

interface UsageParts extends CallerRules {
  readonly limiter: Limiter;
  readonly hits: Hits;
  readonly subjects: Subjects;
  readonly table: RouteTable;
  readonly settings: { readonly policies: ReadonlyMap<string, Policy> };
}

/** A budget, with its route if it is a decorator's. */
type Listed = readonly [budget: Policy, route?: string];

/**
 * One that is enforced, and counts once for each client. Those of logins would tell an attacker how many attempts are
 * left.
 */
const isForClients = ({ per, shadow, origin }: Policy): boolean =>
  per === 'subject' && !shadow && origin === undefined;

/** The budgets that routes use: the policies in their order, and then those of decorators. */
function budgetsOf({ table, settings }: UsageParts): Listed[] {
  const byId = new Map<string, Listed>();
  // The last stands for whatever middleware serves.
  for (const route of [...table.routes, table.undeclared('GET', '/')]) {
    for (const budget of policiesOf(route))
      if (!byId.has(budget.id)) byId.set(budget.id, [budget, fullNameOf(route)]);
  }
  const declared = [...settings.policies.values()].filter(({ id }) => byId.delete(id));
  return [...declared.map((policy): Listed => [policy]), ...byId.values()].filter(([it]) => isForClients(it));
}

function contextOf(request: HttpRequest, caller: HitContext['caller']): HitContext {
  const results = new Map<unknown, unknown>();
  return {
    incoming: request,
    request,
    params: undefined,
    caller,
    isGuarded: true,
    evaluate: (term) => (results.has(term) ? results : results.set(term, term(request))).get(term),
    fail: () => undefined,
  };
}

function subjectIn({ subjects }: UsageParts, budget: Policy, context: HitContext): string | undefined {
  try {
    return subjects.ofRequest(budget, context);
  } catch {
    // The key is in the body of another route's requests.
    return undefined;
  }
}

function ofRequest(parts: UsageParts, request: HttpRequest): [HitContext, Listed[]] {
  const caller = new Caller({ incoming: request, request }, parts);
  caller.identify();
  const context = contextOf(request, caller);
  return [context, budgetsOf(parts).filter(([budget]) => subjectIn(parts, budget, context) !== undefined)];
}

/** `given` stands for a request with no headers. It has no IP address, so a key that depends on one is left out. */
function ofUser(parts: UsageParts, given: unknown): [HitContext, Listed[]] {
  if (typeof given !== 'object' || given === null)
    throw invalid('The argument of usage()', 'a request, or { user }', given);
  const request = { headers: {}, ...given } as HttpRequest;
  const context = contextOf(request, { address: '192.0.2.1' });
  const elsewhere = contextOf(request, { address: '192.0.2.2' });
  const candidates = budgetsOf(parts);
  const own = candidates.filter(([budget]) => {
    const subject = subjectIn(parts, budget, context);
    return subject !== undefined && subject === subjectIn(parts, budget, elsewhere);
  });
  if (own.length > 0 || !candidates.some(([{ stage }]) => stage === 'after-auth')) return [context, own];
  throw configError(
    'RL_MISSING_ARGUMENT',
    'usage() found no id or key in its argument. Pass a request, or { user } with the object that ' +
      'authentication puts in request.user.',
  );
}

/** Where the client of a request, or `{ user }`, stands with each budget that routes use. */
export async function usageOf(parts: UsageParts, given: unknown): Promise<Usage[]> {
  const { limiter, hits } = parts;
  await limiter.whenSwitchesAreCurrent();
  const [context, budgets] = isRequest(given) ? ofRequest(parts, given) : ofUser(parts, given);
  const usages = budgets.map(async ([budget, route]) => {
    const failures: unknown[] = [];
    const hit = await hits.sourceOf(
      budget,
      FREE.route,
    )({ ...context, fail: (error) => failures.push(error) });
    if (failures.length === 0) return hit && describe(limiter, hit, route);
    // A decorator's function may read what only the requests of its route have.
    if (route === undefined) throw failures[0];
    return undefined;
  });
  return (await Promise.all(usages)).filter((usage) => usage !== undefined);
}
