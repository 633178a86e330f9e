import { RateLimitConfigError } from '../../core/validation.js';
import { sizeOf } from '../../meters/hit.js';
import type { Policy } from '../../policy/policy.js';
import type { Decision } from '../decision.js';
import { peek, type Limiter } from '../limiter.js';
import type { BucketOptions, ConsumeOptions, NamedHits, SubjectRef } from '../named-hits.js';
import { MAX_WINDOWS, type PlanWindows } from '../plan-windows.js';
import type { PolicyHit } from '../store.js';

const ROOMY = 2 ** 40;

/** A peek that shows whether a bucket has anything in it. A token bucket refills as slowly as it can. */
const probeOf = (hit: PolicyHit): PolicyHit => ({
  ...hit,
  budget: { ...hit.budget, ban: undefined, onStoreFailure: 'allow' },
  ...(hit.budget.burst === undefined ? { limit: ROOMY, burst: undefined } : { limit: 1, burst: ROOMY }),
  ignoresOverride: true,
});

/** Finds a subject's buckets under a policy with plans, whose windows only a request could give. */
export class PlanBuckets {
  constructor(
    private readonly limiter: Limiter,
    private readonly hits: NamedHits,
    private readonly windows: PlanWindows,
  ) {}

  /** The windows of its plans that this process knows of, apart from the policy's own, shortest first. */
  windowsOf(policy: Policy): number[] {
    const known = typeof policy.limit === 'function' ? this.windows.known(policy) : [];
    return known.filter((windowMs) => windowMs !== policy.windowMs).sort((one, other) => one - other);
  }

  /** A hit on each bucket that the subject may have, under any plan that the fleet has met. */
  async all(caller: string, name: string, who: SubjectRef, options: BucketOptions): Promise<PolicyHit[]> {
    const policy = this.hits.budgetOf(caller, name, options.route);
    const windows = typeof policy.limit === 'function' ? await this.windows.of(policy) : [];
    if (windows.length >= MAX_WINDOWS && options.windowMs === undefined) {
      throw new RateLimitConfigError(
        `${caller}: the plans of policy '${name}' have too many windows to try them all. ` +
          "Give the subject's as { windowMs }.",
      );
    }
    return this.hits.bucketsOf(caller, name, who, options, windows);
  }

  /** Rejects if the subject's count is in another bucket than `found` is about, because `options` leave out a plan's terms. */
  async checkTerms(
    caller: string,
    budget: Policy,
    found: Decision,
    who: SubjectRef,
    options: ConsumeOptions,
  ): Promise<void> {
    if (typeof this.limiter.switches.limitOf(budget) !== 'function') return;
    if (options.windowMs !== undefined && options.burst !== undefined) return;
    const isUntouched = found.remaining === sizeOf(found.limit, found.burst);
    if (!isUntouched && this.windows.known(budget).length === 0) return;
    const buckets = await this.all(caller, budget.name, who, options);
    const probed = buckets.length > 1 ? await peek(this.limiter, buckets.map(probeOf)) : [];
    const inUse = probed.filter(
      ({ limit, burst, remaining }) => sizeOf(limit, burst) === ROOMY && remaining < ROOMY,
    );
    const inWindow = inUse.filter(({ windowMs }) => windowMs === budget.windowMs);
    const inOtherWindow =
      options.windowMs === undefined ? inUse.find((it) => !inWindow.includes(it)) : undefined;
    const lacksBurst = isUntouched && found.burst === undefined;
    const missed =
      inOtherWindow ?? (lacksBurst ? inWindow.find(({ burst }) => burst !== undefined) : undefined);
    if (missed === undefined) return;
    const terms = `windowMs: ${missed.windowMs}${missed.burst !== undefined && !budget.burst ? ', burst' : ''}`;
    throw new RateLimitConfigError(
      `${caller}: this subject has counted under a plan of policy '${budget.name}' with terms of its own. ` +
        `Give those of its plan, such as { limit, ${terms} }.`,
    );
  }
}
