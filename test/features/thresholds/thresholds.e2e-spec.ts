import { randomUUID } from 'node:crypto';
import { inspect } from 'node:util';
import { describe, expect, test } from '@jest/globals';
import { BadRequestException, Controller, Get, Inject, Query, Req, UseGuards } from '@nestjs/common';
import fc from 'fast-check';
import {
  days,
  memoryStore,
  RateLimit,
  RateLimitCost,
  RateLimiter,
  redisStore,
} from 'nestjs-scoped-rate-limit';
import { ownRedis } from '../../faults/support/cleanup.js';
import { startProxy } from '../../faults/support/proxy.js';
import { AuthGuard, startApp } from '../../support/app.js';
import { importBlock } from '../../support/docs.js';
import { repeat, until } from '../../support/http.js';
import { useRedis } from '../../support/redis.js';

@Controller()
@UseGuards(AuthGuard)
class Api {
  constructor(@Inject(RateLimiter) readonly limiter) {}
  @Get('plain') plain(@Query('fails') fails) {
    if (fails) throw new BadRequestException();
  }
  @Get('work') @RateLimitCost({ quota: ({ query }) => Number(query.estimate) }) work(@Req() request) {
    this.limiter.settle(request, { quota: request.query.used });
  }
  @Get('own') @RateLimit({ quota: 2 }) own() {}
  @Get('windowed') @RateLimit({ quota: { limit: 1, windowMs: 1000 } }) windowed() {}
}

const ann = { token: 'ok-ann' };
const QUOTA = { by: 'token', limit: 100, period: 'month', notifyAt: [0.5, 0.8, 1] };

/** An app for each store. `events` has the thresholds that any of them has announced. */
async function startFleet(stores, quota) {
  const events = [];
  const apps = [];
  for (const store of stores) {
    const policies = { quota: { ...QUOTA, ...quota } };
    const app = await startApp({ controllers: [Api], options: { store, policies } });
    app.limiter.events$.subscribe((event) => event.type === 'threshold-reached' && events.push(event));
    apps.push({ ...app, spend: (cost, terms) => app.limiter.consume('quota', 'ann', { cost, ...terms }) });
  }
  /** The thresholds, once the store has answered the calls that may still lead to one. */
  async function reached() {
    for (let trip = 0; trip < 4; trip++) await Promise.all(apps.map(({ limiter }) => limiter.checkStore()));
    return events.map(({ threshold }) => threshold);
  }
  return { apps, events, reached, one: apps[0], other: apps.at(-1) };
}

const redis = useRedis();

describe.each([
  ['the memory store', () => [memoryStore()]],
  [
    'three processes on Redis',
    () => Array(3).fill(redisStore(redis.url, { prefix: randomUUID(), timeoutMs: 5000 })),
  ],
])('with %s', (_name, stores) => {
  const start = (quota) => startFleet(stores(), quota);

  test('each threshold is announced once, at the request that reaches it, and again in the next period', async () => {
    const { apps, one, events, reached } = await start({ limit: 10 });
    const get = (n) => apps[n % apps.length].get('/plain', ann);
    await repeat(4, get);
    expect(await reached()).toEqual([]);
    await get(0);
    expect(await reached()).toEqual([0.5]);
    const subject = one.limiter.subjectOf('quota', 'ann');
    expect(events[0]).toMatchObject({
      route: 'GET /plain',
      decision: { policy: 'quota', subject, remaining: 5 },
    });
    expect(events[0].id).toBe('ann');
    expect(inspect(events[0])).not.toContain("'ann'");

    await Promise.all(Array.from({ length: 30 }, (_, n) => get(n)));
    expect((await reached()).sort()).toEqual([0.5, 0.8, 1]);
    for (const { testing } of apps) testing.advance(days(31));
    await repeat(5, get);
    expect((await reached()).slice(3)).toEqual([0.5]);
  });

  test('a cost that jumps several thresholds announces each, in order, and a refused one none', async () => {
    const { one, reached } = await start({ notifyAt: ['1', 0.07, 0.8, 0.8] });
    await one.spend(7);
    await one.spend(94);
    expect(await reached()).toEqual([0.07]);
    await one.spend(93);
    expect(await reached()).toEqual([0.07, 0.8, 1]);
  });

  test('an estimate that is settled for less announces nothing, and one that is settled for more does', async () => {
    const { one, other, events, reached } = await start();
    await one.get('/work?estimate=90&used=10', ann);
    expect(await reached()).toEqual([]);
    await other.get('/work?estimate=90&used=45', ann);
    expect(await reached()).toEqual([0.5]);
    await one.get('/work?estimate=1&used=500', ann);
    expect(await reached()).toEqual([0.5, 0.8, 1]);
    expect(
      events.map(({ id, route, decision }) => [id, route, decision.allowed, decision.remaining]),
    ).toEqual([45, 0, 0].map((remaining) => ['ann', 'GET /work', true, remaining]));
  });

  test('a request that countIf refunds announces nothing', async () => {
    const { one, reached } = await start({ countIf: (status) => status < 400 });
    await one.spend(49);
    await one.get('/plain?fails=yes', ann);
    expect(await reached()).toEqual([]);
    await one.get('/plain', ann);
    expect(await reached()).toEqual([0.5]);
  });

  test('a lower limit reaches a threshold, and neither a higher one nor a reset repeats it', async () => {
    const { one, other, reached } = await start({ limit: () => 1 });
    await one.spend(40, { limit: 100 });
    await other.spend(1, { limit: 50 });
    expect(await reached()).toEqual([0.5, 0.8]);
    await one.limiter.setOverride('quota', 'ann', { limit: 1000 });
    await one.spend(800, { limit: 50 });
    await other.limiter.reset('quota', 'ann');
    await other.spend(900, { limit: 50 });
    expect(await reached()).toEqual([0.5, 0.8]);
    await one.limiter.clearOverride('quota', 'ann');
    expect((await one.spend(1, { limit: 50 })).allowed).toBe(false);
    expect(await reached()).toEqual([0.5, 0.8, 1]);
  });

  test("a pause, a ban, no limit and a route's own window say nothing of the quota", async () => {
    const { one, reached } = await start({ limit: () => 100, ban: { afterRefusals: 3, forMs: 60_000 } });
    await one.get('/windowed', ann);
    await one.spend(10, { limit: Infinity });
    await one.spend(1, { limit: 0 });
    await repeat(4, () => one.spend(500, { limit: 100 }));
    expect(await reached()).toEqual([]);
  });

  test("a route's own quota has thresholds of its own", async () => {
    const { one, other, events, reached } = await start({ notifyAt: [0.5] });
    await one.spend(50);
    await reached();
    for (const { get } of [one, other]) await get('/own', ann);
    await reached();
    expect(events.map(({ decision }) => decision.limit)).toEqual([100, 2]);
  });

  test('a billing period whose end moves repeats nothing', async () => {
    const { apps, one, other, reached } = await start({ period: { current: () => null } });
    const began = Date.now() - days(1);
    const lasting = (count) => ({ period: { start: began, end: began + days(count) } });
    await one.spend(50, lasting(2));
    await reached();
    await one.spend(1, lasting(30));
    await reached();
    for (const { testing } of apps) testing.advance(days(5));
    expect((await other.spend(1, lasting(30))).remaining).toBe(48);
    expect(await reached()).toEqual([0.5]);
  });

  test('a shadow quota announces its thresholds, and the test helpers forget them', async () => {
    const { one, reached } = await start({ shadow: true });
    await one.spend(50);
    await reached();
    await one.testing.reset();
    await one.spend(50);
    expect(await reached()).toEqual([0.5, 0.5]);
  });

  test('under random reservations, settlements, overrides and resets, each reached threshold has one event', async () => {
    const { apps, one, events, reached } = await start();
    const step = fc.record({
      kind: fc.constantFrom('reserve', 'reserve', 'reserve', 'settle', 'settle', 'override', 'reset'),
      units: fc.integer({ min: 1, max: 70 }),
      at: fc.nat(apps.length - 1),
    });
    const property = fc.asyncProperty(fc.array(step, { minLength: 5, maxLength: 15 }), async (steps) => {
      const id = randomUUID();
      const [open, expected] = [[], new Set()];
      let [used, limit] = [0, 100];
      const look = () => QUOTA.notifyAt.forEach((it) => used / limit >= it && expected.add(it));
      for (const { kind, units, at } of steps) {
        const { limiter } = apps[at];
        if (kind === 'override') await limiter.setOverride('quota', id, { limit: (limit = 3 * units) });
        else if (kind === 'reset') [used, open.length] = [0, 0, await limiter.reset('quota', id)];
        else if (kind === 'reserve') {
          const { allowed, settle, limit: applied } = await limiter.reserve('quota', id, { cost: units });
          if (allowed) open.push({ settle, units });
          used += allowed ? units : 0;
          // A process may repeat a refusal from memory.
          if (applied === limit) look();
        } else if (open.length > 0) {
          const reservation = open.pop();
          reservation.settle(units);
          used += units - reservation.units;
          if (units > reservation.units) look();
        }
        await reached();
      }
      const own = events.filter((it) => it.id === id).map(({ threshold }) => threshold);
      expect(own.sort()).toEqual([...expected].sort());
    });
    const [numRuns, seed] = [process.env.PROPERTY_RUNS ?? 25, process.env.PROPERTY_SEED ?? 1].map(Number);
    await fc.assert(property, { numRuns, seed });
    expect([events.length > 10, one.logs]).toEqual([true, []]);
  });

  test("the guide's listener sends one e-mail for each threshold", async () => {
    const { mailAtThresholds } = await importBlock('docs/guides/selling-an-api.md', 'quota-mails.ts');
    const { apps, one, reached } = await start();
    const mails = [];
    for (const { limiter } of apps) mailAtThresholds(limiter, async (...mail) => mails.push(mail));
    await one.spend(55);
    await reached();
    expect(mails).toEqual([['ann', 'You have used 50% of your 100 requests.']]);
  });
});

describe('when Redis fails', () => {
  const onRedis = ({ url }, count, timeoutMs = 5000) => Array(count).fill(redisStore(url, { timeoutMs }));

  test('a threshold that every process reaches in an outage is announced once, afterwards', async () => {
    const proxy = await startProxy(await ownRedis());
    const { apps, events, reached } = await startFleet(onRedis(proxy, 2, 300));
    for (const { spend } of apps) await spend(20);
    proxy.mode = 'black-hole';
    for (const { spend } of apps) await spend(30);
    expect(events).toEqual([]);
    proxy.mode = 'open';
    await until(() => events.length > 0, 20_000);
    for (const { limiter } of apps)
      await until(async () => (await limiter.inspect('quota', 'ann')).remaining === 0, 20_000);
    for (const { spend } of apps) await spend(1);
    await until(() => events.length >= 3, 20_000);
    expect((await reached()).sort()).toEqual([0.5, 0.8, 1]);
  }, 90_000);

  test('more thresholds than the outbox sends at a time wait out an outage, and each is announced once', async () => {
    const proxy = await startProxy(await ownRedis());
    const { apps, events, reached } = await startFleet(onRedis(proxy, 2, 1000), { notifyAt: [0.3] });
    const ids = Array.from({ length: 300 }, (_, index) => `user-${index}`);
    proxy.mode = 'black-hole';
    for (const { limiter } of apps)
      await Promise.all(ids.map((id) => limiter.consume('quota', id, { cost: 30 })));
    expect(events).toEqual([]);
    proxy.mode = 'open';
    await until(() => events.length >= ids.length, 40_000);
    await reached();
    expect(events.map(({ id }) => id).sort()).toEqual(ids.sort());
  }, 90_000);

  test.each(['cut-reply', 'hold-reply'])(
    'a claim that meets %s is announced all the same',
    async (mode) => {
      const proxy = await startProxy(await ownRedis());
      const { one, events, reached } = await startFleet(onRedis(proxy, 1, 1000));
      const fellBack = [];
      one.limiter.events$.subscribe(({ type }) => type === 'fallback' && fellBack.push(type));
      await one.spend(50);
      proxy.mode = mode;
      await until(() => fellBack.length > 0);
      expect(events).toEqual([]);
      proxy.release();
      await until(() => events.length > 0, 20_000);
      expect(await reached()).toEqual([0.5]);
    },
    60_000,
  );

  test('after it has lost its data, a process that never saw the threshold does not repeat it', async () => {
    const server = await ownRedis();
    const { one, other, reached } = await startFleet(onRedis(server, 2));
    await one.spend(60);
    await reached();
    await server.client().flushall();
    await one.spend(1);
    await reached();
    expect((await other.spend(1)).remaining).toBe(38);
    expect(await reached()).toEqual([0.5]);
  });

  test('a marker is kept for as long as a billing period that has been extended', async () => {
    const server = await ownRedis();
    const { one, reached } = await startFleet(onRedis(server, 1), { period: { current: () => null } });
    const start = Date.now();
    for (const count of [2, 30]) {
      await one.spend(count === 2 ? 50 : 1, { period: { start, end: start + days(count) } });
      await reached();
    }
    const admin = server.client();
    const [marker] = await admin.keys('*@threshold:t0.5:*');
    expect(await admin.pttl(marker)).toBeGreaterThan(days(29));
  });

  test('a process that closes at once still announces, and all that it has stored expires', async () => {
    const server = await ownRedis();
    const { one, events } = await startFleet(onRedis(server, 1), { period: 'day' });
    (await one.limiter.reserve('quota', 'ann')).settle(50);
    await one.app.close();
    expect(events).toMatchObject([{ threshold: 0.5 }]);
    const admin = server.client();
    const [marker] = await admin.keys('*@threshold:t0.5:*');
    expect(await admin.pttl(marker)).toBeGreaterThan(0);
    expect(await admin.pttl(marker)).toBeLessThanOrEqual(days(1) + 60_000);
  });
});

test.each([
  [{ notifyAt: [80] }, /Each of policies.quota.notifyAt must be a share.*0\.8 for 80%, but it is 80/],
  [{ notifyAt: [0] }, /above 0/],
  [{ notifyAt: ['80%'] }, /but it is '80%'/],
  [{ notifyAt: 0.8 }, /notifyAt must be an array/],
  [{ notifyAt: Array(11).fill(1) }, /at most 10 thresholds/],
  [{ period: undefined }, /policies.quota has notifyAt, but is not a quota/],
])('%j fails at startup', async (quota, message) => {
  await expect(startFleet([memoryStore()], quota)).rejects.toThrow(message);
});
