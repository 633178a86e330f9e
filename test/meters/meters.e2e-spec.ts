import { describe, expect, test } from '@jest/globals';
import { Controller, Get, Inject, Query, Req, UseGuards } from '@nestjs/common';
import {
  days,
  ietfContract,
  laravelContract,
  memoryStore,
  RateLimit,
  RateLimitCost,
  RateLimiter,
  scopedContract,
  throttlerContract,
} from 'nestjs-scoped-rate-limit';
import { Engine } from '../../lib/nest/engine.js';
import { ADAPTERS, AuthGuard, startApp } from '../support/app.js';
import { authenticated, budgetOf, controllerOf, ipLimit } from '../support/controllers.js';
import { importBlock } from '../support/docs.js';
import { repeat, statuses } from '../support/http.js';
import { useStores } from '../support/stores.js';

const stores = useStores();
const ann = { token: 'ok-ann' };
const plain = controllerOf({ 'GET /a': [authenticated()] });

async function startAt(time, rest) {
  const started = await startApp({ controllers: [plain], ...rest });
  const at = (when) => (started.app.get(Engine).clock.heldMs = Date.parse(`${when}Z`));
  at(time);
  return { ...started, at };
}

describe.each(stores)('with the %s store', (_name, store) => {
  describe.each(ADAPTERS)('on %s', (adapter) => {
    const start = (policies, rest, time = '2035-01-31T23:59:39') =>
      startAt(time, { adapter, options: { store: store(), policies }, ...rest });

    test('a quota says when it renews, renews then, and follows a raised limit at once', async () => {
      const { get, testing, limiter } = await start({ monthly: { by: 'token', limit: 2, period: 'month' } });
      const responses = await repeat(3, () => get('/a', ann));
      expect([responses.map(budgetOf), responses[2].headers['retry-after']]).toEqual([
        ['1/2', '0/2', '0/2'],
        '21',
      ]);
      await limiter.setOverride('monthly', 'ann', { limit: 3 });
      expect(await statuses(2, () => get('/a', ann))).toEqual([200, 429]);
      testing.advance(20_999);
      expect((await get('/a', ann)).status).toBe(429);
      testing.advance(1);
      expect(budgetOf(await get('/a', ann))).toBe('2/3');
    });

    test("a quota runs from each subject's billing date, in its time zone", async () => {
      const anchor = async ({ user }) =>
        ({ ann: '2034-10-31', bob: new Date('2034-10-15T04:00Z') })[user.sub];
      const period = { every: 'month', timeZone: 'America/New_York', anchor };
      const { get, limiter } = await start(
        { monthly: { by: 'token', limit: 1, period } },
        {},
        '2035-02-27T05:00',
      );
      const waitOf = async (id) =>
        Number((await repeat(2, () => get('/a', { token: `ok-${id}` })))[1].headers['retry-after']) / 3600;
      expect([await waitOf('ann'), await waitOf('bob'), await waitOf('eve')]).toEqual([24, 16 * 24 - 1, 48]);
      expect((await limiter.inspect('monthly', 'ann', { anchor: '2034-10-31' })).remaining).toBe(0);
      await expect(limiter.inspect('monthly', 'ann')).rejects.toThrow('as { anchor }');
    });

    test('a bucket admits its burst and then its rate, and a refusal by it spends no quota', async () => {
      const { get, testing, limiter } = await start({
        key: { by: 'token', limit: 1, windowMs: 2000, burst: () => 3 },
        monthly: { by: 'token', limit: 100, period: 'month' },
      });
      expect((await repeat(4, () => get('/a', ann))).map(budgetOf)).toEqual(['2/3', '1/3', '0/3', '0/3']);
      expect((await get('/a', ann)).headers['retry-after']).toBe('2');
      testing.advance(2000);
      expect(await statuses(2, () => get('/a', ann))).toEqual([200, 429]);
      expect((await limiter.inspect('monthly', 'ann')).remaining).toBe(96);
    });

    describe.each([
      ['a window', { windowMs: 10_000 }],
      ['a quota', { period: 'month' }],
      ['a bucket', { windowMs: 10_000, burst: 1000 }],
    ])('a cost that names %s', (_meter, metering) => {
      async function startSelling(cost = 500) {
        const requests = [];
        @Controller()
        @UseGuards(AuthGuard)
        class Model {
          constructor(@Inject(RateLimiter) readonly limiter) {}
          @Get('ask') @RateLimitCost({ ai: cost }) ask(@Req() request, @Query('used') used) {
            requests.push(request);
            this.limiter.settle(request, { ai: used });
          }
        }
        const ai = { by: 'token', limit: 1000, ...metering, routes: { include: [] } };
        const started = await start({ token: { by: 'token', limit: 9 }, ai }, { controllers: [Model] });
        const left = async (policy = 'ai') => (await started.limiter.inspect(policy, 'ann')).remaining;
        return {
          ...started,
          requests,
          left,
          ask: (used) => started.get(used === undefined ? '/ask' : `/ask?used=${used}`, ann),
        };
      }

      test('spends only that policy, stands until it is settled, and is settled once, also after the response', async () => {
        const { ask, left, limiter, requests } = await startSelling();
        await ask(312);
        expect([await left(), await left('token')]).toEqual([688, 8]);
        await ask();
        expect(await left()).toBe(188);
        for (const request of [...requests, ...requests]) limiter.settle(request, { ai: 8 });
        expect(await left()).toBe(680);
      });

      test('is recorded in full when more was used, even from a reservation of nothing', async () => {
        const { ask, limiter } = await startSelling(0);
        expect(await statuses(2, () => ask(1500))).toEqual([200, 429]);
        await limiter.setOverride('ai', 'ann', { limit: 2000 });
        expect((await limiter.inspect('ai', 'ann')).remaining).toBe(metering.burst ? 0 : 500);
      });

      test('is not settled against a bucket that was reset, or a later window', async () => {
        const { ask, left, limiter, requests, testing } = await startSelling();
        for (const move of [() => limiter.reset('ai', 'ann'), () => testing.advance(21_000)]) {
          await limiter.reset('ai', 'ann');
          await ask();
          await move();
          await ask(400);
          limiter.settle(requests.at(-2), { ai: 0 });
          expect(await left()).toBe(600);
        }
      });
    });

    test("usage shows each of the caller's budgets, and spends none", async () => {
      @Controller()
      class Account {
        constructor(@Inject(RateLimiter) readonly limiter) {}
        @Get('usage') @UseGuards(AuthGuard) usage(@Req() request) {
          return this.limiter.usage(request);
        }
      }
      const onA = { include: ['/a'] };
      const { get } = await start(
        {
          ip: { by: 'ip', limit: 9, routes: onA },
          monthly: { by: 'token', limit: async () => 100, period: 'month', routes: onA },
          exports: { by: 'token', limit: 2, concurrent: true, routes: onA },
          login: {
            by: { stage: 'before-auth', key: (request) => request.body.email },
            limit: 1,
            routes: { include: [] },
          },
          trial: { by: 'token', limit: 1, shadow: true },
        },
        { controllers: [plain, Account] },
      );
      await get('/a', ann);
      const [unit, period] = [
        'requests',
        { start: '2035-01-01T00:00:00.000Z', end: '2035-02-01T00:00:00.000Z' },
      ];
      expect((await repeat(2, () => get('/usage', ann)))[1].body).toEqual([
        { policy: 'ip', unit, limit: 9, used: 1, remaining: 8, resetMs: 60_000, windowMs: 60_000 },
        { policy: 'monthly', unit, limit: 100, used: 1, remaining: 99, resetMs: 21_000, period },
        {
          policy: 'exports',
          unit,
          limit: 2,
          used: 0,
          remaining: 2,
          resetMs: expect.any(Number),
          concurrent: true,
        },
      ]);
    });
  });

  test('reserve settles for a worker, holds a slot, and says when a cost can never fit', async () => {
    const policies = {
      ai: { by: 'token', limit: 1000, period: 'day' },
      jobs: { by: 'token', limit: 1, concurrent: true },
    };
    const { limiter } = await startAt('2035-01-01T23:00', { options: { store: store(), policies } });
    const { settle, ...reserved } = await limiter.reserve('ai', 'ann', { cost: 600 });
    expect(reserved).toEqual({
      allowed: true,
      limit: 1000,
      remaining: 400,
      retryAfterMs: 0,
      resetMs: 3_600_000,
      neverFits: false,
    });
    settle(100);
    settle(900);
    expect(await limiter.consume('ai', 'ann', { cost: 1000 })).toMatchObject({
      allowed: false,
      remaining: 900,
      neverFits: false,
    });
    expect(await limiter.consume('ai', 'ann', { cost: 1001 })).toMatchObject({
      allowed: false,
      neverFits: true,
    });

    const [first, refused] = await repeat(2, () => limiter.reserve('jobs', 'ann'));
    refused.settle();
    expect((await limiter.reserve('jobs', 'ann')).allowed).toBe(false);
    first.settle();
    expect((await limiter.reserve('jobs', 'ann')).allowed).toBe(true);
    first.settle();
    expect((await limiter.inspect('jobs', 'ann')).remaining).toBe(0);
    await expect(limiter.consume('jobs', 'ann')).rejects.toThrow('Use reserve()');
  });

  test.each([{ period: 'day' }, { burst: 1 }])(
    'a shadow policy with %j reports and refuses nobody',
    async (metering) => {
      const { get, limiter } = await startAt('2035-01-01T00:00', {
        options: { store: store(), ...ipLimit(1, { ...metering, shadow: true }) },
      });
      const events = [];
      limiter.events$.subscribe(({ type }) => events.push(type));
      expect([await statuses(2, () => get('/a', ann)), events]).toEqual([[200, 200], ['would-refuse']]);
    },
  );

  test("the guide's way to seed a quota again restores it, also past the limit", async () => {
    const { reseed } = await importBlock('docs/guides/selling-an-api.md', 'reseed.ts');
    const period = { start: '2034-12-15T00:00Z', end: '2035-01-15T00:00Z' };
    const policies = { monthly: { by: 'token', limit: () => 100, period: { current: () => period } } };
    const { get, limiter } = await startAt('2035-01-01T00:00', { options: { store: store(), policies } });
    await get('/a', ann);
    await reseed(limiter, 'ann', period, 40);
    expect(budgetOf(await get('/a', ann))).toBe('59/100');
    await reseed(limiter, 'ann', period, 140);
    expect((await limiter.inspect('monthly', 'ann', { period, limit: 150 })).remaining).toBe(10);
  });
});

describe('each meter on the wire', () => {
  const policies = {
    key: { by: 'token', limit: 10, windowMs: 1000, burst: 50 },
    monthly: { by: 'token', limit: 1000, period: 'month' },
    exports: { by: 'token', limit: 2, concurrent: true },
  };
  const start = (contract, own = policies) =>
    startAt('2035-02-27T00:00', { options: { contract, policies: own } });

  test('has an IETF item that is true to it', async () => {
    const { headers } = await (await start(ietfContract())).get('/a', ann);
    expect([headers['ratelimit-policy'], headers.ratelimit]).toEqual([
      `"key";q=50;w=5, "monthly";q=1000;w=${28 * 86_400}, "exports";q=2;qu="concurrent-requests"`,
      '"key";r=49;t=1, "monthly";r=999;t=172800, "exports";r=1',
    ]);
  });

  test.each([
    [
      'key',
      '10 requests per second',
      '10 requisicoes por segundo',
      { limit_rpm: 600, limit: 10, window_seconds: 1, burst: 50, retry_after_seconds: 1 },
    ],
    [
      'monthly',
      '1000 requests per month',
      '1000 requisicoes por mes',
      { limit: 1000, period: 'month', window_seconds: 28 * 86_400, retry_after_seconds: 172_800 },
    ],
    [
      'exports',
      '2 requests at once',
      '2 requisicoes simultaneas',
      { limit_rpm: 0, limit: 2, concurrent: true, retry_after_seconds: 1 },
    ],
  ])(
    '%s has a scoped body that names it, and the same size in the other contracts',
    async (name, en, pt, members) => {
      const size = policies[name].burst ?? policies[name].limit;
      for (const [message, text] of Object.entries({ en, pt })) {
        const { get, limiter } = await start(scopedContract({ message }));
        await limiter.reserve(name, 'ann', { cost: size });
        expect((await get('/a', ann)).body.detail).toMatchObject({
          ...members,
          message: expect.stringContaining(text),
        });
      }
      for (const contract of [laravelContract(), throttlerContract()]) {
        const { get } = await start(contract, { default: policies[name] });
        expect(budgetOf(await get('/a', ann))).toBe(`${size - 1}/${size}`);
      }
    },
  );

  test('shows in the route table, with the budgets that decorators make of it', async () => {
    const routes = {
      'GET /a': [RateLimitCost({ monthly: 5 })],
      'GET /b': [RateLimit({ key: 3, monthly: 7, exports: 1 })],
      'GET /c': [RateLimit({ key: { limit: 3, burst: 9 }, monthly: { limit: 7, windowMs: days(1) } })],
    };
    const { limiter } = await startApp({ options: { policies }, controllers: [controllerOf(routes)] });
    expect(limiter.routeTable().split('\n')).toEqual([
      'GET /a  key: 10 per 1 s (burst 50); monthly: 1000 per month (UTC); exports: 2 at once; cost: monthly 5',
      'GET /b  key: 3 per 1 s (burst 3, own budget); monthly: 7 per month (UTC, own budget); exports: 1 at once (own budget)',
      'GET /c  key: 3 per 1 s (burst 9, own budget); monthly: 7 per 86400 s (own budget); exports: 2 at once',
    ]);
  });
});

test('a store with no meters serves sliding windows, and stops the start for anything else', async () => {
  const store = (host) => {
    const inner = memoryStore()(host);
    const names = ['take', 'peek', 'refund', 'reset', 'override', 'clear', 'close'];
    return Object.fromEntries(names.map((name) => [name, inner[name].bind(inner)]));
  };
  const { get, limiter } = await startApp({ controllers: [plain], options: { store, ...ipLimit(1) } });
  expect(await statuses(2, () => get('/a', ann))).toEqual([200, 429]);
  await expect(limiter.setLimit('ip', 5)).rejects.toThrow('readSwitches()');
  await expect(
    startApp({ controllers: [plain], options: { store, ...ipLimit(1, { period: 'day' }) } }),
  ).rejects.toThrow("Policy 'ip' needs the algorithm 'quota'");
});

test.each([
  [{ period: 'year' }, "policies.ip.period must be one of 'hour', 'day', 'week', 'month'"],
  [{ period: { every: 'day', timeZone: 'EST5EDT/Paris' } }, 'period.timeZone must be an IANA name'],
  [{ period: 'day', windowMs: 1 }, 'both period and windowMs'],
  [{ burst: 5, concurrent: true }, 'both burst and concurrent'],
  [{ burst: 0 }, 'burst must be a whole number, 1 or more'],
])('the policy %j stops the start', async (metering, message) => {
  await expect(startApp({ options: ipLimit(1, metering) })).rejects.toThrow(message);
});
