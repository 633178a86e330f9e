import { partitionOf, type Subjects } from '../caller/subjects.js';
import { RateLimitConfigError, readOptions, readWhole, type Whole } from '../core/validation.js';
import { readBurst } from '../meters/amount.js';
import type { Anchor } from '../meters/quota/calendar.js';
import { namedPolicy, readComputedLimit, type Policy, type SubjectId } from '../policy/policy.js';
import type { RouteTable } from '../routes/route-table.js';
import { policiesOf } from '../routes/route.js';
import type { Hits } from './hits.js';
import type { PolicyHit } from './store.js';
import type { Switches } from './switches.js';

export interface BudgetOptions {
  /** The budget that the policy has on this route, such as `'POST /v1/auth/login'`, rather than its shared one. */
  route?: string;
}

export interface BucketOptions extends BudgetOptions {
  /** The route's parameter values, for a policy with `per: 'url'`. */
  params?: Readonly<Record<string, string | number>>;
  /** The subject's anchor, or null if it has none. A quota whose `anchor` is a function of the request needs it. */
  anchor?: Anchor;
}

export interface ConsumeOptions extends BucketOptions {
  /** Default: 1. */
  cost?: Whole;
  /** The subject's limit, or `Infinity`. A policy whose limit is a function of the request needs it. */
  limit?: Whole;
  /** The same for `burst`. */
  burst?: Whole;
}

const KNOWN = ['cost', 'limit', 'burst', 'route', 'params', 'anchor'] as const;

/** Stands for a limit that only a request could give, until the store says whether the subject has an override. */
export const UNKNOWN_LIMIT = 2 ** 40 + 1;

export function needsRequest(caller: string, { name }: Policy, what: string): RateLimitConfigError {
  return new RateLimitConfigError(
    `${caller}: the ${what} of policy '${name}' is a function of the request, and there is none here. ` +
      `Give the subject's ${what} as { ${what} }.`,
  );
}

/** Finds the hit for code that has no request, and names a policy and a subject instead. `caller` is for errors. */
export class NamedHits {
  constructor(
    private readonly policies: ReadonlyMap<string, Policy>,
    private readonly tableOf: () => RouteTable,
    private readonly switches: Switches,
    private readonly subjects: Subjects,
    private readonly hits: Hits,
  ) {}

  budgetOf(caller: string, name: string, routeName: string | undefined): Policy {
    const policy = namedPolicy(this.policies, name, caller);
    if (routeName === undefined) return policy;
    const route = this.tableOf().named(String(routeName));
    const budget = policiesOf(route).find((applied) => applied.name === name);
    if (budget !== undefined) return budget;
    throw new RateLimitConfigError(`${caller}: policy '${name}' does not apply to ${route.name}.`);
  }

  hitOf(
    caller: string,
    name: string,
    subject: SubjectId,
    options?: ConsumeOptions,
    leastCost = 1,
  ): PolicyHit {
    if (options !== undefined) readOptions(options, caller, KNOWN);
    const budget = this.budgetOf(caller, name, options?.route);
    const { calendar } = budget;
    const standing = this.switches.limitOf(budget);
    const isSet = standing !== budget.limit;
    const limit =
      isSet || options?.limit === undefined ? standing : readComputedLimit(options.limit, `${caller}: limit`);
    const burst = options?.burst === undefined ? budget.burst : readBurst(options.burst, `${caller}: burst`);
    if (typeof burst === 'function') throw needsRequest(caller, budget, 'burst');
    if (calendar?.anchor !== undefined && options?.anchor === undefined)
      throw needsRequest(caller, budget, 'anchor');
    const partition = budget.per === 'subject' ? '' : this.partitionOf(caller, budget, options);
    return this.hits.make(budget, this.subjects.ofPlain(budget, subject), partition, {
      limit: typeof limit === 'number' ? limit : UNKNOWN_LIMIT,
      cost: options?.cost === undefined ? 1 : readWhole(options.cost, `${caller}: cost`, leastCost),
      burst,
      anchorMs: calendar?.readAnchor(options?.anchor, `${caller}: anchor`),
    });
  }

  private partitionOf(caller: string, budget: Policy, { route, params }: BucketOptions = {}): string {
    const found = route === undefined ? undefined : this.tableOf().named(route);
    if (
      found !== undefined &&
      (budget.per === 'route' || params !== undefined || !found.path.includes(':'))
    ) {
      return partitionOf(budget, found, params);
    }
    const needs = budget.per === 'url' ? '{ route, params }' : '{ route }';
    throw new RateLimitConfigError(
      `${caller}: policy '${budget.name}' counts per ${budget.per}. Give ${needs}.`,
    );
  }
}
