import { scaled, UNLIMITED } from '../meters/hit.js';
import type { Policy } from '../policy/policy.js';
import type { PolicyHit } from '../limiter/store.js';

/**
 * An upstream counts a request when it arrives, which is some time after its turn. Turns are spaced so that the
 * upstream's limit holds even if one request takes this much longer to arrive than another.
 */
export const DEFAULT_MARGIN_MS = 250;

/** Hits that are spent together: first the policy's own, then its entry in the log of turns, if it has one. */
export type Way = readonly [own: PolicyHit, logged?: PolicyHit];

const TURNS = '@turns';

/** Whether it is the budget of a log of turns, which the app knows nothing of. */
export const isLogOfTurns = ({ id }: Policy): boolean => id.includes(`${TURNS}.`);

/** A sliding log beside the policy's bucket. Only waiters enter it, so nobody else pays for their margin. */
function logged(hit: PolicyHit, windowMs: number, limit: number): PolicyHit {
  const id = `${hit.budget.id}${TURNS}.${windowMs}`;
  const budget = { ...hit.budget, id, windowMs, meter: undefined, burst: undefined, ban: undefined };
  return { ...hit, budget, limit, burst: undefined, setLimit: undefined };
}

/**
 * A token bucket may seem fuller here than it is upstream, by what refills within the margin. A hit is safe if it fits
 * without that refill. It is safe too if all turns in the time that the bucket takes to fill, and the margin, come to
 * no more than one bucketful. That lets a whole burst go at once, and serves a bucket that is smaller than the refill.
 */
function waysOfBucket(hit: PolicyHit, limit: number, factor: number, marginMs: number): Way[] {
  const burst = scaled(hit.burst!, factor);
  const { windowMs } = hit.budget;
  const logMs = Math.ceil((burst * windowMs) / limit) + marginMs;
  const withinBurst: Way = [hit, logged(hit, logMs, burst)];
  // The store multiplies it by the factor again.
  const safeBurst = Math.floor((burst - Math.ceil((limit * marginMs) / windowMs)) / factor);
  if (safeBurst < 1) return [withinBurst];
  return [withinBurst, [{ ...hit, burst: safeBurst }, logged(hit, logMs, UNLIMITED)]];
}

/** The ways to spend a hit with its margin, under its subject's `limit` and `factor`. Any one of them will do. */
export function waysToSpend(
  hit: PolicyHit,
  limit: number,
  factor: number | undefined,
  marginMs: number,
): Way[] {
  const { meter, windowMs } = hit.budget;
  if (marginMs === 0 || limit === 0 || limit === UNLIMITED) return [[hit]];
  if (meter === 'bucket') return waysOfBucket(hit, limit, factor ?? 1, marginMs);
  // A slot is held until its request is over, and a quota has `periodEndWaitMs`.
  return meter === undefined ? [[hit, logged(hit, windowMs + marginMs, limit)]] : [[hit]];
}

/** A request that leaves as a quota's period ends may be counted in the next one, so it waits to be charged there. */
export function periodEndWaitMs({ period }: PolicyHit, nowMs: number, marginMs: number): number {
  const leftMs = (period?.endMs ?? Infinity) - nowMs;
  return leftMs <= marginMs ? Math.max(1, leftMs) : 0;
}

/**
 * The longest that a log of turns has cause to hold a hit back once the policy's own bucket is unused.
 * A log with a high limit dates its entries late by up to a thousandth of its window.
 */
export const longestLagMs = ({ budget }: PolicyHit, marginMs: number): number =>
  marginMs + Math.ceil(budget.windowMs / 1000);
