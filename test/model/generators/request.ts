import {
  ADMIN_ROUTE,
  ALLOWLISTED_IP,
  hasBody,
  IPS,
  isUndeclared,
  LOGIN_ENDINGS,
  LOGIN_ROUTE,
  LONG_ACCOUNT,
} from '../vocabulary.js';
import { flag, maybe, pick, record, weighted } from './arbitraries.js';

export const ip = (odds) =>
  weighted([100 - odds.otherIp, pick(IPS[0])], [odds.otherIp, pick(IPS[1], IPS[1], IPS[2])]);
export const token = pick('ann-phone', 'ann-phone', 'ann-phone', 'ann-laptop', 'bob-phone', 'junk');
export const tenant = pick('acme', 'acme', 'acme', 'globex');

export const request = (odds) =>
  record({
    route: weighted(
      [5, pick('GET /orders')],
      [6, pick('POST /orders')],
      [3, pick('GET /items/:item')],
      [1, pick('GET /health')],
      [1, pick(LOGIN_ROUTE)],
      [2, pick('GET /unknown', 'POST /unknown')],
    ),
    prefersLogin: flag(65),
    item: pick('1', '2'),
    ip: weighted([24, ip(odds)], [1, pick(ALLOWLISTED_IP)]),
    token: maybe(80, token),
    tenant: maybe(85, tenant),
    account: weighted([15, pick('ann', 'ann', 'ann', 'Ánn', 'bob', 'bob', 'cy')], [1, pick(LONG_ACCOUNT)]),
    ending: maybe(60, pick(...Object.keys(LOGIN_ENDINGS))),
    cost: maybe(40, pick(2, 2, 3)),
    isPaying: flag(20),
    isInternal: flag(4),
    isBrowser: flag(40),
    isMalformed: flag(Math.round(odds.endsEarly / 2)),
    middleware: weighted(
      [91 - odds.endsEarly - odds.exemptedByMiddleware, pick(undefined)],
      [odds.endsEarly, pick('answers')],
      [odds.exemptedByMiddleware, pick('exempts')],
      [9, pick('swaps the token', 'reroutes', 'reroutes')],
    ),
    status: pick(200, 200, 200, 401, 401, 500),
    holds: record({
      middleware: flag(odds.heldInMiddleware),
      body: flag(odds.slowBody),
      guard: flag(odds.heldInGuard),
      handler: flag(odds.heldInHandler),
    }),
  });

/** A request to the admin route. Half of the limit is for those that a browser marks as cross-site. */
export const adminRequest = (odds) =>
  record({ drawn: request(odds), isCrossSite: flag(40) }).map(({ drawn, isCrossSite }) => ({
    ...drawn,
    route: ADMIN_ROUTE,
    prefersLogin: false,
    isCrossSite,
  }));

/** One with a wrong token, which ends at once. */
export const failingAdminRequest = (odds) =>
  adminRequest(odds).map((drawn) => ({ ...drawn, token: 'junk', middleware: undefined, holds: {} }));

/** Whether the request's middleware can do what it is told to, and the changed request then reaches a guard. */
function canChange({ adapter }, route, { middleware, isMalformed }, holds) {
  // Fastify has found the route before middleware runs.
  if (middleware === 'reroutes') return route === 'GET /orders' && adapter !== 'fastify' && !holds.middleware;
  if (middleware !== 'swaps the token') return true;
  return !isUndeclared(route) && !isMalformed && !holds.body && !holds.middleware;
}

/** Keeps the properties that mean something on the request's route. */
export function requestFor(config, { prefersLogin, holds, item, account, ending, isMalformed, ...drawn }) {
  const { logins, capacity } = config;
  const route = logins && prefersLogin ? LOGIN_ROUTE : drawn.route;
  // Adapters differ in whether they read the body of a request for an undeclared path.
  const isParsed = hasBody(route) && !isUndeclared(route);
  const body = isParsed && holds.body;
  // Whether a body that was sent at once is still arriving in middleware, and so is no load, is a matter of timing.
  const middleware = holds.middleware && !(capacity && hasBody(route) && !body);
  return {
    ...drawn,
    route,
    middleware: canChange(config, route, { ...drawn, isMalformed }, holds) ? drawn.middleware : undefined,
    holds: Object.entries({ ...holds, body, middleware }).flatMap(([place, isHeld]) => (isHeld ? place : [])),
    ...(route.includes(':item') && { item }),
    ...(route === LOGIN_ROUTE && { account }),
    ...(route === LOGIN_ROUTE && drawn.status === 200 && { ending }),
    ...(isParsed && { isMalformed }),
  };
}
