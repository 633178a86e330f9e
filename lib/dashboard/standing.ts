import {
  RateLimitConfigError,
  type ConsumeOptions,
  type PolicyDescription,
  type RateLimiter,
  type RateLimitResult,
} from '../index.js';
import { inBatches } from './reading.js';

interface Count {
  readonly used: number;
  /** Set for a sliding window. */
  readonly windowMs?: number | undefined;
}

/** What is known of a budget whose terms come from the client's requests, which the dashboard does not have. */
interface PartialStanding {
  readonly dependsOn: 'plan' | 'period' | 'route' | 'url';
  /** One for each window that the client has used. Absent if the count itself depends on those terms. */
  readonly counts?: readonly Count[];
}

/** No client reaches this limit, so what is missing from it is the client's count. */
const HUGE_LIMIT = 2 ** 40;

/** Resolves to undefined if `inspect` needs more terms than it was given. */
type Inspect = (terms: ConsumeOptions) => Promise<RateLimitResult | undefined>;

async function countIn(inspect: Inspect, windowMs: number | undefined): Promise<Count | undefined> {
  const found = await inspect({ limit: HUGE_LIMIT, windowMs });
  // A ban hides the count, and so does a factor that lifts the limit altogether.
  if (found === undefined || !found.allowed || found.limit === Infinity) return undefined;
  return { used: found.limit - found.remaining, windowMs };
}

async function standingUnderPlans(
  inspect: Inspect,
  { windowMs, planWindowsMs = [] }: PolicyDescription,
): Promise<RateLimitResult | PartialStanding> {
  const windows = [...new Set([windowMs, ...planWindowsMs])];
  // An override with a limit of its own replaces the plan's limit, but not its window.
  const overridden = await inBatches(windows, (it) => inspect({ windowMs: it }));
  const [inUse, ...others] = overridden.filter((it) => it !== undefined && it.remaining < it.limit);
  if (inUse !== undefined && others.length === 0) return inUse;

  const found = await inBatches(windows, (it) => countIn(inspect, it));
  const counts = found.filter((it) => it !== undefined);
  if (counts.length < found.length) return { dependsOn: 'plan' };
  return { dependsOn: 'plan', counts: counts.filter(({ used }) => used > 0) };
}

/** Where a subject stands with one budget, as far as that can be known without a request of theirs. */
export async function standingOf(
  limiter: RateLimiter,
  policy: PolicyDescription,
  subject: string,
): Promise<RateLimitResult | PartialStanding> {
  const { name, route, per, algorithm, limit } = policy;
  const inspect: Inspect = (terms) =>
    limiter.inspect(name, { subject }, { route, ...terms }).catch((error: unknown) => {
      if (error instanceof RateLimitConfigError) return undefined;
      throw error;
    });

  const exact = await inspect({});
  if (exact !== undefined) return exact;
  if (per !== 'subject') return { dependsOn: per };
  if (algorithm === 'quota' && !(await inspect({ limit: HUGE_LIMIT }))) return { dependsOn: 'period' };
  // The limit of a token bucket is its refill rate, so no count can be read without it.
  if (algorithm === 'token-bucket' || limit !== undefined) return { dependsOn: 'plan' };
  return standingUnderPlans(inspect, policy);
}
