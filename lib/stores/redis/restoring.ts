import { passes, type StoreHost } from '../../limiter/store.js';
import type { Hit, Outcome } from '../../meters/hit.js';
import type { Restorer } from '../../meters/quota/restorer.js';

const WARNING_INTERVAL_MS = 60_000;

export interface Decider {
  decide(): Promise<Outcome[]>;
  /** It never fails. */
  giveBack(outcomes: readonly Outcome[]): Promise<unknown>;
}

/** Decides a stage that has quotas, by counts from which nothing is missing that this process remembers. */
export async function decideRestoring(
  restorer: Restorer,
  intent: 'spend' | 'peek',
  hits: readonly Hit[],
  decider: Decider,
): Promise<Outcome[]> {
  const reviewsOf = (review: (hit: Hit, at: number) => Promise<void> | undefined): Promise<void>[] =>
    hits.map((hit, at) => hit.period && review(hit, at)).filter((it) => it !== undefined);

  const preparations = reviewsOf((hit) => restorer.prepare(hit));
  if (preparations.length > 0) await Promise.all(preparations);
  const outcomes = await decider.decide();
  const reviews = reviewsOf((hit, at) => restorer.check(hit, outcomes[at]!, intent));
  if (reviews.length === 0) return outcomes;
  try {
    await Promise.all(reviews);
  } catch (error) {
    await decider.giveBack(outcomes);
    throw error;
  }

  const leftAt = (at: number): number =>
    hits[at]!.period ? outcomes[at]!.limit - restorer.usedOf(hits[at]!) : Infinity;
  // A refused stage is not asked again, since its refusal has counted towards any ban.
  const stands =
    intent === 'peek'
      ? outcomes.every(({ remaining }, at) => !hits[at]!.period || remaining === Math.max(0, leftAt(at)))
      : !passes(hits, outcomes) || hits.every((_, at) => leftAt(at) >= 0);
  if (stands)
    return outcomes.map((it, at) => ({ ...it, remaining: Math.max(0, Math.min(it.remaining, leftAt(at))) }));
  await decider.giveBack(outcomes);
  const again = await decider.decide();
  await Promise.allSettled(reviewsOf((hit, at) => restorer.check(hit, again[at]!, intent)));
  return again;
}

/** Makes what reports each count that has been put back: always as an event, and now and then in the log. */
export function lossReporter(host: StoreHost): (hit: Hit) => void {
  let warnedAt = -Infinity;
  return ({ budget }) => {
    const cause = `Redis had lost a count of policy '${budget.name}', which is put back as this process last saw it`;
    host.countsAtRisk?.(cause);
    if (performance.now() - warnedAt < WARNING_INTERVAL_MS) return;
    warnedAt = performance.now();
    host.logWarning?.(`${cause}. Counts that no running process remembers have started again.`);
  };
}
