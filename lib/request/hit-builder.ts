import { partitionOf, type Subjects } from '../caller/subjects.js';
import type { Clock } from '../core/clock.js';
import type { HttpRequest, Params } from '../core/http.js';
import { allOf, andThen, type MaybePromise } from '../core/maybe-promise.js';
import { messageOf } from '../limiter/events.js';
import type { Limiter } from '../limiter/limiter.js';
import type { Notices } from '../limiter/notices.js';
import type { PolicyHit } from '../limiter/store.js';
import { readBurst } from '../meters/amount.js';
import { DEFAULT_LIMIT, readCost, readLimit, type Policy } from '../policy/policy.js';
import { costOf, type Route } from '../routes/route.js';

export type RequestFunction = (request: HttpRequest) => unknown;

/** A request, as far as its hits depend on it. */
export interface Asker {
  readonly request: HttpRequest;
  /** The subject of the caller's address. */
  readonly address: string;
  /** Whether a guard has been reached. Until then, the app's functions meet requests that they were not written for. */
  readonly reached: boolean;
  /** What a limit's or a cost's function gives. It is called once in each stage, however many policies use it. */
  evaluate(term: RequestFunction, policy: Policy): unknown;
  fail(error: unknown): void;
}

const asList = (hit: PolicyHit | undefined): PolicyHit[] => (hit === undefined ? [] : [hit]);

/**
 * Turns policies into the hits that one request makes. It is synchronous unless a function of the app's is not.
 * A function that fails does not make the request free: the hit is made all the same, and the asker is told.
 */
export class HitBuilder {
  /** The highest limit that each policy's function has given. It refuses nobody whom the function would admit. */
  private readonly highestLimits = new Map<Policy, number>();

  constructor(
    private readonly subjects: Subjects,
    private readonly limiter: Limiter,
    private readonly clock: Clock,
    private readonly notices: Notices,
  ) {}

  build(
    policies: readonly Policy[],
    route: Route,
    params: Params | undefined,
    asker: Asker,
  ): MaybePromise<PolicyHit[]> {
    if (policies.length === 1) {
      // An array that is pushed to reserves room for seventeen.
      return andThen(this.hitOf(policies[0]!, route, params, asker), asList);
    }
    const hits: MaybePromise<PolicyHit | undefined>[] = [];
    let pending = false;
    for (const policy of policies) {
      const hit = this.hitOf(policy, route, params, asker);
      if (hit !== undefined) hits.push(hit);
      pending ||= hit instanceof Promise;
    }
    if (!pending) return hits as PolicyHit[];
    return Promise.all(hits as Promise<PolicyHit | undefined>[]).then((all) => all.filter((hit) => !!hit));
  }

  /** `build` for a route's plain policy, while the switches leave it alone. */
  buildPlain(budget: Policy, asker: Asker): PolicyHit | undefined {
    const subject = this.subjectOf(budget, asker);
    if (subject === undefined) return undefined;
    const { limit, burst } = budget as { limit: number; burst: number | undefined };
    return { budget, subject, partition: '', limit, cost: 1, shadow: false, burst, period: undefined };
  }

  private hitOf(
    budget: Policy,
    route: Route,
    params: Params | undefined,
    asker: Asker,
  ): MaybePromise<PolicyHit | undefined> {
    const subject = this.subjectOf(budget, asker);
    if (subject === undefined) return undefined;
    const partition = partitionOf(budget, route, params);
    const shadow = this.limiter.isShadow(budget);
    const { calendar, burst } = budget;
    const limit = this.limiter.switches.limitOf(budget);
    const cost = costOf(route, budget);
    if (
      typeof limit === 'number' &&
      typeof cost === 'number' &&
      cost > 0 &&
      typeof burst !== 'function' &&
      !calendar?.anchor
    ) {
      return {
        budget,
        subject,
        partition,
        limit,
        cost,
        shadow,
        burst,
        period: calendar?.periodAt(this.clock.now()),
      };
    }

    return this.hitByFunctions(budget, subject, partition, route, asker);
  }

  private hitByFunctions(
    budget: Policy,
    subject: string,
    partition: string,
    route: Route,
    asker: Asker,
  ): MaybePromise<PolicyHit | undefined> {
    const { calendar, burst } = budget;
    const shadow = this.limiter.isShadow(budget);
    const limit = this.limiter.switches.limitOf(budget);
    const cost = costOf(route, budget);
    const of = (what: string): string => `What the ${what} function of policy '${budget.name}' returns`;
    const terms = [
      this.termOf(
        limit,
        budget,
        asker,
        (value) => this.noteLimit(budget, value, of('limit')),
        this.highestLimits.get(budget) ?? DEFAULT_LIMIT,
      ),
      this.termOf(
        cost,
        budget,
        asker,
        (value) => readCost(value, `What the cost function of ${route.name} returns`),
        1,
      ),
      this.termOf(burst, budget, asker, (value) => readBurst(value, of('burst')), undefined),
      this.termOf(
        calendar?.anchor,
        budget,
        asker,
        (value) => calendar!.readAnchor(value, of('anchor')),
        undefined,
      ),
    ] as const;
    return andThen(allOf(terms), ([limit, cost, burst, anchorMs]) => {
      // A cost that names its policy may be settled later, so even 0 leaves a hit to correct.
      const isFree =
        cost === 0 && (typeof route.cost !== 'object' || this.limiter.store.correct === undefined);
      if (isFree || limit === Infinity) return undefined;
      const period = calendar?.periodAt(this.clock.now(), anchorMs);
      return {
        budget,
        subject,
        partition,
        limit: limit!,
        cost: cost!,
        shadow,
        burst: budget.burst && (burst ?? (limit || 1)),
        period,
      };
    });
  }

  private subjectOf(policy: Policy, asker: Asker): string | undefined {
    try {
      return this.subjects.ofRequest(policy, asker.request, asker.address);
    } catch (error) {
      this.failed(error, policy, asker);
      return asker.reached ? this.subjects.ofAddress(asker.address) : undefined;
    }
  }

  private noteLimit(policy: Policy, value: unknown, name: string): number {
    if (value === Infinity) return value;
    const limit = readLimit(value, name);
    if (limit > (this.highestLimits.get(policy) ?? 0)) this.highestLimits.set(policy, limit);
    return limit;
  }

  /** A term of a hit: as it is fixed, as its function gives it, or the `fallback` if that fails. */
  private termOf(
    term: number | RequestFunction | undefined,
    policy: Policy,
    asker: Asker,
    read: (value: unknown) => number | undefined,
    fallback: number | undefined,
  ): MaybePromise<number | undefined> {
    if (typeof term !== 'function') return term;
    const failed = (error: unknown): number | undefined => (this.failed(error, policy, asker), fallback);
    try {
      const value = asker.evaluate(term, policy);
      const isThenable = typeof (value as PromiseLike<unknown> | undefined)?.then === 'function';
      return isThenable ? Promise.resolve(value).then(read).catch(failed) : read(value);
    } catch (error) {
      return failed(error);
    }
  }

  /** That fails the request, unless the policy could not have refused it. */
  private failed(error: unknown, policy: Policy, asker: Asker): void {
    if (!asker.reached) return;
    if (!this.limiter.isShadow(policy)) return asker.fail(error);
    const problem = `Shadow policy '${policy.name}' could not decide, and would have failed a request`;
    this.notices.error(`${problem}: ${messageOf(error)}`, problem);
  }
}
