import { expect, test } from '@jest/globals';
import * as lib from 'nestjs-scoped-rate-limit';
import { moduleOf, startApp } from '../support/app.js';
import { budgetOf, controllerOf, ipLimit } from '../support/controllers.js';

const { RateLimit, RateLimitCost, RateLimitModule, SkipRateLimit } = lib;
const controllers = [controllerOf({ 'GET /v1/a': [] })];

test.each([
  [{ polices: {} }, /no option 'polices'.*'policies'/],
  [{ policies: [] }, 'policies must be an object'],
  [ipLimit(-1), 'policies.ip.limit must be a whole number, 0 or more, but it is -1'],
  [ipLimit(1.5), 'policies.ip.limit must be a whole number'],
  [ipLimit(''), 'policies.ip.limit'],
  [ipLimit(undefined), 'policies.ip.limit'],
  [ipLimit(NaN), 'policies.ip.limit'],
  [ipLimit(1, { ttl: 60 }), /policies.ip has no option 'ttl'.*'windowMs'/],
  [ipLimit(1, { windowMs: 0 }), 'policies.ip.windowMs'],
  [ipLimit(1, { windowMs: '1m' }), 'policies.ip.windowMs'],
  [ipLimit(1, { by: 'user' }), /policies.ip.by.*'ip', 'bearer', 'token'/],
  [ipLimit(1, { by: { key: () => 1 } }), 'policies.ip.by.stage'],
  [ipLimit(1, { per: 'path' }), 'policies.ip.per'],
  [ipLimit(1, { ban: { afterRefusals: 3 } }), 'policies.ip.ban.forMs'],
  [ipLimit(1, { countIf: 401 }), 'policies.ip.countIf must be a function'],
  [ipLimit(1, { routes: { include: ['/v2/*'] } }), 'policies.ip.routes.include[0] (/v2/*) matches no route'],
  [{ policies: { 'a\r\nb': { by: 'ip', limit: 1 } } }, 'printable ASCII'],
  [{ routes: { include: ['/a'] } }, /routes.include\[0\].*such as 'GET \/v1\/a'/],
  [{ routes: { include: '/v1/*' } }, 'routes.include must be an array'],
  [{ routes: { exclude: ['FETCH /a'] } }, 'routes.exclude[0]'],
  [{ allowlist: ['10.0.0.0/33'] }, 'allowlist[0] must be an IP address or a CIDR range'],
  [{ gate: 'off' }, "'auto', 'manual'"],
  [{ externalRoutes: [/auth/] }, 'externalRoutes[0] must be a route'],
  [{ ipv6Prefix: 129 }, 'ipv6Prefix'],
  [{ onStoreFailure: 'open' }, "'local', 'allow', 'reject'"],
  [{ capacity: { maxInFlight: 0 } }, 'capacity.maxInFlight'],
  [{ capacity: 'automatic' }, "capacity must be 'auto' or an object with maxInFlight, but it is 'automatic'"],
  [{ capacity: 100 }, "capacity must be 'auto' or an object with maxInFlight, but it is 100"],
  [{ capacity: { maxWaitMs: 100 } }, 'capacity.maxInFlight must be'],
  [{ capacity: { maxInFlight: 'atuo' } }, /capacity.maxInFlight must be .*'atuo'/],
  [{ capacity: { maxInFlight: 1, maxWait: 5 } }, /no option 'maxWait'.*'maxWaitMs'/],
  [{ capacity: { maxInFlight: 1, maxWaitMs: '5s' } }, 'capacity.maxWaitMs must be a whole number, 0 or more'],
  [
    { capacity: { maxInFlight: 'auto', maxWaitMs: 0 } },
    'capacity.maxWaitMs must be a whole number, 1 or more',
  ],
  [{ store: 'redis://:hunter2@host' }, /^RL_INVALID_OPTION: store must be(?!.*hunter2)/],
  [{ contract: lib.ietfContract }, 'contract must be'],
])('the options %j stop the start, naming the mistake', async (options, message) => {
  await expect(startApp({ controllers, options })).rejects.toThrow(message);
});

test.each([
  [RateLimit('cashflw'), /@RateLimit on TestController.route0 needs a policy named 'cashflw'.*'ip', 'token'/],
  [RateLimit({ tokn: 5 }), "named 'tokn'"],
  [RateLimit({ ip: { limit: 5, ttl: 1 } }), "no option 'ttl'"],
  [RateLimit(-1), 'limit must be a whole number'],
  [RateLimit(undefined), 'limit must be a whole number'],
  [SkipRateLimit('tokn'), "@SkipRateLimit on TestController.route0 needs a policy named 'tokn'"],
  [RateLimitCost(-1), 'The cost of @RateLimitCost on TestController.route0'],
  [RateLimitCost(121), "@RateLimitCost(121) on GET /a is above the limit of policy 'ip' (120)"],
  [
    lib.RateLimitPriority('high'),
    "@RateLimitPriority on TestController.route0 must be one of 'critical', 'normal', 'low', but it is 'high'",
  ],
  [lib.RateLimitPriority(), /@RateLimitPriority on TestController.route0 must be .* but it is undefined/],
])('mistaken decorator %# stops the start', async (decorator, message) => {
  await expect(startApp({ controllers: [controllerOf({ 'GET /a': [decorator] })] })).rejects.toThrow(message);
});

test.each([
  [() => lib.redisStore(undefined), 'it was given undefined'],
  [() => lib.redisStore('redis://:hunter#2@host'), /percent-encoded(?!.*hunter)/],
  [() => lib.redisStore('redis://host', { timeout: 5 }), "no option 'timeout'"],
  [() => lib.redisStore('redis://host', { prefix: '{a}' }), 'prefix'],
  [() => lib.memoryStore({ maxKeys: 0 }), 'maxKeys'],
  [() => lib.ietfContract({ draft: 8 }), "'11', '12'"],
  [() => lib.scopedContract({ message: 'de' }), "'pt', 'en'"],
  [() => lib.minutes(undefined), 'minutes()'],
])('mistaken helper call %# throws at once', (call, message) => {
  expect(call).toThrow(message);
});

test('importing the module twice stops the start', async () => {
  await expect(startApp({ imports: [RateLimitModule.forRoot()] })).rejects.toThrow('imported twice');
});

test('values as the environment gives them are read cleanly', async () => {
  const policies = { ip: { by: ' IP', limit: ' 7 ', windowMs: lib.seconds('1.5'), shadow: 'false' } };
  const { get, limiter } = await startApp({ controllers, options: { policies, onStoreFailure: 'Allow' } });
  expect(budgetOf(await get('/v1/a'))).toBe('6/7');
  expect(limiter.routeTable()).toContain('ip: 7 per 1.5 s');
  expect([lib.minutes(2), lib.hours(1), lib.days(1)]).toEqual([120_000, 3_600_000, 86_400_000]);
});

test('forRootAsync takes its options from a class', async () => {
  class Limits {
    async createRateLimitOptions() {
      return ipLimit(4);
    }
  }
  const { get } = await startApp({
    module: moduleOf({ controllers, imports: [RateLimitModule.forRootAsync({ useClass: Limits })] }),
  });
  expect(budgetOf(await get('/v1/a'))).toBe('3/4');
});
