import { wallMsOf } from '../../core/clock.js';
import { configError } from '../../core/validation.js';
import { readBillingPeriod } from '../../meters/quota/billing.js';
import type { Decision } from '../decision.js';
import { peek, type Limiter } from '../limiter.js';
import { needsRequest, UNKNOWN_LIMIT, type ConsumeOptions, type SubjectRef } from '../named-hits.js';
import type { PolicyHit } from '../store.js';
import type { PlanBuckets } from './plan-buckets.js';

const CALLER = 'inspect()';

/** A hit for an ended period rolls over to the next one, and would show an unused quota. */
function checkPeriod({ clock }: Limiter, { budget }: PolicyHit, { period }: ConsumeOptions): void {
  const billed = budget.billing && readBillingPeriod(period, budget.calendar!, `${CALLER}: period`);
  if (billed === undefined || billed.endMs > wallMsOf(clock)) return;
  throw configError(
    'RL_PERIOD_ENDED',
    `${CALLER}: that period of policy '${budget.name}' ended at ${new Date(billed.endMs).toISOString()}, and its ` +
      "count expired with it. Pass the subject's current period as { period }.",
  );
}

/** What `hit` would find. It rejects if `options` are not enough to find the subject's real count. */
export async function inspect(
  limiter: Limiter,
  planBuckets: PlanBuckets,
  hit: PolicyHit,
  who: SubjectRef,
  options: ConsumeOptions,
): Promise<Decision | undefined> {
  checkPeriod(limiter, hit, options);
  const [decision] = await peek(limiter, [hit]);
  // A hit whose limit only a request could give is decided by an override with a limit of its own, or not at all.
  const isOverridden =
    decision !== undefined && decision.limit !== hit.limit && decision.factor === undefined;
  if (hit.limit === UNKNOWN_LIMIT && !isOverridden) throw needsRequest(CALLER, hit.budget, 'limit');
  // A limit of 0 or a ban applies under every plan.
  if (decision !== undefined && decision.limit > 0 && !decision.banned)
    await planBuckets.checkTerms(CALLER, hit.budget, decision, who, options);
  return decision;
}
