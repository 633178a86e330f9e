// What the words in a scenario mean, to the model and to the real app alike.

export const LOGIN_ROUTE = 'POST /login';
export const LOGIN_WINDOW_MS = 60_000;
/** The client sends 600 letters for this account. */
export const LONG_ACCOUNT = 'a long name';

/** The ways in which a login's handler ends without an error. Only the last sets a user and a cookie. */
export const LOGIN_ENDINGS = {
  'a result that says success': { status: 200, result: { success: true, error: null }, succeeds: true },
  'a result that says failure': { status: 200, result: { data: { success: false } }, succeeds: false },
  'a redirect with no new user': { status: 302, succeeds: false },
  'a redirect with a new user': { status: 302, succeeds: true },
};

/** The routes of the controller. The module's patterns exclude `GET /health`. */
export const ROUTES = ['GET /orders', 'POST /orders', 'GET /items/:item', 'GET /health', LOGIN_ROUTE];

/** The controller's other route, which has `@RateLimitAdmin()` and no other decorator. */
export const ADMIN_ROUTE = 'GET /admin';
export const ADMIN_LIMIT = 20;
export const ADMIN_WINDOW_MS = 300_000;

export const isUndeclared = (route) => !ROUTES.includes(route) && route !== ADMIN_ROUTE;
export const hasBody = (route) => route.startsWith('POST');

export const IPS = ['127.0.0.2', '127.0.0.3', '127.0.0.4'];
export const ALLOWLISTED_IP = '127.0.0.9';

/** The app's guard answers 401 to any other token, and lets a request with none through. */
export const userOf = (token) => ({ 'ann-phone': 'ann', 'ann-laptop': 'ann', 'bob-phone': 'bob' })[token];

export const COUNT_IF = {
  failures: (status) => status >= 400,
  successes: (status) => status < 400,
  '401s': (status) => status === 401,
};

/** The request as the app's middleware passes it on. */
export const afterMiddleware = (request) => ({
  ...request,
  ...{
    exempts: { isInternal: true },
    'swaps the token': { token: 'bob-phone' },
    reroutes: { route: 'GET /items/:item', item: '1' },
  }[request.middleware],
});
