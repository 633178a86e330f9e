import { coded, type Coded } from '../../core/codes.js';
import type { Policy } from '../../policy/policy.js';
import type { RouteTable } from '../../routes/route-table.js';
import { loginOf } from './role.js';

/** The warnings about the configuration of a login that middleware serves. */
export function checkExternalLogin(policy: Policy, table: RouteTable): Coded[] {
  const routes = table.routes.filter((route) => table.isExternal(route) && route.beforeAuth.includes(policy));
  if (routes.length === 0) return [];
  const login = loginOf(policy)!;
  const who = login.label;
  const warnings: Coded[] = [];

  const exact = routes.filter((route) => login.namesExactly(route));
  if (exact.length === 0) {
    warnings.push(
      coded(
        'RL_LOGIN_ROUTE_AMBIGUOUS',
        `${who} cannot tell a login from any other successful request to ${routes[0]!.name}, so no IP ` +
          'address becomes known and an attacker can lock a user out. Give the method and the full path of ' +
          'each route that checks a password, both in its route option and at the start of externalRoutes.',
      ),
    );
  }
  for (const route of exact) {
    const first = table.externalAt(route.method, route.path);
    if (first === undefined || first.name === route.name) continue;
    warnings.push(
      coded(
        'RL_LOGIN_ROUTE_AMBIGUOUS',
        `${who} names ${route.name}, but its requests go to ${first.name}. List it before that one in ` +
          'externalRoutes.',
      ),
    );
  }
  return warnings;
}
