import { LONGEST_TIMER_MS, minutes } from '../core/durations.js';
import { configError, invalid, readOptions, readWhole, type Whole } from '../core/validation.js';
import type { Policy } from '../policy/policy.js';
import {
  needsRequest,
  UNKNOWN_LIMIT,
  type ConsumeOptions,
  type NamedHits,
  type SubjectRef,
  idOf,
} from '../limiter/named-hits.js';
import { changed } from '../limiter/hit.js';
import type { PolicyHit } from '../limiter/store.js';
import { DEFAULT_MARGIN_MS } from './margin.js';

export interface AcquireOptions extends ConsumeOptions {
  /** Cancels the wait. `acquire` then rejects with the signal's reason. */
  signal?: AbortSignal | null | undefined;
  /** The maximum time to wait. With 0, `acquire` succeeds immediately or fails. Default: `Infinity`. */
  maxWaitMs?: Whole;
  /**
   * The safety margin for network jitter: how much longer one request may take to reach the API than another.
   * Default: 250.
   */
  marginMs?: Whole;
}

/** Costs by policy name, such as `{ calls: 1, tokens: 600 }`. */
export type Costs = Readonly<Record<string, Whole>>;

/** The validated arguments of one `acquire` call. */
export interface Acquisition {
  readonly subjectId: string | undefined;
  readonly signal: AbortSignal | undefined;
  readonly maxWaitMs: number;
  readonly marginMs: number;
  /** The limit, the burst and the margin that the call gave, as a string. */
  readonly terms: string;
  /** One for each policy, by the order of their names. Limits and periods change, so they are made anew for each use. */
  hits(): PolicyHit[];
}

const CALLER = 'acquire()';
const LONGEST_MARGIN_MS = minutes(1);
const KNOWN = [
  'cost',
  'signal',
  'maxWaitMs',
  'marginMs',
  'limit',
  'burst',
  'route',
  'params',
  'anchor',
  'period',
  'windowMs',
] as const;

function readCosts(policies: string | Costs, cost: Whole | undefined): [string, Whole | undefined][] {
  if (typeof policies === 'string') return [[policies, cost]];
  const costs =
    typeof policies === 'object' && !Array.isArray(policies) ? Object.entries(policies ?? {}) : [];
  if (costs.length === 0) {
    const expected = "a policy's name, or costs by name such as { calls: 1, tokens: 600 }";
    throw invalid(`The first argument of ${CALLER}`, expected, policies);
  }
  if (cost !== undefined)
    throw configError(
      'RL_INVALID_OPTION',
      `${CALLER} already has its costs in the first argument. Remove the cost option.`,
    );
  const missing = costs.find(([, units]) => units === undefined);
  if (missing !== undefined) throw invalid(`${CALLER}: the cost for '${missing[0]}'`, 'a number', undefined);
  return costs.sort(([one], [other]) => (one < other ? -1 : 1));
}

const computesTerms = ({ limit, burst }: Policy): boolean =>
  typeof limit === 'function' || typeof burst === 'function';

/** Among several policies, a subject's own terms are for those that compute them. */
function termsFor({ limit, burst }: Policy, given: ConsumeOptions): ConsumeOptions {
  if (typeof limit === 'function') return given;
  const ownBurst = typeof burst === 'function' ? given.burst : undefined;
  return { ...given, limit: undefined, windowMs: undefined, burst: ownBurst };
}

/** `leastCost` is 0 on a store that can correct a hit. */
export function readAcquisition(
  namedHits: NamedHits,
  leastCost: number,
  policies: string | Costs,
  subject: SubjectRef,
  options: AcquireOptions,
): Acquisition {
  const {
    cost,
    signal,
    maxWaitMs = Infinity,
    marginMs: margin,
    ...bucket
  } = readOptions(options, CALLER, KNOWN);
  const marginMs = readWhole(margin ?? DEFAULT_MARGIN_MS, `${CALLER}: marginMs`, 0, LONGEST_MARGIN_MS);
  if (signal != null && typeof signal.addEventListener !== 'function')
    throw invalid(`${CALLER}: signal`, 'an AbortSignal', signal);
  const costs = readCosts(policies, cost);
  const policyOf = (name: string): Policy => namedHits.budgetOf(CALLER, name, bucket.route);
  const hasPlan = costs.some(([name]) => computesTerms(policyOf(name)));
  const hitOf = (name: string, units: Whole | undefined): PolicyHit => {
    const own = hasPlan ? termsFor(policyOf(name), bucket) : bucket;
    const hit = namedHits.hitOf(CALLER, name, subject, { ...own, cost: units }, leastCost);
    if (hit.limit === UNKNOWN_LIMIT) throw needsRequest(CALLER, hit.budget, 'limit');
    // The limit is someone else's, so a dry run of this app's own limits does not lift it.
    return hit.shadow === hit.budget.shadow ? hit : changed(hit, { shadow: hit.budget.shadow });
  };
  return {
    subjectId: idOf(subject),
    signal: signal ?? undefined,
    maxWaitMs:
      maxWaitMs === Infinity ? maxWaitMs : readWhole(maxWaitMs, `${CALLER}: maxWaitMs`, 0, LONGEST_TIMER_MS),
    marginMs,
    terms: `${bucket.limit} ${bucket.burst} ${marginMs}`,
    hits: () => costs.map(([name, units]) => hitOf(name, units)),
  };
}
