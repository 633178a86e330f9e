import type { Amount } from '../meters/amount.js';
import { meterOf } from '../meters/meters.js';
import type { Policy } from '../policy/policy.js';
import { ADMIN_AUTH, adminPlaceOf } from './admin.js';
import { costOf, fullNameOf, policiesOf, type Route } from './route.js';

/** Such as `ip: 10 per 60 s (own budget)`. */
export function describePolicy(policy: Policy, limit = policy.limit): string {
  const { name, id, unit, per, shadow } = policy;
  const { span, notes: ownNotes } = meterOf(policy).list(policy);
  const notes = [
    ...ownNotes,
    limit !== policy.limit && 'by setLimit',
    id.includes('@') && 'own budget',
    per !== 'subject' && `per ${per}`,
    shadow && 'shadow',
  ];
  const note = notes.filter(Boolean).join(', ');
  return `${name}: ${typeof limit === 'number' ? limit : 'a computed limit'}${unit ? ` ${unit}` : ''} ${span}${note && ` (${note})`}`;
}

/** Such as `5`, or `ai 500, search computed`. Undefined if every policy is charged one unit. */
export function describeCost(route: Route): string | undefined {
  const shown = (cost: Amount): string => (typeof cost === 'number' ? `${cost}` : 'computed');
  if (typeof route.cost !== 'object') return route.cost === 1 ? undefined : shown(route.cost);
  const costed = policiesOf(route).filter((policy) => costOf(route, policy) !== 1);
  return costed.map((policy) => `${policy.name} ${shown(costOf(route, policy))}`).join(', ') || undefined;
}

const ADMIN_LIMIT = `${ADMIN_AUTH.name}: ${ADMIN_AUTH.limit} failed authentications per ${ADMIN_AUTH.windowMs / 1000} s`;

/** One line for each route: its policies and limits, or why it is exempt. */
export function reportRoutes(routes: readonly Route[], limitOf: (policy: Policy) => Policy['limit']): string {
  const describe = (route: Route): string => {
    const admin = adminPlaceOf(route);
    if (route.exemption !== undefined) {
      return admin
        ? `${ADMIN_LIMIT}; otherwise exempt: @RateLimitAdmin on ${admin.name}`
        : `exempt: ${route.exemption}`;
    }
    const cost = describeCost(route);
    const policies = policiesOf(route).map((policy) => describePolicy(policy, limitOf(policy)));
    const priority = route.priority !== 'normal' && `priority: ${route.priority}`;
    return [admin && ADMIN_LIMIT, ...policies, cost && `cost: ${cost}`, priority].filter(Boolean).join('; ');
  };
  const width = Math.max(...routes.map((route) => fullNameOf(route).length));
  return routes.map((route) => `${fullNameOf(route).padEnd(width)}  ${describe(route)}`).join('\n');
}
