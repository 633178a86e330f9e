import { textOf } from '../caller/identifier.js';
import { partitionOf, type Subjects } from '../caller/subjects.js';
import type { Clock } from '../core/clock.js';
import {
  configError,
  invalid,
  optional,
  RateLimitConfigError,
  readDuration,
  readOptions,
  readUnits,
  type Whole,
} from '../core/validation.js';
import { readBurst } from '../meters/amount.js';
import type { Anchor } from '../meters/quota/calendar.js';
import type { Plan } from '../policy/plans.js';
import { namedPolicy, readComputedLimit, type Policy, type SubjectId } from '../policy/policy.js';
import type { RouteTable } from '../routes/route-table.js';
import { policiesOf } from '../routes/route.js';
import type { Hits } from './hits.js';
import { scaledAllowance, underSetLimit, type Allowance } from './set-limit.js';
import type { PolicyHit } from './store.js';
import type { Switches } from './switches.js';
import type { HitTerms } from './terms.js';
import { readBillingPeriod, type BillingPeriod } from '../meters/quota/billing.js';

/** A plain id, or the `subject` that logs, events and `state()` show for it. */
export type SubjectRef = SubjectId | { readonly subject: string };

/** An object with its own `toString` is an id, whatever its properties. */
const isSubject = (who: SubjectRef): who is { readonly subject: string } =>
  typeof who === 'object' && who !== null && 'subject' in who && textOf(who, 'A subject') === null;

/** Undefined if only its subject is known. */
export const idOf = (who: SubjectRef): string | undefined =>
  isSubject(who) ? undefined : (textOf(who, 'A subject') ?? undefined);

const HASH = /^[\w-]{22}$/;
/** What `partitionOf` and a plan's window make. */
const PARTITION = /^[\w-]{1,32}$/;
/** The partition of no request. */
const NO_BUCKET = '-';

export interface BudgetOptions {
  /** Selects the policy's budget on this route, such as `'POST /v1/auth/login'`, rather than its shared one. */
  route?: string | undefined;
}

export interface BucketOptions extends BudgetOptions {
  /** The route's parameter values, for a policy with `per: 'url'`. */
  params?: Readonly<Record<string, string | number>>;
  /** When the subject's periods start, or null for calendar periods. Required if the quota's `anchor` is a function. */
  anchor?: Anchor;
  /** The subject's billing period, or null if it has none. Required if the quota has `period.current`. */
  period?: BillingPeriod | null;
  /** The window of the subject's plan, if it differs from the policy's. */
  windowMs?: Whole;
}

export interface ConsumeOptions extends BucketOptions {
  /** The units to charge. Default: 1. */
  cost?: Whole;
  /** The subject's limit, or `Infinity`. Required if the policy's `limit` is a function of the request. */
  limit?: Whole;
  /** The subject's burst. Required if the policy's `burst` is a function of the request. */
  burst?: Whole;
}

const KNOWN = ['cost', 'limit', 'burst', 'route', 'params', 'anchor', 'period', 'windowMs'] as const;

/** Stands for a limit that only a request could give, until the store says whether the subject has an override. */
export const UNKNOWN_LIMIT = 2 ** 40 + 1;

export function needsRequest(caller: string, { name }: Policy, what: string): RateLimitConfigError {
  return configError(
    'RL_MISSING_ARGUMENT',
    `${caller}: the ${what} of policy '${name}' is a function of the request, and there is no request ` +
      `here. Pass the subject's ${what} as { ${what} }.`,
  );
}

const EMPTYING: HitTerms = { limit: 0, cost: 1, burst: 1 };

const NO_PLAN = { windowMs: undefined, burst: undefined };

/** A policy with a fixed limit has no plans, and would count by other terms than the caller thinks. */
function planIn(caller: string, policy: Policy, options: ConsumeOptions | undefined): Omit<Plan, 'limit'> {
  if (options === undefined) return NO_PLAN;
  const windowMs = optional(options.windowMs, `${caller}: windowMs`, readDuration);
  const burst = optional(options.burst, `${caller}: burst`, readBurst);
  if (typeof policy.limit === 'function') return { windowMs, burst };
  const hasOtherWindow = windowMs !== undefined && windowMs !== policy.windowMs;
  if (!hasOtherWindow && (burst === undefined || policy.burst !== undefined)) return { windowMs, burst };
  const term = hasOtherWindow ? 'windowMs' : 'burst';
  throw configError(
    'RL_INVALID_OPTION',
    `${caller}: policy '${policy.name}' cannot take a subject's own ${term}, because its limit is not ` +
      `a function. Set ${term} in the policy.`,
  );
}

/** Finds the hit for code that has no request, and names a policy and a subject instead. `caller` is for errors. */
export class NamedHits {
  constructor(
    private readonly policies: ReadonlyMap<string, Policy>,
    private readonly tableOf: () => RouteTable,
    private readonly limiter: { readonly switches: Switches; readonly clock: Clock },
    private readonly subjects: Subjects,
    private readonly hits: Hits,
  ) {}

  budgetOf(caller: string, name: string, routeName: string | undefined): Policy {
    if (routeName === undefined) return namedPolicy(this.policies, name, caller);
    const route = this.tableOf().named(String(routeName));
    const budget = policiesOf(route).find((applied) => applied.name === name);
    if (budget !== undefined) return budget;
    namedPolicy(this.policies, name, caller);
    throw configError(
      'RL_UNKNOWN_POLICY',
      `${caller}: policy '${name}' does not apply to ${route.name}. See routeTable() for the policies ` +
        'that do.',
    );
  }

  /** The subject as a store knows it. */
  subjectOf(budget: Policy, who: SubjectRef): string {
    if (!isSubject(who)) return this.subjects.ofPlain(budget, who);
    if (budget.by === 'ip') return this.subjects.ofPlain(budget, who.subject);
    const subject = typeof who.subject === 'string' ? who.subject.trim() : '';
    if (HASH.test(subject)) return subject;
    // It may be a secret that was given in place of its hash, so the message does not show it.
    throw configError(
      'RL_INVALID_OPTION',
      `{ subject } for policy '${budget.name}' must be a hash of 22 characters, as logs and ` +
        'subjectOf() show it. Pass an id as it is, without { subject }.',
    );
  }

  hitOf(
    caller: string,
    name: string,
    subject: SubjectRef,
    options?: ConsumeOptions,
    leastCost = 1,
  ): PolicyHit {
    if (options !== undefined) readOptions(options, caller, KNOWN);
    const policy = this.budgetOf(caller, name, options?.route);
    const cost = options?.cost === undefined ? 1 : readUnits(options.cost, `${caller}: cost`, leastCost);
    const set = this.limiter.switches.setLimitOf(policy);
    const usual = (): Allowance => this.allowanceOf(caller, policy, options, undefined);
    let allowance = set?.limit === undefined ? usual() : this.allowanceOf(caller, policy, options, set.limit);
    const later = set?.untilMs === undefined ? undefined : usual();
    const setLimit =
      set && underSetLimit(set, this.limiter.clock, later?.limit === UNKNOWN_LIMIT ? undefined : later);
    if (set?.factor !== undefined && allowance.limit !== UNKNOWN_LIMIT)
      allowance = scaledAllowance(allowance, set.factor);
    const { budget, limit, burst } = allowance;
    return this.hitOn(caller, budget, subject, options, { limit, cost, burst, setLimit });
  }

  /** A hit on each of a subject's buckets: the policy's own, and those of plans with the window in `options` or `windows`. */
  bucketsOf(
    caller: string,
    name: string,
    subject: SubjectRef,
    options: BucketOptions,
    windows: readonly number[],
  ): PolicyHit[] {
    const policy = this.budgetOf(caller, name, options.route);
    const given = optional(options.windowMs, `${caller}: windowMs`, readDuration);
    const ofPlans = [undefined, given, ...windows].flatMap((windowMs) =>
      this.hits.budgetsIn(policy, windowMs, `${caller}: the plan`),
    );
    return Array.from(new Set(ofPlans), (budget) => this.hitOn(caller, budget, subject, options, EMPTYING));
  }

  /** A hit whose reset lifts a ban, and empties no bucket but the one that the ban may belong to. */
  bannedBucketOf(caller: string, budget: Policy, subject: SubjectRef, bucket = NO_BUCKET): PolicyHit {
    if (typeof bucket !== 'string' || !PARTITION.test(bucket))
      throw invalid(`${caller}: bucket`, 'as state() gives it', bucket);
    return this.hits.make(budget, this.subjectOf(budget, subject), bucket, EMPTYING);
  }

  /** By the plan in `options`, or else by a `setLimit` that stands in for all plans. */
  private allowanceOf(
    caller: string,
    policy: Policy,
    options: ConsumeOptions | undefined,
    setLimit: number | undefined,
  ): Allowance {
    const limit = setLimit ?? optional(options?.limit, `${caller}: limit`, readComputedLimit) ?? policy.limit;
    const plan = planIn(caller, policy, options);
    const hasPlans = setLimit === undefined && typeof policy.limit === 'function';
    const budget = hasPlans ? this.hits.budgetOf(policy, plan, `${caller}: the plan`) : policy;
    const burst = budget.burst && (plan.burst ?? budget.burst);
    if (typeof burst === 'function') throw needsRequest(caller, budget, 'burst');
    const known = typeof limit === 'number' ? limit : UNKNOWN_LIMIT;
    return { budget, limit: known, burst: burst === 'limit' ? known || 1 : burst };
  }

  private hitOn(
    caller: string,
    budget: Policy,
    subject: SubjectRef,
    options: BucketOptions | undefined,
    { limit, cost, burst, setLimit }: HitTerms,
  ): PolicyHit {
    const { calendar, billing } = budget;
    if (calendar?.anchor !== undefined && options?.anchor === undefined)
      throw needsRequest(caller, budget, 'anchor');
    if (billing !== undefined && options?.period === undefined) throw needsRequest(caller, budget, 'period');
    const partition = budget.per === 'subject' ? '' : this.partitionOf(caller, budget, options);
    return this.hits.make(budget, this.subjectOf(budget, subject), partition, {
      limit,
      cost,
      burst,
      setLimit,
      anchorMs: calendar?.readAnchor(options?.anchor, `${caller}: anchor`),
      billed: billing && readBillingPeriod(options?.period, calendar!, `${caller}: period`),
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
    throw configError(
      'RL_MISSING_ARGUMENT',
      `${caller}: policy '${budget.name}' counts per ${budget.per}. Pass ${needs}.`,
    );
  }
}
