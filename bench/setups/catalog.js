// The set-ups. Each is a change to the description of the default app and its traffic, so that they can be combined.
import assert from 'node:assert/strict';
import {
  days,
  hours,
  ietfContract,
  laravelContract,
  loginPolicies,
  scopedContract,
  throttlerContract,
} from 'nestjs-scoped-rate-limit';
import { blockRanges, scatteredAddressOf, scatteredIpv6Of } from '../operating/blocks.js';
import { addressOf, tokenOf } from '../support/subjects.js';

/** No caller sends this many requests in a run. It is the highest limit at which a sliding log keeps every hit. */
const LIMIT = 1000;
const WINDOW = { limit: LIMIT, windowMs: hours(1) };
/** It refills too slowly to hide a request from the check that the limiter was counting. */
const TOKEN_BUCKET = { limit: 1, windowMs: hours(1), burst: LIMIT };
const ORIGIN = 'https://app.example.com';

const PLAN = { rate: TOKEN_BUCKET, requests: 100_000, tokens: 1_000_000 };
const SUBSCRIPTION = { start: new Date(Date.now() - days(1)), end: new Date(Date.now() + days(29)) };

const emailOf = (n) => `user${n}@example.com`;

const defaults = () => ({
  /** For `RateLimitModule.forRoot`. */
  options: { policies: { ip: { by: 'ip', ...WINDOW }, token: { by: 'token', ...WINDOW } } },
  store: 'memory',
  /** The terms of the `@RateLimit` on each handler, if it has one. */
  decorator: undefined,
  /** What `inspect` needs to know of a policy, beyond its name. */
  inspectOptions: {},
  /** The policies that count by a key, each with the function that gives caller n's. */
  keys: {},
  /** The policies that a request no longer counts against once it has succeeded. */
  refunded: [],
  /** The policies that do not apply to the measured requests. */
  unused: [],
  isRefused: false,
  /** It is given the `RateLimiter` before any request. */
  prepare: undefined,

  /** The rest holds with no limiter too. */
  app: {
    transport: 'http',
    host: '127.0.0.1',
    trustProxy: '127.0.0.1',
    controllers: 1,
    routesPerController: 1,
    hasAuth: true,
    organisation: undefined,
    hasParam: false,
    hasLoginRoute: false,
    hasMiddleware: false,
    corsOrigin: undefined,
  },
  traffic: { callers: 10_000, addressOf, proxyHops: [], headers: {}, bodyOf: undefined, path: undefined },
});

/** The token policy of a controller's routes. */
export const tokenPolicyOf = (controller) => (controller === 0 ? 'token' : `token-${controller}`);

/** Gives each controller a token policy of its own, by a route pattern, so that a request still meets two policies. */
const sized = (controllers, routesPerController) => (setup) => {
  Object.assign(setup.app, { controllers, routesPerController });
  const { policies } = setup.options;
  const { token } = policies;
  for (let n = 0; n < controllers; n++)
    policies[tokenPolicyOf(n)] = { ...token, routes: { include: [`/c${n}/*`] } };
};

function withLogins(setup) {
  setup.app.hasLoginRoute = true;
  Object.assign(setup.options.policies, loginPolicies({ route: 'POST /auth/login', field: 'email' }));
}

/** The policies of docs/guides/selling-an-api.md, where `token` is called `rate`. */
function withPlans(setup) {
  const by = { stage: 'after-auth', key: ({ user }) => user?.organisation.id };
  const period = { current: ({ user }) => user.organisation.subscription };
  const nowhere = { include: [] };
  setup.app.organisation = { plan: PLAN, subscription: SUBSCRIPTION };
  setup.options.contract = scopedContract({ message: 'en', shows: 'token' });
  setup.options.policies = {
    ip: { by: 'ip', ...WINDOW, countIf: (_status, { request }) => !request.user },
    token: { by, limit: ({ user }) => user.organisation.plan.rate },
    monthly: { by, limit: ({ user }) => user.organisation.plan.requests, period },
    ai: { by, limit: ({ user }) => user.organisation.plan.tokens, unit: 'tokens', period, routes: nowhere },
    exports: { by, limit: 2, concurrent: true, routes: nowhere },
  };
  setup.inspectOptions = { token: PLAN.rate, monthly: { limit: PLAN.requests, period: SUBSCRIPTION } };
  setup.keys.monthly = tokenOf;
  setup.refunded.push('ip');
}

const tokenPolicy = (terms) => (setup) => {
  setup.options.policies.token = { by: 'token', ...terms };
  if (terms.burst) setup.inspectOptions.token = { burst: terms.burst };
  if (terms.concurrent) setup.refunded.push('token');
};
const contract = (create) => (setup) => (setup.options.contract = create());
const store = (name) => (setup) => (setup.store = name);

/**
 * In the order in which they are applied. Two that set the same thing, by `sets`, cannot be combined. One that
 * `changesBaseline` changes the app or its traffic, and so is compared with an app of its own that has no limiter.
 */
const SETUPS = {
  default: { title: 'Default', apply() {} },
  'dual-stack': {
    title: 'Dual-stack socket',
    changesBaseline: true,
    apply: ({ app }) => (app.host = '::ffff:127.0.0.1'),
  },
  mapped: {
    title: 'IPv4-mapped clients',
    sets: ['clients'],
    changesBaseline: true,
    apply: ({ traffic }) => (traffic.addressOf = (n) => `::ffff:${addressOf(n)}`),
  },
  scattered: {
    title: 'Scattered IPv4 clients',
    sets: ['clients'],
    changesBaseline: true,
    apply: ({ traffic }) => (traffic.addressOf = scatteredAddressOf),
  },
  'scattered-ipv6': {
    title: 'Scattered IPv6 clients',
    sets: ['clients'],
    changesBaseline: true,
    apply: ({ traffic }) => (traffic.addressOf = scatteredIpv6Of),
  },
  ipv6: {
    title: 'IPv6 clients',
    sets: ['clients'],
    changesBaseline: true,
    // Each is in a /56 of its own.
    apply: ({ traffic }) =>
      (traffic.addressOf = (n) => `2001:db8:${(n + 1).toString(16)}:4a00:9c1e:7bff:fe3d:52a1`),
  },
  hops: {
    title: '`proxies: 1`',
    sets: ['proxies'],
    changesBaseline: true,
    apply({ options, app }) {
      options.proxies = 1;
      app.trustProxy = false;
    },
  },
  cidr: {
    title: 'Two proxies, by CIDR',
    sets: ['proxies'],
    changesBaseline: true,
    apply({ options, app, traffic }) {
      options.proxies = ['127.0.0.0/8', '10.0.0.0/8', '172.16.0.0/12', 'fd00::/8'];
      app.trustProxy = false;
      traffic.proxyHops = ['10.0.3.7'];
    },
  },
  allowlist: {
    title: 'An allowlist without the client',
    apply: ({ options }) => (options.allowlist = ['192.0.2.10', '198.51.100.0/24', '2001:db8:ffff::/48']),
  },
  blocks: { title: '10,000 blocked ranges', apply: (setup) => (setup.prepare = blockRanges) },
  'token-bucket': { title: 'Token bucket', sets: ['algorithm'], apply: tokenPolicy(TOKEN_BUCKET) },
  quota: { title: 'Quota', sets: ['algorithm'], apply: tokenPolicy({ limit: LIMIT, period: 'month' }) },
  concurrency: {
    title: 'Concurrency limit',
    sets: ['algorithm'],
    apply: tokenPolicy({ limit: 10, concurrent: true }),
  },
  plans: { title: 'Plans', sets: ['algorithm', 'ip policy'], changesBaseline: true, apply: withPlans },
  'count-if': {
    title: '`countIf`, refunding',
    sets: ['ip policy'],
    apply({ options, refunded }) {
      options.policies.ip.countIf = (status) => status >= 400;
      refunded.push('ip');
    },
  },
  ietf: { title: 'IETF contract', sets: ['contract'], apply: contract(ietfContract) },
  laravel: { title: 'Laravel contract', sets: ['contract'], apply: contract(laravelContract) },
  throttler: { title: 'Throttler contract', sets: ['contract'], apply: contract(throttlerContract) },
  cors: {
    title: 'CORS',
    changesBaseline: true,
    apply({ app, traffic }) {
      app.corsOrigin = ORIGIN;
      traffic.headers.Origin = ORIGIN;
    },
  },
  decorators: {
    title: 'Route decorators',
    sets: ['algorithm'],
    apply: (setup) => (setup.decorator = WINDOW),
  },
  logins: { title: 'Login policies, another route', sets: ['logins'], apply: withLogins },
  login: {
    title: 'Login route',
    sets: ['logins', 'transport', 'method', 'path', 'size', 'algorithm'],
    changesBaseline: true,
    apply(setup) {
      withLogins(setup);
      setup.app.hasAuth = false;
      setup.traffic.path = '/auth/login';
      setup.traffic.bodyOf = (n) => ({ email: emailOf(n), password: 'correct horse battery' });
      setup.keys['login-account'] = emailOf;
      setup.refunded.push('login-account');
      setup.unused.push('token');
    },
  },
  capacity: { title: "`capacity: 'auto'`", apply: ({ options }) => (options.capacity = 'auto') },
  param: {
    title: 'Route parameter',
    sets: ['path'],
    changesBaseline: true,
    apply: ({ app }) => (app.hasParam = true),
  },
  middleware: {
    title: 'A middleware',
    changesBaseline: true,
    apply: ({ app }) => (app.hasMiddleware = true),
  },
  post: {
    title: 'POST with JSON',
    sets: ['method'],
    changesBaseline: true,
    apply: ({ traffic }) =>
      (traffic.bodyOf = (n) => ({ customer: n, currency: 'EUR', items: [{ sku: 'A-1042', quantity: 2 }] })),
  },
  small: { title: '20 routes, 5 policies', sets: ['size'], changesBaseline: true, apply: sized(4, 5) },
  large: {
    title: '2,000 routes, 201 policies',
    sets: ['size'],
    changesBaseline: true,
    apply: sized(200, 10),
  },
  redis: { title: 'Redis', sets: ['store'], apply: store('Redis') },
  cluster: { title: 'Redis Cluster', sets: ['store'], apply: store('Cluster') },
  graphql: {
    title: 'GraphQL',
    sets: ['transport', 'method', 'path', 'size'],
    changesBaseline: true,
    apply({ app, traffic }) {
      app.transport = 'graphql';
      traffic.path = '/graphql';
      traffic.bodyOf = () => ({ query: '{ ping }' });
      traffic.callers = 1000;
    },
  },
  websocket: {
    title: 'WebSocket messages',
    sets: ['transport', 'method', 'path', 'size'],
    changesBaseline: true,
    apply({ app, traffic }) {
      app.transport = 'websocket';
      traffic.callers = 1000;
    },
  },
  'no-traffic': {
    title: '`traffic: false`',
    apply({ options }) {
      options.traffic = false;
    },
  },
  label: {
    title: 'A `label`',
    apply({ options }) {
      options.label = ({ user }) => user?.id;
    },
  },
  refused: {
    title: 'Refused',
    sets: ['ip policy'],
    changesBaseline: true,
    apply(setup) {
      setup.isRefused = true;
      setup.options.policies.ip.limit = 1;
      setup.decorator &&= { ...setup.decorator, limit: 1 };
      setup.traffic.callers = 1000;
    },
  },
};

export const SETUP_NAMES = Object.keys(SETUPS);

/** The description of a set-up, or of a combination such as `ipv6+ietf+cors`. */
export function setupOf(name) {
  const names = name.split('+');
  for (const part of names) assert.ok(SETUPS[part], `No set-up '${part}': ${SETUP_NAMES.join(', ')}.`);
  const parts = SETUP_NAMES.filter((part) => names.includes(part)).map((part) => SETUPS[part]);
  const set = parts.flatMap(({ sets = [] }) => sets);
  const twice = set.find((what, at) => set.indexOf(what) !== at);
  assert.ok(twice === undefined, `Two parts of '${name}' set the ${twice}.`);

  const setup = defaults();
  for (const { apply } of parts) apply(setup);
  return {
    ...setup,
    name,
    title: parts.map(({ title }) => title).join('; '),
    changesBaseline: parts.some(({ changesBaseline }) => changesBaseline),
  };
}
