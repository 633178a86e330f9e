import type { Clock } from '../../core/clock.js';
import { andThen, attempt, type MaybePromise } from '../../core/maybe-promise.js';
import type { Store } from '../../limiter/store.js';
import type { Hit } from '../../meters/hit.js';
import { placeIdIn } from '../../policy/policy.js';
import type { PlaceId } from '../../routes/place-ids.js';
import { Aliases } from './aliases.js';

const isOfPlace = ({ budget }: Pick<Hit, 'budget'>): boolean => placeIdIn(budget.id) !== undefined;

/** The methods of `store` that name budgets, with the ids that the store has them under. */
function translatedMethods(store: Store, aliases: Aliases): Partial<Store> {
  const stored = (hit: Hit): Hit =>
    isOfPlace(hit) ? { ...hit, budget: aliases.storedBudget(hit.budget) } : hit;
  const withHits = <T>(
    hits: readonly Hit[],
    ask: (hits: readonly Hit[]) => MaybePromise<T>,
  ): MaybePromise<T> =>
    hits.some(isOfPlace) ? andThen(aliases.whenKnown(), () => ask(hits.map(stored))) : ask(hits);
  /** What an operator sets may last forever, so the records that lead to it are checked along with it. */
  const setLasting = async (id: string, write: () => MaybePromise<void>): Promise<void> => {
    if (placeIdIn(id) === undefined) return write();
    await aliases.whenKnown();
    await write();
    aliases.checkInBackground();
  };

  return {
    async open() {
      await store.open?.();
      // If this fails, the first call that needs the aliases tries again.
      await attempt(() => aliases.whenKnown()).catch(() => undefined);
    },
    take: (hits) => withHits(hits, (hits) => store.take(hits)),
    peek: (hits) => withHits(hits, (hits) => store.peek(hits)),
    reset: (hit) => withHits([hit], ([hit]) => store.reset(hit!)),
    addUsage: (hit, units, receipt) => withHits([hit], ([hit]) => store.addUsage!(hit!, units, receipt)),
    refund: (hit, receipt) => store.refund(stored(hit), receipt),
    correct: (hit, receipt, units) => store.correct!(stored(hit), receipt, units),
    holdSlots: (hit) => store.holdSlots!(stored(hit)),
    override: (budget, subject, override) =>
      setLasting(budget.id, () => store.override(aliases.storedBudget(budget), subject, override)),
    // The name of a limit's switch ends in the id of its budget.
    writeSwitch: (name, value) => setLasting(name, () => store.writeSwitch!(aliases.storedId(name), value)),
    async readSwitches() {
      await aliases.whenKnown();
      const switches: Record<string, string> = {};
      for (const [name, value] of Object.entries(await store.readSwitches!())) {
        const own = aliases.ownId(name);
        if (own !== undefined) switches[own] = value;
      }
      return switches;
    },
    async listOverridesAndBans() {
      await aliases.whenKnown();
      const { overrides, bans } = await store.listOverridesAndBans!();
      const withOwnIds = <T extends { budgetId: string }>(entries: readonly T[]): T[] =>
        entries.flatMap((entry) => {
          const budgetId = aliases.ownId(entry.budgetId);
          return budgetId === undefined ? [] : { ...entry, budgetId };
        });
      return { overrides: withOwnIds(overrides), bans: withOwnIds(bans) };
    },
    async clear() {
      await store.clear();
      aliases.forgetRecords();
    },
    async close() {
      await aliases.close();
      await store.close();
    },
  };
}

/**
 * A shared store that keeps each budget of a decorator wherever its route's has been: across builds with other class
 * names or more routes, and since 0.3, which stored it under its class's name. No key has to be found or moved.
 */
export function withAliases(store: Store, placesOf: () => readonly PlaceId[], clock: Clock): Store {
  const translated = translatedMethods(store, new Aliases(store, placesOf, clock));
  // It has exactly the optional properties of `store`, whose methods may use private fields.
  return new Proxy({} as Store, {
    get(_target, name: keyof Store): unknown {
      const own: unknown = Reflect.get(store, name);
      if (name === 'open') return Reflect.get(translated, name);
      return typeof own === 'function' ? (Reflect.get(translated, name) ?? own.bind(store)) : own;
    },
  });
}
