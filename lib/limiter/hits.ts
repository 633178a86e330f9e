import { partitionOf, type Subjects } from '../caller/subjects.js';
import type { Clock } from '../core/clock.js';
import type { HttpRequest } from '../core/http.js';
import { allOf, andThen, isThenable, type MaybePromise } from '../core/maybe-promise.js';
import { readBurst } from '../meters/amount.js';
import { UNLIMITED } from '../meters/hit.js';
import { DEFAULT_LIMIT, readComputedLimit, readCost, type Policy } from '../policy/policy.js';
import { costOf, type Match } from '../routes/route.js';
import type { Limiter } from './limiter.js';
import type { PolicyHit } from './store.js';

export type RequestFunction = (request: HttpRequest) => unknown;

/** A request, as far as its hits depend on it. */
export interface Asker {
  readonly request: HttpRequest;
  /** The subject of the caller's address. */
  readonly address: string;
  /** Until a guard is reached, the app's functions meet requests that they were not written for, and may fail. */
  readonly isGuarded: boolean;
  /** What a function of a limit or a cost gives. It is called once, however many policies use it. */
  evaluate(term: RequestFunction): unknown;
  fail(error: unknown): void;
}

/** What a hit needs to know besides whose it is. */
export interface HitTerms {
  readonly limit: number;
  readonly cost: number;
  readonly burst: number | undefined;
  readonly anchorMs: number | undefined;
}

const isHit = (hit: MaybePromise<PolicyHit | undefined>): hit is PolicyHit =>
  hit !== undefined && !(hit instanceof Promise);

type TermName = 'limit' | 'cost' | 'burst' | 'anchor';

/**
 * The one maker of hits. It is synchronous unless a function of the app's is not. A function that fails does not
 * make a request free: the hit is made all the same, and the asker is told.
 */
export class Hits {
  /** The highest limit that each policy's function has given. It refuses nobody whom the function would admit. */
  private readonly highestLimits = new Map<Policy, number>();

  constructor(
    private readonly limiter: Limiter,
    private readonly subjects: Subjects,
    private readonly clock: Clock,
  ) {}

  make(budget: Policy, subject: string, partition: string, terms: HitTerms): PolicyHit {
    const { limit, cost, burst, anchorMs } = terms;
    const period = budget.calendar?.periodAt(this.clock.now(), anchorMs);
    return {
      budget,
      subject,
      partition,
      limit,
      cost,
      burst,
      period,
      shadow: this.limiter.switches.isShadow(budget),
    };
  }

  /** The hits that a request makes on `policies`. A policy for which it has no key makes none. */
  ofRequest(policies: readonly Policy[], match: Match, asker: Asker): MaybePromise<PolicyHit[]> {
    const hits = policies.map((policy) => this.hitOf(policy, match, asker));
    return hits.every(isHit) ? hits : andThen(allOf(hits), (all) => all.filter(isHit));
  }

  private hitOf(policy: Policy, match: Match, asker: Asker): MaybePromise<PolicyHit | undefined> {
    const subject = this.subjectOf(policy, asker);
    if (subject === undefined) return undefined;
    const limit = this.limiter.switches.limitOf(policy);
    const cost = costOf(match.route, policy);
    const { burst, calendar } = policy;
    if (
      typeof limit === 'number' &&
      typeof cost === 'number' &&
      typeof burst !== 'function' &&
      !calendar?.anchor
    )
      return this.hitOn(policy, subject, match, { limit, cost, burst, anchorMs: undefined });
    return this.hitByFunctions(policy, subject, match, asker);
  }

  /** Where a function has failed, its term is undefined and gets a stand-in. */
  private hitByFunctions(
    policy: Policy,
    subject: string,
    match: Match,
    asker: Asker,
  ): MaybePromise<PolicyHit | undefined> {
    const terms = allOf([
      this.termOf('limit', this.limiter.switches.limitOf(policy), policy, match, asker),
      this.termOf('cost', costOf(match.route, policy), policy, match, asker),
      this.termOf('burst', policy.burst, policy, match, asker),
      this.termOf('anchor', policy.calendar?.anchor, policy, match, asker),
    ]);
    return andThen(
      terms,
      ([limit = this.highestLimits.get(policy) ?? DEFAULT_LIMIT, cost = 1, burst, anchorMs]) => {
        if (policy.burst !== undefined) burst ??= limit || 1;
        return this.hitOn(policy, subject, match, { limit, cost, burst, anchorMs });
      },
    );
  }

  private hitOn(
    policy: Policy,
    subject: string,
    { route, params }: Match,
    terms: HitTerms,
  ): PolicyHit | undefined {
    // A cost that names its policy may be settled later, so even 0 leaves a hit to correct.
    const isFree =
      terms.cost === 0 && (typeof route.cost !== 'object' || this.limiter.store.correct === undefined);
    return isFree ? undefined : this.make(policy, subject, partitionOf(policy, route, params), terms);
  }

  private subjectOf(policy: Policy, asker: Asker): string | undefined {
    try {
      return this.subjects.ofRequest(policy, asker.request, asker.address);
    } catch (error) {
      this.failed(error, policy, asker);
      return asker.isGuarded ? this.subjects.ofAddress(asker.address) : undefined;
    }
  }

  /** A term as it is fixed, or as its function gives it. */
  private termOf(
    name: TermName,
    term: number | RequestFunction | undefined,
    policy: Policy,
    match: Match,
    asker: Asker,
  ): MaybePromise<number | undefined> {
    if (typeof term !== 'function') return term;
    try {
      const value = asker.evaluate(term);
      if (!isThenable(value)) return this.read(name, value, policy, match);
      return Promise.resolve(value)
        .then((given) => this.read(name, given, policy, match))
        .catch((error) => this.failed(error, policy, asker));
    } catch (error) {
      return this.failed(error, policy, asker);
    }
  }

  private read(name: TermName, value: unknown, policy: Policy, { route }: Match): number | undefined {
    if (name === 'cost') return readCost(value, `What the cost function of ${route.name} returns`);
    const source = `What the ${name} function of policy '${policy.name}' returns`;
    if (name === 'burst') return readBurst(value, source);
    if (name === 'anchor') return policy.calendar!.readAnchor(value, source);
    const limit = readComputedLimit(value, source);
    if (limit !== UNLIMITED && limit > (this.highestLimits.get(policy) ?? 0))
      this.highestLimits.set(policy, limit);
    return limit;
  }

  /** That fails the request, unless the policy could not have refused it. */
  private failed(error: unknown, policy: Policy, asker: Asker): undefined {
    const { switches, notices } = this.limiter;
    if (!asker.isGuarded) return;
    if (!switches.isShadow(policy)) asker.fail(error);
    else
      notices.failure(
        `Shadow policy '${policy.name}' could not decide, and would have failed a request`,
        error,
      );
  }
}
