import { burstOf, neverFits, UNLIMITED, type Meter } from '../meters/hit.js';
import { unitOf } from '../meters/quota/billing.js';
import type { PeriodUnit } from '../meters/quota/calendar.js';
import type { Policy } from '../policy/policy.js';
import type { AmendedOutcome } from './later-waits.js';
import type { PolicyHit } from './store.js';

/** One policy's decision on one request. */
export interface Decision {
  /** The policy's name. */
  readonly policy: string;
  /** What the policy counts by. `'key'` is a custom key function. */
  readonly by: Policy['by'];
  /** The client's IP address, or the hash of its credential or key. */
  readonly subject: string;
  readonly allowed: boolean;
  readonly banned: boolean;
  /** Set, together with `banned`, if the client is blocked by `RateLimiter.block`. The limit is then 0. */
  readonly blocked?: true | undefined;
  readonly limit: number;
  /** The factor of the subject's override. `limit` and `burst` have been multiplied by it. */
  readonly factor?: number | undefined;
  /** The length of the window. For a quota, that of the current period. */
  readonly windowMs: number;
  /** The algorithm, unless it is the sliding window. */
  readonly meter?: Meter | undefined;
  /** The capacity of a token bucket. */
  readonly burst?: number | undefined;
  /** The unit of a quota's period. */
  readonly period?: PeriodUnit | undefined;
  /** What the policy counts, if not requests. */
  readonly unit?: string | undefined;
  readonly cost: number;
  /** The units that are still available. */
  readonly remaining: number;
  /** The time until this policy would allow the request, or 0 if it is allowed. */
  readonly retryAfterMs: number;
  /** The time until `remaining` increases. */
  readonly resetMs: number;
  /** Whether the cost exceeds the whole limit, so that retrying will not help. */
  readonly neverFits: boolean;
  /** Set if an override or `setLimit` has made the limit 0. If that expires, `retryAfterMs` takes it into account. */
  readonly paused?: true | undefined;
}

export class HitDecision implements Decision {
  readonly policy: string;
  readonly by: Policy['by'];
  readonly subject: string;
  readonly allowed: boolean;
  readonly banned: boolean;
  readonly limit: number;
  readonly factor: number | undefined;
  readonly windowMs: number;
  readonly meter: Meter | undefined;
  readonly burst: number | undefined;
  readonly period: PeriodUnit | undefined;
  readonly unit: string | undefined;
  readonly cost: number;
  readonly remaining: number;
  readonly retryAfterMs: number;
  readonly resetMs: number;
  readonly neverFits: boolean;
  readonly paused: true | undefined;

  constructor(hit: PolicyHit, outcome: AmendedOutcome) {
    const { budget, period } = hit;
    const { verdict, factor } = outcome;
    const allowed = verdict === 'admitted';
    this.policy = budget.name;
    this.by = budget.by;
    this.subject = hit.subject;
    this.allowed = allowed;
    this.banned = verdict === 'banned' || verdict === 'newly-banned';
    this.limit = outcome.limit;
    this.factor = factor;
    this.windowMs = period === undefined ? budget.windowMs : period.endMs - period.startMs;
    this.meter = budget.meter;
    this.burst = factor === undefined ? hit.burst : burstOf(hit, factor);
    this.period = budget.billing ? unitOf(period!) : budget.calendar?.every;
    this.unit = budget.unit;
    this.cost = hit.cost;
    this.remaining = outcome.remaining;
    this.retryAfterMs = outcome.retryAfterMs;
    this.resetMs = outcome.resetMs;
    this.neverFits = !allowed && !outcome.fitsLater && neverFits(hit, outcome);
    this.paused = (outcome.limit === 0 && (hit.limit !== 0 || hit.setLimit?.value.limit === 0)) || undefined;
  }
}

/** A limit and what remains of it, as the app's code gets them. */
export const standingOf = ({
  limit,
  remaining,
}: Pick<Decision, 'limit' | 'remaining'>): { limit: number; remaining: number } =>
  limit === UNLIMITED ? { limit: Infinity, remaining: Infinity } : { limit, remaining };

/** The violated policy with the longest wait; among equals, the first. */
export function slowestViolated(decisions: readonly Decision[]): Decision | undefined {
  let slowest: Decision | undefined;
  for (const decision of decisions) {
    if (!decision.allowed && decision.retryAfterMs > (slowest?.retryAfterMs ?? -1)) slowest = decision;
  }
  return slowest;
}

/** Why a request gets a 503: load shedding, maintenance mode, or a store outage that fails closed. */
export type OutageReason = 'capacity' | 'maintenance' | 'store';
