import { partitionOf, type SubjectContext, type Subjects } from '../caller/subjects.js';
import { coded } from '../core/codes.js';
import type { Params } from '../core/http.js';
import { allOf, andThen, type MaybePromise } from '../core/maybe-promise.js';
import { configError } from '../core/validation.js';
import { periodFrom } from '../meters/quota/billing.js';
import { mayGainBurst, PlanBudgets, type Plan } from '../policy/plans.js';
import type { Policy } from '../policy/policy.js';
import { costOf, isEstimate, type Route } from '../routes/route.js';
import { RequestHit } from './hit.js';
import type { Limiter } from './limiter.js';
import type { PlanWindows } from './plan-windows.js';
import type { PolicyHit } from './store.js';
import { PolicyTerms, type Evaluator, type HitTerms, type RequestTerms } from './terms.js';

/** A request, as far as its hits depend on it. */
export interface HitContext extends SubjectContext, Evaluator {
  readonly params: Params | undefined;
  /** Until a guard is reached, the app's functions meet requests that they were not written for, and may fail. */
  readonly isGuarded: boolean;
  fail(error: unknown): void;
}

/** Makes a request's hit on one policy of one route. A request that has no key for the policy makes none. */
export type HitSource = (context: HitContext) => MaybePromise<PolicyHit | undefined>;

const isHit = (hit: MaybePromise<PolicyHit | undefined>): hit is PolicyHit =>
  hit !== undefined && !(hit instanceof Promise);

export function collectHits(sources: readonly HitSource[], context: HitContext): MaybePromise<PolicyHit[]> {
  const hits = new Array<MaybePromise<PolicyHit | undefined>>(sources.length);
  let areReady = true;
  for (let index = 0; index < sources.length; index++) {
    const hit = (hits[index] = sources[index]!(context));
    areReady &&= hit !== undefined && !(hit instanceof Promise);
  }
  return areReady ? (hits as PolicyHit[]) : andThen(allOf(hits), (all) => all.filter(isHit));
}

/**
 * The one maker of hits. It is synchronous unless a user-supplied function is not. A function that fails does not
 * make a request free: the hit is made all the same, and the context is told.
 */
export class Hits {
  private readonly plans = new PlanBudgets();
  private readonly terms = new WeakMap<Policy, PolicyTerms<HitContext>>();

  constructor(
    private readonly limiter: Limiter,
    private readonly subjects: Subjects,
    private readonly windows: PlanWindows,
  ) {}

  make(budget: Policy, subject: string, partition: string, terms: HitTerms, isEstimate = false): PolicyHit {
    const { limit, cost, burst, anchorMs, billed, setLimit } = terms;
    const { calendar, billing, planTag } = budget;
    const { switches, clock } = this.limiter;
    const period = billed
      ? periodFrom(billed, clock, billing!, calendar!)
      : calendar?.presentPeriod(clock, anchorMs);
    const shadow = switches.isShadow(budget);
    if (planTag !== '' && limit > 0) this.windows.add(budget);
    return new RequestHit(
      budget,
      subject,
      partition + planTag,
      limit,
      cost,
      burst,
      period,
      shadow,
      isEstimate,
      setLimit,
    );
  }

  /** The budget in which a plan of a policy counts. `source` says where the plan comes from, for errors. */
  budgetOf(policy: Policy, plan: Omit<Plan, 'limit'>, source: string): Policy {
    const budget = this.plans.of(policy, plan, source);
    if (budget.meter === policy.meter || this.limiter.store.meters?.includes(budget.meter!)) return budget;
    throw configError(
      'RL_STORE_UNSUPPORTED',
      `${source} has a burst, but the store has no token bucket. Remove burst, or use memoryStore() or ` +
        'redisStore().',
    );
  }

  /** The budgets that a plan with this window can have, with a burst or without, and those of all known plans. */
  budgetsIn(policy: Policy, windowMs: number | undefined, source: string): Policy[] {
    const hasPlans = typeof policy.limit === 'function';
    const mayBurst = hasPlans && mayGainBurst(policy) && this.limiter.store.meters?.includes('bucket');
    const bursts = mayBurst ? [undefined, 1] : [undefined];
    const given = bursts.map((burst) => this.budgetOf(policy, { windowMs, burst }, source));
    return [...given, ...this.plans.knownOf(policy)];
  }

  /** Works out all that a policy's hits on a route have in common. */
  sourceOf(policy: Policy, route: Route): HitSource {
    const termsOf = this.termsOf(policy).onRoute(route.name, costOf(route, policy));
    const ownPartition = policy.per === 'url' ? undefined : partitionOf(policy, route, undefined);
    // A cost that names its policy may be settled later, so even 0 leaves a hit to correct.
    const isCorrectable = typeof route.cost === 'object' && this.limiter.store.correct !== undefined;
    const isGuess = isCorrectable && isEstimate(route, policy);

    const hitOn = (subject: string, terms: RequestTerms, { params }: HitContext): PolicyHit | undefined => {
      if (terms.cost === 0 && !isCorrectable) return undefined;
      const partition = ownPartition ?? partitionOf(policy, route, params);
      return this.make(terms.budget, subject, partition, terms, isGuess);
    };
    const hitLater = async (
      subject: string,
      terms: Promise<RequestTerms>,
      context: HitContext,
    ): Promise<PolicyHit | undefined> => hitOn(subject, await terms, context);

    return (context) => {
      let subject: string | undefined;
      try {
        subject = this.subjects.ofRequest(policy, context);
      } catch (error) {
        this.failed(error, policy, context);
        if (context.isGuarded) subject = this.subjects.ofAddress(context.caller.address);
      }
      if (subject === undefined) return undefined;
      const terms = termsOf(context);
      return terms instanceof Promise ? hitLater(subject, terms, context) : hitOn(subject, terms, context);
    };
  }

  private termsOf(policy: Policy): PolicyTerms<HitContext> {
    let terms = this.terms.get(policy);
    if (terms !== undefined) return terms;
    terms = new PolicyTerms(
      policy,
      this.limiter,
      (plan, source) => this.budgetOf(policy, plan, source),
      (error, context) => this.failed(error, policy, context),
    );
    this.terms.set(policy, terms);
    return terms;
  }

  /** That fails the request, unless the policy could not have refused it. */
  private failed(error: unknown, policy: Policy, context: HitContext): undefined {
    const { switches, notices } = this.limiter;
    if (!context.isGuarded) return;
    if (!switches.isShadow(policy)) context.fail(error);
    else
      notices.failure(
        coded(
          'RL_CALLBACK_FAILED',
          `Shadow policy '${policy.name}' threw an error, which would fail the request if the policy ` +
            'were enforced',
        ),
        error,
      );
  }
}
