import type { Priority } from '../policy/priority.js';
import type { Whole } from '../core/validation.js';
import type { AmountOption } from '../meters/amount.js';
import type { OwnBudgetOptions, PolicyOptions } from '../policy/policy.js';

/** Separate budgets for a method or a controller, by the name of the policy that each replaces there. */
export type OwnBudgets = Readonly<Record<string, PolicyOptions['limit'] | OwnBudgetOptions>>;

/** One cost for every policy, or a cost for each of the named ones. */
export type CostOption = AmountOption | Readonly<Record<string, AmountOption>>;

/** A decorator as it was written. Its arguments are checked at startup, when the policies are known. */
export type Rule =
  | { readonly decorator: 'RateLimit'; readonly targets: readonly (Whole | OwnBudgets)[] }
  | { readonly decorator: 'SkipRateLimit'; readonly names: readonly string[]; readonly isAdmin?: true }
  | { readonly decorator: 'RateLimitCost'; readonly cost: CostOption }
  | { readonly decorator: 'RateLimitPriority'; readonly priority: Priority }
  | { readonly decorator: 'RateLimitLongPoll' };

/** A class or a method, with the rules written on it. */
export interface Place {
  readonly name: string;
  readonly level: 'class' | 'method';
  /** As they are written, so the last to be applied comes first. */
  readonly rules: Rule[];
}

/** `@RateLimit('120')` is a limit, as the environment gives it. */
export const isPolicyName = (target: Whole | OwnBudgets): target is string =>
  typeof target === 'string' && !/^\s*\d+\s*$/.test(target);

export const hasOwnBudget = ({ rules }: Place): boolean =>
  rules.some((rule) => rule.decorator === 'RateLimit' && !rule.targets.every(isPolicyName));

/** A rule that something has to enforce. */
export const limitingRuleOf = ({ rules }: Place): Rule | undefined =>
  rules.find(({ decorator }) => decorator !== 'SkipRateLimit');
