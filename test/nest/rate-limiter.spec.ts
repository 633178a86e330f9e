import { describe, expect, test } from '@jest/globals';
import { Inject } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Test } from '@nestjs/testing';
import { memoryStore, RateLimit, RateLimiter, RateLimitModule, redisStore } from 'nestjs-scoped-rate-limit';
import { rateLimitTesting } from 'nestjs-scoped-rate-limit/testing';
import { filter, firstValueFrom, tap } from 'rxjs';
import { moduleOf, startApp } from '../support/app.js';
import { authenticated, budgetOf, controllerOf, ipLimit } from '../support/controllers.js';
import { repeat, statuses, until } from '../support/http.js';
import { useRedis } from '../support/redis.js';
import { useStores } from '../support/stores.js';

const controllers = [controllerOf({ 'GET /a/:id': [authenticated()], 'POST /login': [RateLimit(1)] })];
const ann = { token: 'ok-ann' };

describe.each(useStores())('with the %s store', (_name, store) => {
  async function start(options) {
    const started = await startApp({ controllers, options: { store: store(), ...options } });
    started.testing.advance(0);
    return started;
  }

  test('consume and requests spend the same budgets, and inspect spends none', async () => {
    const { get, limiter } = await start();
    await get('/a/1', ann);
    const result = (allowed, remaining, retryAfterMs) => ({
      allowed,
      limit: 120,
      remaining,
      retryAfterMs,
      resetMs: 60_000,
      neverFits: false,
    });
    expect(await limiter.consume('ip', '::ffff:127.0.0.1')).toEqual(result(true, 118, 0));
    expect(await limiter.inspect('token', 'ann')).toEqual(result(true, 119, 0));
    expect(await limiter.consume('token', 'ann', { cost: 119 })).toEqual(result(true, 0, 0));
    expect(await limiter.consume('token', 'ann')).toEqual(result(false, 0, 60_000));
    expect(await limiter.inspect('token', 'ann')).toEqual(result(false, 0, 60_000));
    expect((await get('/a/1', ann)).status).toBe(429);
  });

  test('an override lifts a refusal at once, ends when it expires, and can be cleared', async () => {
    const { get, limiter, testing } = await start({
      policies: { ip: { by: 'ip', limit: 99 }, token: { by: 'token', limit: 1 } },
    });
    expect(await statuses(2, () => get('/a/1', ann))).toEqual([200, 429]);
    await limiter.setOverride('token', 'ann', { limit: '3', expiresInMs: 5000 });
    expect((await get('/a/1', ann)).status).toBe(200);
    testing.advance(5000);
    expect(budgetOf(await get('/a/1', ann))).toBe('0/1');
    await limiter.setOverride('ip', ' 127.0.0.1 ', { limit: 0 });
    expect(budgetOf(await get('/a/1', ann))).toBe('0/0');
    await limiter.clearOverride('ip', '127.0.0.1');
    expect((await limiter.inspect('ip', '127.0.0.1')).limit).toBe(99);
  });

  describe.each([
    [
      'an override',
      (limiter, expiresInMs) => limiter.setOverride('ip', '127.0.0.1', { limit: 0, expiresInMs }),
    ],
    ['setLimit', (limiter, expiresInMs) => limiter.setLimit('ip', 0, { expiresInMs })],
  ])('a pause by %s', (_by, pause) => {
    test.each([
      ['window', {}],
      ['token bucket', { burst: 5 }],
      ['quota', { period: 'month' }],
    ])('of a %s is a wait until it ends', async (_meter, terms) => {
      const { get, limiter, testing } = await start(ipLimit(5, terms));
      await pause(limiter, 2000);
      for (const waitMs of [2000, 1500, 1000, 500]) {
        const refused = { allowed: false, neverFits: false, retryAfterMs: waitMs, resetMs: waitMs };
        expect(await limiter.consume('ip', '127.0.0.1')).toMatchObject(refused);
        expect((await get('/a/1', ann)).headers['retry-after']).toBe(`${Math.ceil(waitMs / 1000)}`);
        testing.advance(500);
      }
      expect((await get('/a/1', ann)).status).toBe(200);
    });

    test('is waited out though it is longer than the window, and never fits if it has no end', async () => {
      const { limiter } = await start();
      await pause(limiter, 300_000);
      expect(await limiter.inspect('ip', '127.0.0.1')).toMatchObject({ retryAfterMs: 300_000 });
      await pause(limiter, undefined);
      expect(await limiter.inspect('ip', '127.0.0.1')).toMatchObject({
        retryAfterMs: 60_000,
        neverFits: true,
      });
    });

    test.each([
      [2000, 10_000],
      [300_000, 300_000],
    ])('of %i ms and a ban of ten seconds are a wait for the later end', async (pauseMs, retryAfterMs) => {
      const ban = { afterRefusals: 1, forMs: 10_000 };
      const { limiter, testing } = await start(ipLimit(5, { period: 'month', ban }));
      await pause(limiter, pauseMs);
      const consume = () => limiter.consume('ip', '127.0.0.1');
      expect(await repeat(2, consume)).toMatchObject(Array(2).fill({ retryAfterMs, neverFits: false }));
      testing.advance(retryAfterMs);
      expect(await consume()).toMatchObject({ allowed: true });
    });
  });

  test('a request is paused all the same if the pause ends while its period is looked up', async () => {
    const current = async () => testing.advance(2000);
    const policies = { ...ipLimit(5).policies, paid: { by: 'token', limit: 5, period: { current } } };
    const { get, limiter, testing } = await start({ policies });
    await limiter.setLimit('paid', 0, { expiresInMs: 2000 });
    expect((await get('/a/1', ann)).headers['retry-after']).toBe('2');
  });

  describe.each([
    ['window', { windowMs: 3_600_000 }],
    ['token bucket', { windowMs: 3_600_000, burst: 5 }],
    ['quota', { period: 'month' }],
  ])('under an override of a %s that ends', (_meter, terms) => {
    test.each([
      ['a pause of a spent budget', { spent: 5, limit: 0, cost: 1 }],
      ['a lower limit', { spent: 5, limit: 1, cost: 1 }],
      ['a lower limit, with room under the own one', { spent: 2, limit: 1, cost: 3 }],
      ['a higher limit', { spent: 5, limit: 6, cost: 3 }],
    ])('the wait is the time until the hit passes: %s', async (_case, { spent, limit, cost }) => {
      const { limiter, testing } = await start(ipLimit(5, terms));
      await limiter.consume('ip', '127.0.0.1', { cost: spent });
      await limiter.setOverride('ip', '127.0.0.1', { limit, expiresInMs: 2000 });
      const { retryAfterMs, neverFits } = await limiter.inspect('ip', '127.0.0.1', { cost });
      const passesAfter = async (ms) => {
        testing.advance(ms);
        return (await limiter.inspect('ip', '127.0.0.1', { cost })).allowed;
      };
      expect(neverFits).toBe(false);
      if (retryAfterMs > 0) expect(await passesAfter(retryAfterMs - 1)).toBe(false);
      expect(await passesAfter(1)).toBe(true);
    });
  });

  test('a turn that is too large only for a while is waited for', async () => {
    const { limiter, testing } = await start();
    await limiter.setOverride('token', 'ann', { limit: 1, expiresInMs: 2000 });
    const turn = (maxWaitMs) => limiter.acquire('token', 'ann', { cost: 2, maxWaitMs });
    await expect(turn(0)).rejects.toMatchObject({ reason: 'max-wait' });
    const waiting = turn(Infinity);
    testing.advance(2000);
    expect(await waiting).toMatchObject({ allowed: true });
  });

  test.each([[{ windowMs: 3_600_000 }], [{ burst: 3 }]])(
    'a turn that has waited out a pause counts under its plan of %j',
    async (terms) => {
      const policies = { ...ipLimit(1).policies, plan: { by: 'token', limit: () => 1 } };
      const { limiter, testing } = await start({ policies });
      const plan = { limit: 3, ...terms };
      await limiter.setLimit('plan', 0, { expiresInMs: 2000 });
      const waiting = limiter.acquire('plan', 'ann', plan);
      await expect(limiter.acquire('plan', 'ann', { ...plan, maxWaitMs: 0 })).rejects.toThrow();
      testing.advance(2000);
      await waiting;
      testing.advance(terms.burst ? 0 : 60_000);
      expect(await limiter.inspect('plan', 'ann', plan)).toMatchObject({ remaining: 2 });
      expect(await limiter.consume('plan', 'ann', plan)).toMatchObject({ remaining: 1 });
    },
  );

  test('overrides and bans hold for a plan that has a burst, though its policy has none', async () => {
    const plan = { by: 'token', limit: () => 1, ban: { afterRefusals: 1, forMs: 600_000 } };
    const { limiter } = await start({ policies: { ...ipLimit(1).policies, plan } });
    const [free, pro] = [{ limit: 5 }, { limit: 100, burst: 10 }];
    await limiter.setOverride('plan', 'ann', { limit: 0 });
    expect(await limiter.consume('plan', 'ann', pro)).toMatchObject({ allowed: false, limit: 0 });
    await limiter.clearOverride('plan', 'ann');
    for (const terms of [free, pro])
      expect(await limiter.inspect('plan', 'ann', terms)).toMatchObject({ retryAfterMs: 600_000 });
  });

  test("usage shows all of a quota's use during a pause", async () => {
    const { limiter } = await start(ipLimit(1000, { period: 'month' }));
    await limiter.consume('ip', '127.0.0.1', { cost: 800 });
    await limiter.setOverride('ip', '127.0.0.1', { limit: 0 });
    const request = { headers: {}, ip: '127.0.0.1', socket: { remoteAddress: '127.0.0.1' } };
    expect((await limiter.usage(request))[0]).toMatchObject({ limit: 0, remaining: 0, used: 800 });
  });

  test("a subject's own window or burst is refused where the policy would not count by it", async () => {
    const { limiter } = await start();
    const consume = (terms) => limiter.consume('token', 'ann', { limit: 10, ...terms });
    await expect(consume({ windowMs: 1000 })).rejects.toThrow(/policy 'token' cannot take.*windowMs/);
    await expect(consume({ burst: 3 })).rejects.toThrow(/policy 'token' cannot take.*burst/);
    expect(await consume({ windowMs: '60000' })).toMatchObject({ allowed: true, remaining: 9 });
  });

  test("in a turn of several policies, a subject's plan leaves the fixed ones as they are", async () => {
    const policies = { plan: { by: 'token', limit: () => 1 }, fixed: { by: 'token', limit: 2 } };
    const { limiter } = await start({ policies: { ...ipLimit(1).policies, ...policies } });
    const turn = () =>
      limiter.acquire({ plan: 1, fixed: 1 }, 'ann', { limit: 9, windowMs: 1000, maxWaitMs: 0 });
    expect((await repeat(2, turn)).map(({ limit, remaining }) => `${remaining}/${limit}`)).toEqual([
      '1/2',
      '0/2',
    ]);
    await expect(turn()).rejects.toMatchObject({ reason: 'max-wait' });
  });

  test('reset lifts a ban', async () => {
    const { get, limiter } = await start(ipLimit(1, { ban: { afterRefusals: 1, forMs: 600_000 } }));
    expect(await statuses(3, () => get('/a/1', ann))).toEqual([200, 429, 429]);
    await limiter.reset('ip', '127.0.0.1');
    expect((await get('/a/1', ann)).status).toBe(200);
  });

  test("a route's own budget is inspected, reset and overridden by naming the route", async () => {
    const { post, limiter } = await start();
    const route = 'post /login/';
    await post('/login');
    expect(await limiter.inspect('ip', '127.0.0.1', { route })).toMatchObject({ allowed: false, limit: 1 });
    expect((await limiter.inspect('ip', '127.0.0.1')).remaining).toBe(120);
    await limiter.reset('ip', '127.0.0.1', { route: '/login' });
    await limiter.setOverride('ip', '127.0.0.1', { route, limit: 2 });
    expect(await statuses(3, () => post('/login'))).toEqual([201, 201, 429]);
  });

  test("a URL's bucket and a bearer value are named as people know them", async () => {
    const { get, limiter } = await start({
      policies: { ...ipLimit(9, { per: 'url' }).policies, api: { by: 'bearer', limit: 5 } },
    });
    await get('/a/7', ann);
    expect(
      (await limiter.inspect('ip', '127.0.0.1', { route: 'GET /a/:id', params: { id: 7 } })).remaining,
    ).toBe(8);
    for (const subject of ['ok-ann', 'Bearer ok-ann'])
      expect((await limiter.inspect('api', subject)).remaining).toBe(4);
  });

  test('the test helpers reset all counts and switch the limiter off', async () => {
    const { post, testing } = await start();
    expect(await statuses(2, () => post('/login'))).toEqual([201, 429]);
    await testing.reset();
    testing.disable();
    expect(await statuses(2, () => post('/login'))).toEqual([201, 201]);
    testing.enable();
    expect(await statuses(2, () => post('/login'))).toEqual([201, 429]);
  });

  test('a testing module and a worker, which have no routes, can use the limiter', async () => {
    class Worker {
      @Inject(RateLimiter) declare limiter;
    }
    const imports = () => [
      RateLimitModule.forRoot({ store: store(), routes: { include: ['/v1/*'] } }),
      moduleOf({ providers: [Worker] }),
    ];
    for (const app of [
      await Test.createTestingModule({ imports: imports() }).compile(),
      await NestFactory.createApplicationContext(moduleOf({ imports: imports() }), { logger: false }),
    ]) {
      const { limiter } = app.get(Worker);
      await limiter.consume('token', 1, { cost: 120 });
      rateLimitTesting(app).advance(60_000);
      expect((await limiter.consume('token', 1)).remaining).toBe(119);
      await app.close();
    }
  });
});

describe('on one Redis', () => {
  const redis = useRedis();

  test('another app honours an override within a second, at no extra round trip', async () => {
    const options = { store: redisStore(redis.url, { timeoutMs: 5000 }), ...ipLimit(1) };
    const [one, two] = await repeat(2, () => startApp({ controllers, options }));
    two.testing.advance(0);
    expect(await statuses(2, () => two.get('/a/1', ann))).toEqual([200, 429]);
    await one.limiter.setOverride('ip', '127.0.0.1', { limit: 5 });
    two.testing.advance(1000);
    const admin = redis.client();
    await admin.config('RESETSTAT');
    expect(budgetOf(await two.get('/a/1', ann))).toBe('3/5');
    expect(await admin.info('commandstats')).toMatch(/cmdstat_evalsha:calls=1,/);
  });
});

test.each([
  [(limiter) => limiter.consume('tokn', 'a'), "named 'tokn', but the policies are 'ip', 'plan', 'each'"],
  [(limiter) => limiter.consume('ip', 'localhost'), 'must be an IP address'],
  [(limiter) => limiter.consume('ip', undefined), 'a string or a number'],
  [(limiter) => limiter.consume('ip', '::1', { cost: 0 }), 'cost must be a number above 0'],
  [(limiter) => limiter.consume('ip', '::1', { costs: 2 }), "no option 'costs'"],
  [(limiter) => limiter.inspect('plan', 'a'), 'as { limit }'],
  [(limiter) => limiter.reset('each', 'a'), 'Pass { route, params }'],
  [(limiter) => limiter.reset('ip', '::1', { route: 'GET /login' }), 'not a route of this app'],
  [(limiter) => limiter.setOverride('ip', '::1', { limit: -1 }), 'limit must be a whole number'],
])('mistaken call %# is rejected with its cause', async (call, message) => {
  const policies = {
    ...ipLimit(1).policies,
    plan: { by: 'token', limit: () => 1 },
    each: { by: 'token', limit: 1, per: 'url' },
  };
  const { limiter } = await startApp({ controllers, options: { policies } });
  await expect(call(limiter)).rejects.toThrow(message);
});

test('a policy whose limit is a function takes the limit from the caller', async () => {
  const { limiter } = await startApp({ options: { policies: { plan: { by: 'token', limit: () => 1 } } } });
  expect(await limiter.consume('plan', 'a', { limit: 7 })).toMatchObject({ limit: 7, remaining: 6 });
});

describe('events$', () => {
  test('a listener that throws or rejects, also behind a pipe, harms no request and no other listener', async () => {
    const { post, limiter, logs } = await startApp({ controllers });
    const fail = () => JSON.parse('{');
    limiter.events$.subscribe(fail);
    limiter.events$.subscribe({ next: async () => fail() });
    limiter.events$.pipe(filter(Boolean)).subscribe(fail);
    limiter.events$.pipe(tap(fail)).subscribe();
    const first = firstValueFrom(limiter.events$);
    expect(await statuses(3, () => post('/login'))).toEqual([201, 429, 429]);
    expect(await first).toMatchObject({
      type: 'refused',
      route: 'POST /login',
      decision: { policy: 'ip', limit: 1 },
    });
    await until(() => logs.length === 7);
    expect(logs[0]).toContain('RL_CALLBACK_FAILED: A subscriber of events$');
  });

  test('stops at unsubscribe', async () => {
    const { limiter } = await startApp({ options: ipLimit(0) });
    const events = [];
    const subscription = limiter.events$.pipe(filter(Boolean)).subscribe((event) => events.push(event));
    await limiter.consume('ip', '::1');
    subscription.unsubscribe();
    await limiter.consume('ip', '::1');
    expect(events).toHaveLength(1);
  });

  test('tells of each eviction, and the log of the first', async () => {
    const { limiter, logs } = await startApp({ options: { store: memoryStore({ maxKeys: '2' }) } });
    const events = [];
    limiter.events$.subscribe((event) => events.push(event));
    await repeat(4, (n) => limiter.consume('ip', `10.0.0.${n}`));
    expect(events).toEqual(Array(2).fill({ type: 'evicted', policy: 'ip' }));
    expect(logs).toEqual([expect.stringContaining('maxKeys')]);
  });
});

describe('a back office on the same Redis', () => {
  const redis = useRedis();

  test.each([[{}], [{ windowMs: 3_600_000 }]])(
    'resets with %j the token bucket of a plan that it has not met',
    async (terms) => {
      const policies = { ...ipLimit(1).policies, plan: { by: 'token', limit: () => 1 } };
      const options = { policies, store: redisStore(redis.url, { timeoutMs: 5000 }) };
      const [api, backOffice] = await repeat(2, () => startApp({ controllers, options }));
      const consume = () => api.limiter.consume('plan', 'ann', { limit: 1, burst: 3, ...terms });
      await consume();
      await backOffice.limiter.reset('plan', 'ann', terms);
      expect(await consume()).toMatchObject({ remaining: 2 });
    },
  );
});
