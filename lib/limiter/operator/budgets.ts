import type { MeterName } from '../../meters/meter.js';
import { meterOf } from '../../meters/meters.js';
import type { Policy } from '../../policy/policy.js';
import { fullNameOf, policiesOf, type Route } from '../../routes/route.js';
import { defined } from './annotations.js';
import type { PolicyDescription } from './entries.js';

/** A budget, with the names by which the methods of `RateLimiter` take it. */
export interface NamedBudget {
  readonly budget: Policy;
  readonly names: { readonly policy: string; readonly route?: string };
}

/** The declared policies and then the routes' own budgets, by their ids. */
export function budgetsOf(policies: Iterable<Policy>, routes: readonly Route[]): Map<string, NamedBudget> {
  const byId = new Map<string, NamedBudget>();
  for (const budget of policies) byId.set(budget.id, { budget, names: { policy: budget.name } });
  for (const route of routes) {
    for (const budget of policiesOf(route))
      if (!byId.has(budget.id))
        byId.set(budget.id, { budget, names: { policy: budget.name, route: fullNameOf(route) } });
  }
  return byId;
}

const ALGORITHMS: Record<MeterName, PolicyDescription['algorithm']> = {
  window: 'sliding-window',
  bucket: 'token-bucket',
  quota: 'quota',
  concurrency: 'concurrency',
};

const ifFixed = (amount: unknown): number | undefined => (typeof amount === 'number' ? amount : undefined);

export function describeBudget({ budget, names }: NamedBudget, planWindowsMs: number[]): PolicyDescription {
  const { name, by, unit, per, shadow, calendar, billing } = budget;
  const meter = meterOf(budget);
  return defined({
    name,
    route: names.route,
    by,
    algorithm: ALGORITHMS[meter.name],
    limit: ifFixed(budget.limit),
    burst: ifFixed(budget.burst),
    windowMs: meter.isSlot || meter.isLasting ? undefined : budget.windowMs,
    planWindowsMs: planWindowsMs.length > 0 ? planWindowsMs : undefined,
    period: billing ? 'billing' : calendar?.every,
    unit,
    per,
    shadow,
  });
}
