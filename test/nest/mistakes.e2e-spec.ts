import cluster from 'node:cluster';
import { afterEach, describe, expect, jest, test } from '@jest/globals';
import {
  ietfContract,
  loginPolicies,
  RateLimit,
  RateLimitCost,
  redisStore,
  SkipRateLimit,
  throttlerContract,
} from 'nestjs-scoped-rate-limit';
import { ADAPTERS, startApp } from '../support/app.js';
import { controllerOf, ipLimit } from '../support/controllers.js';
import { statuses } from '../support/http.js';
import { useRedis } from '../support/redis.js';

const redis = useRedis();
const controllers = [controllerOf({ 'GET /a': [], 'GET /health': [] })];
afterEach(() => void jest.restoreAllMocks());

describe.each(ADAPTERS)('on %s', (adapter) => {
  const perSecond = RateLimit({ ip: { limit: 2, windowMs: 1000 } });

  test.each([
    ['in one order', [perSecond, RateLimit(3)]],
    ['in the other', [RateLimit(3), perSecond]],
    ['with the shared budget', [RateLimit('ip'), perSecond]],
  ])('two decorators for one policy both hold, %s', async (_name, decorators) => {
    const { get, testing } = await startApp({
      adapter,
      options: ipLimit(3),
      controllers: [controllerOf({ 'GET /a': decorators })],
    });
    testing.advance(0);
    expect(await statuses(3, () => get('/a'))).toEqual([200, 200, 429]);
    testing.advance(1000);
    expect(await statuses(2, () => get('/a'))).toEqual([200, 429]);
  });

  test("with enforcement 'off', maintenance refuses nothing", async () => {
    const { get, limiter } = await startApp({ adapter, controllers });
    limiter.setMaintenance(true);
    const under = (mode) => (limiter.setEnforcement(mode), get('/a'));
    expect(await statuses(3, (n) => under(['off', 'shadow', 'on'][n]))).toEqual([200, 503, 503]);
  });
});

test('skipping a policy skips all of its stacked budgets', async () => {
  const stacked = controllerOf({ 'GET /a': [], 'GET /b': [SkipRateLimit('ip')] }, RateLimit(1), RateLimit(2));
  const { limiter } = await startApp({ options: ipLimit(9), controllers: [stacked] });
  expect(limiter.routeTable()).toMatch(
    /^GET \/a +ip: 2 per 60 s \(own budget\); ip.2: 1 per .*\nGET \/b +exempt/,
  );
});

test.each([
  [
    'an exclude that misses the global prefix',
    { options: { routes: { exclude: ['/health'] } }, setup: (app) => app.setGlobalPrefix('api') },
    /routes.exclude\[0\] \(\/health\) matches no route.*such as 'GET \/api\/health'\./,
  ],
  [
    "a policy whose routes are all outside the module's",
    { options: { routes: { exclude: ['/a'] }, ...ipLimit(1, { routes: { include: ['/a'] } }) } },
    /Policy 'ip' limits nothing.*@RateLimit\('ip'\)/,
  ],
  [
    'two costs on one method',
    { controllers: [controllerOf({ 'GET /a': [RateLimitCost(2), RateLimitCost(3)] })] },
    /TestController.route0 has more than one @RateLimitCost/,
  ],
])('%s starts, with a warning that has the fix', async (_name, rest, warning) => {
  expect((await startApp({ controllers, ...rest })).logs).toEqual([expect.stringMatching(warning)]);
});

test.each([
  ['node:cluster', () => jest.replaceProperty(cluster, 'isWorker', true)],
  ['PM2', () => jest.replaceProperty(process, 'env', { ...process.env, pm_id: '3', NODE_APP_INSTANCE: '0' })],
])('a worker of %s is warned of the memory store, and not of Redis', async (_name, become) => {
  become();
  expect((await startApp({ controllers })).logs).toEqual([
    expect.stringMatching(/^warn: .*N times each limit.*redisStore/),
  ]);
  expect(
    (await startApp({ controllers, options: { store: redisStore(redis.url, { timeoutMs: 5000 }) } })).logs,
  ).toEqual([]);
});

test('a quota in memory is warned of in production, since a restart empties it', async () => {
  const policies = { monthly: { by: 'token', limit: 5, period: 'month' } };
  const logsOfStart = async (store) => (await startApp({ controllers, options: { policies, store } })).logs;
  expect(await logsOfStart()).toEqual([]);
  jest.replaceProperty(process, 'env', { ...process.env, NODE_ENV: 'production' });
  expect(await logsOfStart()).toEqual([
    expect.stringMatching(
      /^warn: RL_QUOTA_NOT_PERSISTED: Policy 'monthly' keeps its quotas in memory.*redisStore/,
    ),
  ]);
  expect(await logsOfStart(redisStore(redis.url, { timeoutMs: 5000 }))).toEqual([]);
});

const twins = { ip: { by: 'ip', limit: 1 }, IP: { by: 'ip', limit: 2 } };

test.each([
  [{ policies: twins, contract: ietfContract({ draft: 12 }) }, "'ip', 'IP' have one name to IETF draft 12"],
  [{ policies: { 'per day': twins.ip }, contract: throttlerContract() }, "fit for a header's name"],
  [{ proxies: true }, 'proxies must be the number of proxies'],
  [{ proxies: ['loopback'] }, 'proxies[0] must be an IP address'],
  [ipLimit(1, { blockMs: 1, ban: { afterRefusals: 1, forMs: 1 } }), 'both ban and blockMs'],
  [{ policies: loginPolicies({ route: 'POST /login' }) }, '(POST /login) matches no route'],
])('mistake %# stops the start', async (options, message) => {
  await expect(startApp({ controllers, options })).rejects.toThrow(message);
});

test('names that differ only in case are fine under draft 11', async () => {
  const { get } = await startApp({ controllers, options: { policies: twins, contract: ietfContract() } });
  expect((await get('/a')).headers['ratelimit-policy']).toBe('"ip";q=1;w=60, "IP";q=2;w=60');
});
