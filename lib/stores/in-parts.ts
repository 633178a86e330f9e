import { passes, type MaybePromise, type Store } from '../limiter/store.js';
import type { Hit, Outcome } from '../meters/hit.js';

/**
 * Decides hits that no one atomic step can reach, such as those of subjects in different Cluster slots. Each part is
 * decided by itself, and what was spent is refunded unless all of them pass. In between, another request may be
 * refused early; none is admitted over a limit.
 */
export async function decideInParts<H extends Hit, O extends Outcome | undefined>(
  hits: readonly H[],
  partOf: (hit: H) => unknown,
  decide: (hits: readonly H[]) => MaybePromise<O[]>,
  store: Pick<Store, 'refund'>,
): Promise<O[]> {
  const names = hits.map(partOf);
  const outcomes = new Map<H, O>();
  const parts = await Promise.allSettled(
    Array.from(new Set(names), async (name) => {
      const own = hits.filter((_, index) => names[index] === name);
      (await decide(own)).forEach((outcome, index) => outcomes.set(own[index]!, outcome));
    }),
  );

  const failure = parts.find((part) => part.status === 'rejected');
  if (failure || !passes([...outcomes.keys()], [...outcomes.values()])) {
    // The decision stands even if a refund fails, which leaves one hit counted until its window ends.
    await Promise.allSettled(
      [...outcomes].map(async ([hit, outcome]) => {
        if (outcome?.receipt === undefined) return;
        outcomes.set(hit, { ...outcome, remaining: outcome.remaining + hit.cost, receipt: undefined });
        await store.refund(hit, outcome.receipt);
      }),
    );
  }
  if (failure !== undefined) throw failure.reason;
  return hits.map((hit) => outcomes.get(hit) as O);
}
