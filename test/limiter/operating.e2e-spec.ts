// What an operator or a support engineer meets in the course of an incident.
import { randomUUID } from 'node:crypto';
import { afterEach, describe, expect, jest, test } from '@jest/globals';
import { Controller, Get, UnauthorizedException } from '@nestjs/common';
import fc from 'fast-check';
import { days, hours, RateLimit, redisStore, scopedContract } from 'nestjs-scoped-rate-limit';
import { moduleOf, startApp } from '../support/app.js';
import { authenticated, budgetOf, controllerOf, ipLimit } from '../support/controllers.js';
import { importBlock } from '../support/docs.js';
import { repeat, statuses, until } from '../support/http.js';
import { useRedis } from '../support/redis.js';
import { useStores } from '../support/stores.js';

const controllers = [controllerOf({ 'GET /a': [authenticated()], 'GET /own': [RateLimit(9)] })];
const ann = { token: 'ok-ann' };
const ip = { by: 'ip', limit: 999 };

async function start(options, more) {
  const started = await startApp({ controllers, options, ...more });
  started.testing.advance(0);
  return started;
}

afterEach(() => jest.restoreAllMocks());

describe.each(useStores())('with the %s store', (_name, store) => {
  test("a range is blocked on a route's own budget and in a dry run, where an override of 0 serves it", async () => {
    const { limiter, get } = await start({ store: store() });
    const both = () =>
      statuses(2, (n) => (limiter.setEnforcement(['on', 'shadow'][n]), get(['/own', '/a'][n], ann)));
    await limiter.setOverride('ip', '127.0.0.1', { limit: 0 });
    expect(await both()).toEqual([200, 200]);
    await limiter.block({ ip: '127.0.0.0/24' });
    expect(await both()).toEqual([429, 429]);
  });

  test('the hash in the log of refusals raises that customer', async () => {
    const policies = { ip, token: { by: 'token', limit: 1 } };
    const { limiter, get, summaries } = await start({ store: store(), policies });
    await repeat(2, () => get('/a', ann));
    const [, subject] = /1 x (\S+) \(1 per/.exec(summaries.join());
    await limiter.setOverride('token', { subject }, { limit: 5 });
    expect((await get('/a', ann)).status).toBe(200);
  });

  test('state() shows the ban that a client has earned by retrying through a pause', async () => {
    const { limiter, get } = await start({
      store: store(),
      ...ipLimit(9, { ban: { afterRefusals: 2, forMs: hours(1) } }),
    });
    await limiter.setOverride('ip', '127.0.0.1', { limit: 0 });
    await repeat(2, () => get('/a', ann));
    await limiter.clearOverride('ip', '127.0.0.1');
    const { overrides, bans } = await limiter.state();
    expect([overrides, bans]).toEqual([
      [],
      [{ policy: 'ip', subject: '127.0.0.1', expiresAt: expect.any(Date) }],
    ]);
    await limiter.reset(bans[0]);
    expect((await get('/a', ann)).status).toBe(200);
  });

  test('inspect rejects a period that has ended, rather than show the next one', async () => {
    const policies = { ip, monthly: { by: 'token', limit: 9, period: { current: () => null } } };
    const { limiter, testing } = await start({ store: store(), policies });
    const period = { start: Date.now() - days(30), end: Date.now() + hours(1) };
    await limiter.consume('monthly', 'ann', { period, cost: 4 });
    expect(await limiter.inspect('monthly', 'ann', { period })).toMatchObject({ remaining: 5 });
    testing.advance(hours(2));
    await expect(limiter.inspect('monthly', 'ann', { period })).rejects.toThrow(
      /ended at .* as \{ period \}/,
    );
  });

  describe('under a lower limit that expires in 2 s', () => {
    test.each([
      ['a fixed limit', 5],
      ['a plan', () => 5],
      ['a plan that is looked up', async () => 5],
    ])('a client waits for that if it fits %s, and else until it does', async (_kind, limit) => {
      const { limiter, get } = await start({
        store: store(),
        policies: { ip, token: { by: 'token', limit } },
      });
      const bob = { token: 'ok-bob' };
      await repeat(8, (n) => get('/a', n < 3 ? ann : bob));
      await limiter.setLimit('token', 2, { expiresInMs: 2000 });
      const responses = await repeat(4, (n) => get('/a', n < 2 ? ann : bob));
      expect(responses.map(({ headers }) => headers['retry-after'])).toEqual(['2', '2', '60', '60']);
    });

    test('a plan that cannot be looked up fails no request', async () => {
      const token = { by: 'token', limit: () => Promise.reject(new Error('No database')) };
      const { limiter, get } = await start({ store: store(), policies: { ip, token } });
      await limiter.setLimit('token', 1, { expiresInMs: 2000 });
      const [first, second] = await repeat(2, () => get('/a', ann));
      expect([first.status, second.headers['retry-after']]).toEqual([200, '2']);
    });
  });

  test('whatever is set for a while, a refusal names the first moment at which the client passes', async () => {
    const policies = {
      ip,
      window: { by: 'token', limit: 6 },
      bucket: { by: 'token', limit: 6, burst: 4 },
      quota: { by: 'token', limit: 6, period: 'hour' },
    };
    const { limiter, testing } = await start({ store: store(), policies });
    const amount = fc.oneof(
      fc.record({ limit: fc.nat(9) }),
      fc.record({ factor: fc.constantFrom(0.3, 0.5, 1.5) }),
    );
    const cases = fc.record({
      policy: fc.constantFrom('window', 'bucket', 'quota'),
      isOverride: fc.boolean(),
      amount,
      expiresInMs: fc.constantFrom(2000, 25_000, 90_000),
      spent: fc.integer({ min: 1, max: 8 }),
      cost: fc.integer({ min: 1, max: 4 }),
    });
    const numRuns = Number(process.env.PROPERTY_RUNS ?? 120);
    let refusals = 0;
    const check = async ({ policy, isOverride, amount, expiresInMs, spent, cost }) => {
      const id = randomUUID();
      await limiter.clearLimit(policy);
      await repeat(spent, () => limiter.consume(policy, id));
      const terms = { ...amount, expiresInMs };
      await (isOverride ? limiter.setOverride(policy, id, terms) : limiter.setLimit(policy, terms));
      const { allowed, retryAfterMs, neverFits } = await limiter.consume(policy, id, { cost });
      if (allowed) return;
      refusals++;
      const passesAfter = async (ms) => (
        testing.advance(ms),
        (await limiter.inspect(policy, id, { cost })).allowed
      );
      expect([neverFits, await passesAfter(retryAfterMs - 1), await passesAfter(1)]).toEqual([
        false,
        false,
        true,
      ]);
    };
    await fc.assert(fc.asyncProperty(cases, check), {
      seed: 1,
      numRuns,
    });
    expect(refusals).toBeGreaterThan(numRuns / 3);
  });

  test('300 signed-in requests in flight under a limit for anonymous ones cause a wait of a second', async () => {
    const running = [];
    @Controller()
    class Slow {
      @Get('slow') @authenticated() slow() {
        return new Promise((resolve) => running.push(resolve));
      }
    }
    const policies = {
      ip: { by: 'ip', limit: 300, countIf: (_status, { request }) => !request.user },
      token: false,
    };
    const { get, limiter } = await start({ store: store(), policies }, { controllers: [Slow] });
    const responses = Array.from({ length: 300 }, () => get('/slow', ann));
    await until(() => running.length === 300, 30_000);
    const { status, headers } = await get('/slow', ann);
    for (const resolve of running) resolve();
    await Promise.all(responses);
    expect([status, headers['retry-after']]).toEqual([429, '1']);
    await until(async () => (await limiter.inspect('ip', '127.0.0.1')).remaining === 300);
  }, 60_000);

  test('a budget with countIf that requests in flight have filled is a wait of a second, and a spent one is not', async () => {
    const running = [];
    @Controller()
    class Slow {
      @Get('slow') slow() {
        return new Promise((resolve, reject) => running.push({ resolve, reject }));
      }
    }
    const options = { store: store(), ...ipLimit(3, { countIf: (status) => status === 401 }) };
    const { get, limiter } = await start(options, { controllers: [Slow] });
    async function waitWhileFull(end) {
      const responses = [1, 2, 3].map(() => get('/slow'));
      await until(() => running.length === 3);
      const { headers } = await get('/slow');
      running.splice(0).forEach(end);
      await Promise.all(responses);
      return headers['retry-after'];
    }
    expect(await waitWhileFull(({ resolve }) => resolve())).toBe('1');
    await until(async () => (await limiter.inspect('ip', '127.0.0.1')).remaining === 3);
    expect(await waitWhileFull(({ reject }) => reject(new UnauthorizedException()))).toBe('1');
    await until(async () => (await get('/slow')).headers['retry-after'] === '60');
  });
});

describe('another process on the same Redis', () => {
  const redis = useRedis();
  const shared = () => redisStore(redis.url, { prefix: randomUUID(), timeoutMs: 5000 });

  describe.each([
    [{ limit: 5, windowMs: hours(1) }, '{ limit, windowMs: 3600000 }'],
    [{ limit: 5, windowMs: hours(1), burst: 5 }, '{ limit, windowMs: 3600000, burst }'],
    [{ limit: 5, burst: 5 }, '{ limit, windowMs: 60000, burst }'],
  ])('that has not met the plan %j', (plan, advice) => {
    async function startPair() {
      const options = { store: shared(), policies: { ip, token: { by: 'token', limit: () => plan } } };
      const [api, backOffice] = await repeat(2, () => startApp({ controllers, options }));
      await repeat(2, () => api.get('/a', ann));
      const left = async () => (await api.limiter.inspect('token', 'ann', plan)).remaining;
      return { limiter: backOffice.limiter, left };
    }

    test('resets it', async () => {
      const { limiter, left } = await startPair();
      expect(await left()).toBe(3);
      await limiter.reset('token', 'ann');
      expect(await left()).toBe(5);
    });

    test('says what inspect needs, rather than show an untouched budget', async () => {
      const { limiter } = await startPair();
      await expect(limiter.inspect('token', 'ann', { limit: 5 })).rejects.toThrow(advice);
      expect(await limiter.inspect('token', 'ann', plan)).toMatchObject({ remaining: 3 });
      expect(await limiter.inspect('token', 'bob', { limit: 5 })).toMatchObject({ remaining: 5 });
    });
  });

  test('asks for the window where each subject has its own, and the store keeps only a few of those', async () => {
    const options = { store: shared(), policies: { ip, token: { by: 'token', limit: () => 1 } } };
    const [api, { limiter }] = await repeat(2, () => start(options));
    await repeat(40, (n) => api.limiter.consume('token', n, { limit: 1, windowMs: hours(1) + n }));
    await expect(limiter.reset('token', 39)).rejects.toThrow('as { windowMs }');
    await limiter.reset('token', 39, { windowMs: hours(1) + 39 });
    expect(await limiter.consume('token', 39, { limit: 1, windowMs: hours(1) + 39 })).toMatchObject({
      allowed: true,
    });
  });

  test('warns at each startup of a switch or a limit that was left behind, until that expires', async () => {
    const store = shared();
    const deploy = () => startApp({ controllers, options: { store } });
    const { limiter, logs } = await deploy();
    await limiter.setEnforcement('off', { everywhere: true, expiresInMs: hours(1), note: 'Ann:\nincident' });
    await limiter.setLimit('ip', 3, { route: '/own', expiresInMs: hours(1) });
    const warning = expect.stringMatching(
      /^warn: .*enforcement is 'off'.*until 20.*"Ann:\\nincident".*policy 'ip' on GET \/own is 3/,
    );
    expect([logs, (await deploy()).logs, (await deploy()).logs]).toEqual([[], [warning], [warning]]);

    const wallMs = Date.now;
    jest.spyOn(Date, 'now').mockImplementation(() => wallMs() + hours(1));
    const later = await deploy();
    expect([later.logs, budgetOf(await later.get('/own'))]).toEqual([[], '8/9']);
  });

  test('sends Redis no flood of refusals under a limit that expires', async () => {
    const { limiter } = await start({ store: shared() });
    await limiter.setLimit('token', 0, { expiresInMs: 2000 });
    const admin = redis.client();
    await admin.config('RESETSTAT');
    const results = await repeat(50, () => limiter.consume('token', 'ann'));
    expect(results).toMatchObject(Array(50).fill({ retryAfterMs: 2000 }));
    expect(await admin.info('commandstats')).toMatch(/cmdstat_evalsha:calls=2,/);
  });
});

test("the production guide's configuration enforces", async () => {
  const { rateLimit } = await importBlock('docs/guides/going-to-production.md', 'production-limits.ts');
  const module = moduleOf({
    imports: [rateLimit],
    controllers: [controllerOf({ 'GET /a': [], 'GET /health': [] })],
  });
  const { get } = await startApp({ module });
  expect((await statuses(121, () => get('/a'))).slice(119)).toEqual([200, 429]);
});

test('a dry run says so at startup, and logs whom it would have refused', async () => {
  const { get, logs, summaries } = await start({ enforcement: 'shadow', ...ipLimit(1) });
  expect(logs).toEqual([expect.stringMatching(/^warn: RL_NOT_ENFORCED: .*'shadow', a dry run/)]);
  expect(await statuses(2, () => get('/a', ann))).toEqual([200, 200]);
  expect(summaries).toEqual(["Would have refused 1 request by policy 'ip': 1 x 127.0.0.1 (1 per minute)."]);
});

test.each([
  ['en', 'Origin exceeded the limit of 1 request per month. The limit renews on 2040-03-01 at 00:00 UTC.'],
  ['pt', 'Origem excedeu o limite de 1 requisicao por mes. O limite renova em 01/03/2040 as 00:00 UTC.'],
])('a spent quota says in %s when it renews', async (message, text) => {
  const wallMs = Date.now;
  const aheadMs = Date.parse('2040-02-10T11:12:13Z') - wallMs();
  jest.spyOn(Date, 'now').mockImplementation(() => wallMs() + aheadMs);
  const options = { contract: scopedContract({ message }), ...ipLimit(1, { period: 'month' }) };
  const { get } = await startApp({ controllers, options });
  const [, { body, headers }] = await repeat(2, () => get('/a', ann));
  expect(body.detail).toMatchObject({
    message: text,
    retry_after_seconds: Number(headers['retry-after']),
  });
});
