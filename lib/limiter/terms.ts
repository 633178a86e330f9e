import type { Clock } from '../core/clock.js';
import type { HttpRequest } from '../core/http.js';
import { allOf, andThen, isThenable, type MaybePromise } from '../core/maybe-promise.js';
import { readBurst, type Amount } from '../meters/amount.js';
import { UNLIMITED, type Period } from '../meters/hit.js';
import { readBillingPeriod } from '../meters/quota/billing.js';
import { readPlan, type Plan } from '../policy/plans.js';
import { DEFAULT_LIMIT, readCost, type Policy } from '../policy/policy.js';
import { scaledAllowance, underSetLimit, type HitUnderSetLimit } from './set-limit.js';
import type { Switches, SwitchValue } from './switches.js';

export type RequestFunction = (request: HttpRequest) => unknown;

/** What a hit needs to know besides whose it is. */
export interface HitTerms {
  readonly limit: number;
  readonly cost: number;
  readonly burst: number | undefined;
  readonly anchorMs?: number | undefined;
  readonly billed?: Period | undefined;
  readonly setLimit?: HitUnderSetLimit | undefined;
}

/** A request's terms, and the budget of its plan. */
export interface RequestTerms extends HitTerms {
  readonly budget: Policy;
}

export interface Evaluator {
  /** What a function of a limit or a cost gives. It is called once, however many policies use it. */
  evaluate(term: RequestFunction): unknown;
}

/** One term of a policy. `name` says in errors where a value has come from. */
interface Term<T> {
  readonly name: string;
  read(this: void, value: unknown, name: string): T;
}

/** Finds one policy's terms for each request. Where a user-supplied function fails, its term gets a stand-in. */
export class PolicyTerms<Context extends Evaluator> {
  /** The highest limit that the policy's function has given. It refuses nobody whom the function would admit. */
  private highestLimit = 0;
  private readonly plan: Term<Plan & { budget: Policy }>;
  private readonly burst: Term<number>;
  private readonly anchor: Term<number | undefined>;
  private readonly period: Term<Period | undefined>;

  constructor(
    private readonly policy: Policy,
    private readonly limiter: { readonly switches: Switches; readonly clock: Clock },
    budgetOf: (plan: Plan, name: string) => Policy,
    private readonly failed: (error: unknown, context: Context) => undefined,
  ) {
    const { calendar } = policy;
    const of = (what: string): string => `What the ${what} function of policy '${policy.name}' returns`;
    this.plan = {
      name: of('limit'),
      read: (value, name) => this.planOf(readPlan(value, name), name, budgetOf),
    };
    this.burst = { name: of('burst'), read: readBurst };
    this.anchor = { name: of('anchor'), read: (value, name) => calendar!.readAnchor(value, name) };
    this.period = {
      name: of('period.current'),
      read: (value, name) => readBillingPeriod(value, calendar!, name),
    };
  }

  /** Returns the function that finds the terms on a route with this `cost`. */
  onRoute(routeName: string, cost: Amount): (context: Context) => MaybePromise<RequestTerms> {
    const { policy } = this;
    const { switches } = this.limiter;
    const costTerm = { name: `What the cost function of ${routeName} returns`, read: readCost };
    const given = [policy.limit, cost, policy.burst, policy.calendar?.anchor, policy.billing?.current];
    const isFixed = given.every((term) => typeof term !== 'function');
    let fixed: RequestTerms | undefined;
    const termsUnder = (context: Context, limit: Policy['limit']): MaybePromise<RequestTerms> =>
      this.compute(context, limit, cost, costTerm);
    return (context) => {
      const set = switches.setLimitOf(policy);
      if (set !== undefined) return this.underSetLimit(context, set, termsUnder);
      if (!isFixed) return this.compute(context, policy.limit, cost, costTerm);
      return (fixed ??= termsUnder(context, policy.limit) as RequestTerms);
    };
  }

  private underSetLimit(
    context: Context,
    set: SwitchValue,
    termsUnder: (context: Context, limit: Policy['limit']) => MaybePromise<RequestTerms>,
  ): MaybePromise<RequestTerms> {
    const { limit = this.policy.limit, factor, untilMs } = set;
    const setLimit = underSetLimit(set, this.limiter.clock);
    const later = factor === undefined && untilMs !== undefined ? this.usualPlanOf(context) : undefined;
    return andThen(allOf([termsUnder(context, limit), later] as const), ([terms, plan]) => {
      if (factor !== undefined)
        return { ...terms, ...scaledAllowance(terms, factor), setLimit: { ...setLimit, usual: terms } };
      const ownBurst = this.policy.burst === 'limit' ? undefined : terms.burst;
      const usual = plan && {
        ...plan,
        burst: plan.budget.burst && (plan.burst ?? ownBurst ?? (plan.limit || 1)),
      };
      return { ...terms, setLimit: { ...setLimit, usual } };
    });
  }

  /** The plan that a set limit stands in for. It only makes a wait more exact, so its failure fails no request. */
  private usualPlanOf(context: Context): MaybePromise<(Plan & { budget: Policy }) | undefined> {
    const { limit } = this.policy;
    const read = (value: unknown): Plan & { budget: Policy } => this.plan.read(value, this.plan.name);
    try {
      const value = typeof limit === 'function' ? context.evaluate(limit) : limit;
      return isThenable(value)
        ? Promise.resolve(value)
            .then(read)
            .catch(() => undefined)
        : read(value);
    } catch {
      return undefined;
    }
  }

  private compute(
    context: Context,
    standing: Policy['limit'],
    cost: Amount,
    costTerm: Term<number>,
  ): MaybePromise<RequestTerms> {
    const { policy } = this;
    const terms = [
      this.valueOf(standing, this.plan, context),
      this.valueOf(cost, costTerm, context),
      this.valueOf(policy.burst === 'limit' ? undefined : policy.burst, this.burst, context),
      this.valueOf(policy.calendar?.anchor, this.anchor, context),
      this.valueOf(policy.billing?.current, this.period, context),
    ] as const;
    return andThen(allOf(terms), (values) => {
      const plan = values[0];
      const budget = plan?.budget ?? policy;
      const limit = plan?.limit ?? (this.highestLimit || DEFAULT_LIMIT);
      const burst = budget.burst && (plan?.burst ?? values[2] ?? (limit || 1));
      return {
        budget,
        limit,
        cost: values[1] ?? 1,
        burst,
        anchorMs: values[3],
        billed: values[4],
      };
    });
  }

  private planOf(
    plan: Plan,
    name: string,
    budgetOf: (plan: Plan, name: string) => Policy,
  ): Plan & { budget: Policy } {
    const { limit, windowMs, burst } = plan;
    const isComputed = typeof this.limiter.switches.limitOf(this.policy) === 'function';
    if (isComputed && limit !== UNLIMITED) this.highestLimit = Math.max(this.highestLimit, limit);
    return { limit, windowMs, burst, budget: budgetOf(plan, name) };
  }

  /** A term as it is fixed, or as the app's function gives it. */
  private valueOf<T>(given: unknown, term: Term<T>, context: Context): MaybePromise<T | undefined> {
    if (given === undefined) return undefined;
    try {
      const value = typeof given === 'function' ? context.evaluate(given as RequestFunction) : given;
      return isThenable(value) ? this.awaited(value, term, context) : term.read(value, term.name);
    } catch (error) {
      return this.failed(error, context);
    }
  }

  private async awaited<T>(
    value: PromiseLike<unknown>,
    term: Term<T>,
    context: Context,
  ): Promise<T | undefined> {
    try {
      return term.read(await value, term.name);
    } catch (error) {
      return this.failed(error, context);
    }
  }
}
