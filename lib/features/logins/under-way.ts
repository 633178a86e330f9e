import { UNLIMITED } from '../../meters/hit.js';
import type { Policy } from '../../policy/policy.js';
import { changed } from '../../limiter/hit.js';
import type { Hits } from '../../limiter/hits.js';
import type { GuardedStore, PolicyHit } from '../../limiter/store.js';
import { bookkeeping } from './bookkeeping.js';

/** A shadow policy, so that it shows in no header and holds nothing back. */
const UNDER_WAY: Policy = {
  ...bookkeeping('login', 'under-way', { limit: UNLIMITED, concurrent: true, shadow: true }),
  stage: 'before-auth',
};

const ONE_SLOT = { limit: UNLIMITED, cost: 1, burst: undefined };

/** Counts the attempts in flight, which may yet succeed and have their hits refunded. */
export class AttemptsUnderWay {
  private readonly policies = new Map<Policy, Policy>();

  constructor(
    private readonly store: GuardedStore,
    private readonly hits: Hits,
  ) {}

  /** Adds to each hit a slot without a limit, which shows how much of its budget attempts in flight have taken. */
  readonly withSlots = (hits: PolicyHit[]): PolicyHit[] => {
    if (!this.store.meters?.includes(UNDER_WAY.meter!)) return hits;
    const all = new Array<PolicyHit>(2 * hits.length);
    let at = 0;
    for (const hit of hits) {
      const slot = this.hits.make(this.policyBeside(hit.budget), hit.subject, hit.partition, ONE_SLOT);
      all[at++] = changed(hit, { underWay: slot });
      all[at++] = slot;
    }
    return all;
  };

  private policyBeside(budget: Policy): Policy {
    let policy = this.policies.get(budget);
    if (policy !== undefined) return policy;
    policy = { ...UNDER_WAY, name: `${budget.name}-under-way`, id: `${budget.id}@under-way` };
    this.policies.set(budget, policy);
    return policy;
  }
}
