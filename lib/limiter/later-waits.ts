import { detach } from '../core/detach.js';
import { allOf, andThen, type MaybePromise } from '../core/maybe-promise.js';
import { neverFits, type Outcome } from '../meters/hit.js';
import type { Clock } from '../core/clock.js';
import type { Allowance } from './set-limit.js';
import { StoreUnavailableError, type GuardedStore, type PolicyHit } from './store.js';
import type { SwitchValue } from './switches.js';

export interface AmendedOutcome extends Outcome {
  /** The hit will fit once a set limit has expired, though it cannot under that limit. */
  readonly fitsLater?: true;
}

interface Limiter {
  readonly store: GuardedStore;
  readonly clock: Clock;
}

type Outcomes = (AmendedOutcome | undefined)[];

/** For as long as a process repeats a refusal without asking a shared store. */
const REMEMBER_MS = 1000;
const MAX_REMEMBERED = 10_000;

/** A shared store's answers about usual limits, so that a flood of repeated refusals still does not reach it. */
const remembered = new WeakMap<
  SwitchValue,
  Map<string, { readonly atMs: number; readonly waitMs: number }>
>();

function usualHitOf(hit: PolicyHit, { budget, limit, burst }: Allowance): PolicyHit {
  const partition = hit.partition.slice(0, hit.partition.length - hit.budget.planTag.length);
  return { ...hit, budget, limit, burst, partition: partition + budget.planTag, setLimit: undefined };
}

/** The wait of a hit under its usual limit: `Infinity` if none would help, and 0 if the store cannot say. */
function peekWaitMs({ store }: Limiter, hit: PolicyHit): MaybePromise<number> {
  const waitOf = ([outcome]: Outcomes): number => {
    if (outcome === undefined || outcome.verdict === 'admitted') return 0;
    return neverFits(hit, outcome) ? Infinity : outcome.retryAfterMs;
  };
  const unknown = (error: unknown): number => {
    if (error instanceof StoreUnavailableError) return 0;
    throw error;
  };
  try {
    const outcomes = store.peek([hit]);
    return outcomes instanceof Promise ? outcomes.then(waitOf, unknown) : waitOf(outcomes);
  } catch (error) {
    return unknown(error);
  }
}

function usualWaitMs(limiter: Limiter, hit: PolicyHit, source: 'store' | 'process'): MaybePromise<number> {
  const { value, usual } = hit.setLimit!;
  if (usual === undefined) return 0;
  const atMs = limiter.clock.now();
  const key = `${hit.subject} ${hit.partition} ${hit.cost} ${usual.budget.planTag} ${usual.limit} ${usual.burst}`;
  const known = source === 'process' ? remembered.get(value)?.get(key) : undefined;
  if (known !== undefined && atMs - known.atMs < REMEMBER_MS)
    return known.waitMs - Math.floor(atMs - known.atMs);

  const asked = peekWaitMs(limiter, usualHitOf(hit, usual));
  if (!(asked instanceof Promise)) return asked;
  return asked.then((waitMs) => {
    if ((remembered.get(value)?.size ?? Infinity) >= MAX_REMEMBERED) remembered.set(value, new Map());
    remembered.get(value)!.set(detach(key), { atMs, waitMs });
    return waitMs;
  });
}

function amend(
  limiter: Limiter,
  hit: PolicyHit,
  outcome: Outcome | undefined,
  source: 'store' | 'process',
): MaybePromise<AmendedOutcome | undefined> {
  const leftMs = hit.setLimit?.leftMs;
  if (leftMs === undefined || outcome === undefined || outcome.verdict === 'admitted') return outcome;
  if (outcome.retryAfterMs < leftMs && !neverFits(hit, outcome)) return outcome;
  return andThen(usualWaitMs(limiter, hit, source), (usualMs) => {
    if (usualMs === Infinity) return outcome;
    const isBanned = outcome.verdict !== 'refused';
    const banMs =
      isBanned && !hit.setLimit!.usual ? Math.min(outcome.retryAfterMs, hit.budget.ban!.forMs) : 0;
    const retryAfterMs = Math.max(leftMs, usualMs, banMs);
    const growsBefore = !isBanned && outcome.limit > 0 && outcome.resetMs < leftMs;
    return {
      ...outcome,
      retryAfterMs,
      resetMs: growsBefore ? outcome.resetMs : retryAfterMs,
      fitsLater: true,
    };
  });
}

/**
 * To a store, a hit's limit is forever. This gives a refusal that would outlast a set limit the wait that follows it.
 */
export function withLaterWaits(
  limiter: Limiter,
  hits: readonly PolicyHit[],
  answer: MaybePromise<Outcomes>,
): MaybePromise<Outcomes> {
  let mayExpire = false;
  for (const { setLimit } of hits) mayExpire ||= setLimit?.leftMs !== undefined;
  return mayExpire ? amendAll(limiter, hits, answer) : answer;
}

function amendAll(
  limiter: Limiter,
  hits: readonly PolicyHit[],
  answer: MaybePromise<Outcomes>,
): MaybePromise<Outcomes> {
  const source = answer instanceof Promise ? 'store' : 'process';
  return andThen(answer, (outcomes) =>
    allOf(hits.map((hit, at) => amend(limiter, hit, outcomes[at], source))),
  );
}
