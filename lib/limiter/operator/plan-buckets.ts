import { configError } from '../../core/validation.js';
import { sizeOf } from '../../meters/hit.js';
import type { Policy } from '../../policy/policy.js';
import type { Decision } from '../decision.js';
import { peek, type Limiter } from '../limiter.js';
import type { BucketOptions, ConsumeOptions, NamedHits, SubjectRef } from '../named-hits.js';
import { MAX_WINDOWS, type PlanWindows } from '../plan-windows.js';
import type { PolicyHit } from '../store.js';

const HUGE_LIMIT = 2 ** 40;

/** A peek that shows whether a bucket has anything in it. A token bucket refills as slowly as it can. */
const probeOf = (hit: PolicyHit): PolicyHit => ({
  ...hit,
  budget: { ...hit.budget, ban: undefined, onStoreFailure: 'allow' },
  ...(hit.budget.burst === undefined
    ? { limit: HUGE_LIMIT, burst: undefined }
    : { limit: 1, burst: HUGE_LIMIT }),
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

  /** A hit on each bucket that the subject may have, under any plan that any process has seen. */
  async all(caller: string, name: string, who: SubjectRef, options: BucketOptions): Promise<PolicyHit[]> {
    const policy = this.hits.budgetOf(caller, name, options.route);
    const windows = typeof policy.limit === 'function' ? await this.windows.of(policy) : [];
    if (windows.length >= MAX_WINDOWS && options.windowMs === undefined) {
      throw configError(
        'RL_MISSING_ARGUMENT',
        `${caller}: the plans of policy '${name}' have too many windows to try them all. ` +
          "Pass the window of the subject's plan as { windowMs }.",
      );
    }
    return this.hits.bucketsOf(caller, name, who, options, windows);
  }

  /** Rejects if the subject's count is not in the bucket of `found`, because `options` lack its plan's window or burst. */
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
      ({ limit, burst, remaining }) => sizeOf(limit, burst) === HUGE_LIMIT && remaining < HUGE_LIMIT,
    );
    const inWindow = inUse.filter(({ windowMs }) => windowMs === budget.windowMs);
    const inOtherWindow =
      options.windowMs === undefined ? inUse.find((it) => !inWindow.includes(it)) : undefined;
    const lacksBurst = isUntouched && found.burst === undefined;
    const missed =
      inOtherWindow ?? (lacksBurst ? inWindow.find(({ burst }) => burst !== undefined) : undefined);
    if (missed === undefined) return;
    const terms = `windowMs: ${missed.windowMs}${missed.burst !== undefined && !budget.burst ? ', burst' : ''}`;
    throw configError(
      'RL_MISSING_ARGUMENT',
      `${caller}: this subject is on a plan of policy '${budget.name}' that has its own window or burst. ` +
        `Pass the plan's values, such as { limit, ${terms} }.`,
    );
  }
}
