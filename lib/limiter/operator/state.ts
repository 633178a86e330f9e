import type { Block } from '../blocks/block-list.js';
import { MAX_LISTED_BANS, type OverridesAndBans } from '../store.js';
import type { Switches } from '../switches.js';
import { annotated, defined } from './annotations.js';
import type { NamedBudget } from './budgets.js';
import type { BanEntry, BlockEntry, LimitEntry, OverrideEntry, RateLimitState } from './entries.js';

type Budgets = ReadonlyMap<string, NamedBudget>;

export type SwitchState = Pick<RateLimitState, 'enforcement' | 'maintenance' | 'limits'>;

export const amountOf = ({
  limit,
  factor,
}: {
  readonly limit?: number | undefined;
  readonly factor?: number | undefined;
}): Pick<LimitEntry, 'limit' | 'factor'> => (factor === undefined ? defined({ limit }) : { factor });

export function switchStateOf(switches: Switches, budgets: Budgets): SwitchState {
  const maintenance = switches.find('maintenance');
  const on = maintenance?.on ?? false;
  return {
    enforcement: {
      mode: switches.enforcement,
      everywhere: switches.isEverywhere('enforcement'),
      ...annotated(switches.find('enforcement')),
    },
    maintenance: {
      on,
      everywhere: switches.isEverywhere('maintenance'),
      ...(on && { retryAfterMs: switches.waitMs('maintenance') }),
      ...annotated(maintenance),
    },
    limits: [...budgets.values()].flatMap(({ budget, names }) => {
      const set = switches.setLimitOf(budget);
      return set === undefined ? [] : { ...names, ...amountOf(set), ...annotated(set) };
    }),
  };
}

export const blockEntryOf = ({ target, ...annotations }: Block): BlockEntry => ({
  ...('ip' in target ? { ip: target.ip } : { policy: target.policy.name, subject: target.subject }),
  ...annotated(annotations),
});

const compare = (one = '', other = ''): number => (one < other ? -1 : Number(one > other));

/** Stores list in any order, and a page that is refreshed should keep its rows in place. */
export const inOrder = <T extends BlockEntry & { readonly route?: string }>(entries: T[]): T[] =>
  entries.sort(
    (one, other) =>
      compare(one.policy, other.policy) ||
      compare(one.route, other.route) ||
      compare(one.subject ?? one.ip, other.subject ?? other.ip),
  );

/** Leaves out what belongs to no budget of this app, such as the overrides of a policy that has been removed. */
export function subjectStateOf(
  listed: OverridesAndBans,
  budgets: Budgets,
): Pick<RateLimitState, 'overrides' | 'bans'> {
  const overrides = listed.overrides.flatMap((override): OverrideEntry | [] => {
    const names = budgets.get(override.budgetId)?.names;
    return names
      ? { ...names, subject: override.subject, ...amountOf(override), ...annotated(override) }
      : [];
  });
  const bans = listed.bans
    .filter(({ budgetId }) => budgets.get(budgetId)?.budget.ban !== undefined)
    .sort((one, other) => other.untilMs - one.untilMs)
    .slice(0, MAX_LISTED_BANS)
    .map(({ budgetId, subject, partition, untilMs }): BanEntry => ({
      ...budgets.get(budgetId)!.names,
      subject,
      ...(partition !== '' && { bucket: partition }),
      expiresAt: new Date(untilMs),
    }));
  return { overrides: inOrder(overrides), bans: inOrder(bans) };
}
