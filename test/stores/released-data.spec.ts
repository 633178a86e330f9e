import { readFileSync } from 'node:fs';
import { describe, expect, test } from '@jest/globals';
import * as lib from 'nestjs-scoped-rate-limit';
import { onTestEnd } from '../faults/support/cleanup.js';
import { repeat, until } from '../support/http.js';
import { useRedis } from '../support/redis.js';
import { ANN, BILLING_PERIOD, serve, SIGNED_UP } from './fixtures/app.js';

// fixtures/record.js shows what each release did to store these bytes.
const fixtureOf = (version) =>
  JSON.parse(readFileSync(new URL(`fixtures/${version}.json`, import.meta.url), 'utf8'));

const redis = useRedis();
let admin;

/** A lease ends by the server's own clock, so each is moved by the time since the recording. */
function withLeasesMoved(value, byMs) {
  for (let at = 22; at < value.length; at += 19) value.writeUIntBE(value.readUIntBE(at, 6) + byMs, at, 6);
  return value;
}

async function load(keys, serverMs) {
  admin ??= redis.client();
  await admin.flushall();
  const write = ([key, stored]) => {
    if (Array.isArray(stored))
      return admin.zadd(key, ...stored.flatMap(([member, score]) => [score, member]));
    const value = Buffer.from(stored, 'hex');
    return admin.set(key, key.startsWith('rl:1:l:') ? withLeasesMoved(value, Date.now() - serverMs) : value);
  };
  await Promise.all(Object.entries(keys).map(write));
}

async function open(version, { keysOf = (fixture) => fixture.keys, controllerName } = {}) {
  const fixture = fixtureOf(version);
  await load(keysOf(fixture), fixture.serverMs);
  const served = await serve(lib, version, redis.url, fixture.heldMs, controllerName);
  onTestEnd(() => served.app.close());
  const left = async (...args) => (await served.limiter.inspect(...args)).remaining;
  return { ...served, fixture, left };
}

test.each([
  ['0.1.0', 'bco'],
  ['0.2.0', 'bclnoqrst'],
  ['0.3.0', 'bclmnoqrst'],
  ['0.4.0', 'bchiklnoqrst'],
])('the fixture of %s has the kinds %s', (version, kinds) => {
  const found = new Set(Object.keys(fixtureOf(version).keys).map((key) => key.split(':')[2]));
  expect([...found].join('')).toBe(kinds);
});

describe.each(['0.1.0', '0.2.0', '0.3.0', '0.4.0'])('what %s stored opens:', (version) => {
  test('short logs, with the date and cost of each hit', async () => {
    const { limiter, left } = await open(version);
    const waits = await repeat(
      4,
      async (n) => (await limiter.inspect('short', 'ann', { cost: [1, 3, 6, 10][n] })).retryAfterMs,
    );
    expect(waits).toEqual([20_000, 30_000, 40_000, 50_000]);
    expect([await left('short', 'once'), await left('short', 'reset')]).toEqual([9, 8]);
  });

  test('a long log, with the date of each hit', async () => {
    const { limiter, clock } = await open(version);
    expect(await limiter.inspect('long', 'ann', { cost: 200 })).toMatchObject({ retryAfterMs: 39_900 });
    clock.advance(19_900);
    const results = await repeat(400, async () => {
      clock.advance(100);
      const { allowed, remaining, resetMs } = await limiter.consume('long', 'ann');
      return [allowed, remaining, resetMs];
    });
    expect(results).toEqual([...Array(399).fill([true, 0, 100]), [true, 0, 20_100]]);
    expect(await admin.strlen((await admin.keys('*:long'))[0])).toBeLessThan(500);
  });

  test('a ban, and the refusals that lead to one', async () => {
    const { limiter } = await open(version);
    expect(await limiter.inspect('strict', 'banned')).toMatchObject({ retryAfterMs: 600_000 });
    expect(await limiter.inspect('strict', 'nearly banned')).toMatchObject({ retryAfterMs: 60_000 });
    expect(await limiter.consume('strict', 'nearly banned')).toMatchObject({ retryAfterMs: 600_000 });
  });

  test('overrides, with and without an end', async () => {
    const { clock, left } = await open(version);
    clock.advance(4999);
    expect([await left('short', 'partner'), await left('short', 'trial')]).toEqual([500, 50]);
    clock.advance(1);
    expect([await left('short', 'partner'), await left('short', 'trial')]).toEqual([500, 10]);
  });

  test('the budgets of a decorator and of a URL', async () => {
    const { get } = await open(version);
    const remaining = async (...args) => Number((await get(...args)).headers.get('x-ratelimit-remaining'));
    expect([
      await remaining('/reports', '203.0.113.7'),
      await remaining('/reports', '2001:db8:1:1ff::2'),
      await remaining('/reports', '203.0.113.8'),
      await remaining('/pages/1', '203.0.113.7'),
      await remaining('/pages/2', '203.0.113.7'),
    ]).toEqual([3, 4, 69, 5, 9]);
  });
});

describe.each(['0.2.0', '0.3.0', '0.4.0'])('what %s stored opens:', (version) => {
  test('quotas that were spent, settled and reset', async () => {
    const { limiter, left } = await open(version);
    const ids = ['ann', 'settled', 'reset'];
    expect(await Promise.all(ids.map((id) => left('monthly', id)))).toEqual([400, 970, 995]);
    for (const id of ids) (await limiter.reserve('monthly', id, { cost: 100 })).settle(10);
    await until(async () => `${await Promise.all(ids.map((id) => left('monthly', id)))}` === '390,960,985');
  });

  test('a token bucket, slots and a block', async () => {
    const { limiter, clock, left } = await open(version);
    expect([await left('bursty', 'ann'), await left('slots', 'ann')]).toEqual([5, 3]);
    expect(await limiter.inspect('blocking', 'ann')).toMatchObject({ retryAfterMs: 300_000 });
    clock.advance(3000);
    expect(await left('bursty', 'ann')).toBe(8);
  });

  test('a limit that was set for every process', async () => {
    const { limiter } = await open(version);
    expect(await limiter.inspect('lowered', 'ann')).toMatchObject({ limit: 3 });
  });

  test('failed logins', async () => {
    const { limiter, logIn } = await open(version);
    const refusers = await repeat(3, async (n) => {
      const attempts = [
        ['198.51.100.1', ANN],
        ['198.51.100.99', ANN],
        ['192.0.2.1', 'eve@example.com'],
      ];
      const policies = [];
      const listening = limiter.events$.subscribe(({ decision }) => policies.push(decision.policy));
      await logIn(...attempts[n], 'wrong');
      listening.unsubscribe();
      return policies;
    });
    expect(refusers).toEqual([['login', 'login-account'], ['login-account'], ['login-address']]);
  });
});

describe.each(['0.3.0', '0.4.0'])('what %s stored opens:', (version) => {
  test('the IP address from which an account has logged in', async () => {
    const { logIn } = await open(version);
    expect((await logIn('203.0.113.2', ANN, 'right')).status).toBe(429);
    expect((await logIn('203.0.113.1', ANN, 'right')).status).toBe(201);
  });

  test('a restored quota, which takes the settlement of an earlier hit', async () => {
    const { limiter, fixture, left } = await open(version, { keysOf: ({ beforeLoss }) => beforeLoss });
    const reservation = await limiter.reserve('monthly', 'restored', { cost: 0 });
    await load(fixture.keys, fixture.serverMs);
    expect(await left('monthly', 'restored')).toBe(893);
    reservation.settle(20);
    await until(async () => (await left('monthly', 'restored')) === 873);
  });
});

describe.each(['0.4.0'])('what %s stored opens:', (version) => {
  const statusesOf = (get, addresses) =>
    Promise.all(addresses.map(async (address) => (await get('/pages/9', address)).status));

  test('blocks of IP addresses, ranges and users, with and without an end', async () => {
    const { limiter, clock, get } = await open(version);
    const lasting = ['198.18.0.1', '2001:db8:2:1ff::9'];
    const ending = ['198.19.255.1', '2001:db8:3::1'];
    clock.advance(4999);
    expect(await statusesOf(get, [...lasting, ...ending])).toEqual([429, 429, 429, 429]);
    expect(await statusesOf(get, ['198.18.0.2', '198.20.0.0', '2001:db8:3::2'])).toEqual([200, 200, 200]);
    clock.advance(1);
    expect(await statusesOf(get, [...lasting, ...ending])).toEqual([429, 429, 200, 200]);
    expect(await limiter.consume('short', 'mallory')).toMatchObject({ allowed: false, blocked: true });
  });

  test('overrides and limits with a factor, an end or a route', async () => {
    const { clock, left } = await open(version);
    const leftOfEach = () =>
      Promise.all([
        left('short', 'scaled'),
        left('short', 'noted'),
        left('bursty', 'scaled'),
        left('halved', 'ann'),
        left('raised', 'ann'),
        left('watched', '203.0.113.99', { route: 'GET /exports' }),
      ]);
    clock.advance(4999);
    expect(await leftOfEach()).toEqual([25, 30, 60, 25, 80, 6]);
    clock.advance(1);
    expect(await leftOfEach()).toEqual([25, 30, 20, 25, 50, 6]);
  });

  test('every change with its note and end, which state() lists and can undo', async () => {
    const { limiter, fixture } = await open(version);
    const after = (ms) => new Date(fixture.heldMs + ms);
    const of = (policy, id) => ({ policy, subject: limiter.subjectOf(policy, id) });
    const expected = {
      blocks: [
        { ip: '198.18.0.1' },
        { ip: '198.19.0.0/16', expiresAt: after(5000), note: 'Scraper: "ünï" 🕷\n2/3' },
        { ip: '2001:db8:2:100::/56', note: '42 complaints' },
        { ip: '2001:db8:3::1/128', expiresAt: after(5000) },
        { ...of('short', 'mallory'), note: 'Fraud' },
      ],
      overrides: [
        { ...of('short', 'partner'), limit: 500 },
        { ...of('short', 'trial'), limit: 50, expiresAt: after(5000) },
        { ...of('short', 'scaled'), factor: 2.5 },
        { ...of('short', 'noted'), limit: 30, note: 'Für Zoë' },
        { ...of('bursty', 'scaled'), factor: 3, expiresAt: after(5000), note: 'Launch' },
        { ...of('ip', '203.0.113.8'), route: 'GET /reports', limit: 70 },
      ],
      limits: [
        { policy: 'lowered', limit: 3 },
        { policy: 'halved', factor: 0.5, note: 'Slow database' },
        { policy: 'raised', limit: 80, expiresAt: after(5000) },
        { policy: 'watched', route: 'GET /exports', limit: 6 },
      ],
      bans: [
        { ...of('strict', 'banned'), expiresAt: after(600_000) },
        { ...of('blocking', 'ann'), expiresAt: after(300_000) },
      ],
    };
    const state = await limiter.state();
    for (const [name, entries] of Object.entries(expected))
      expect(new Set(state[name])).toEqual(new Set(entries));

    for (const entry of state.blocks) await limiter.unblock(entry);
    for (const entry of state.overrides) await limiter.clearOverride(entry);
    for (const entry of state.limits) await limiter.clearLimit(entry);
    for (const entry of state.bans) await limiter.reset(entry);
    expect(await limiter.state()).toMatchObject({ blocks: [], overrides: [], limits: [], bans: [] });
  });

  test('the index of overrides and bans, among more keys than state() scans', async () => {
    const { limiter } = await open(version);
    await admin.eval("for n = 1, 100000 do redis.call('SET', 'filler:' .. n, '') end", 0);
    const { overrides, bans } = await limiter.state();
    expect([overrides.length, bans.length]).toEqual([6, 2]);
  });

  test('maintenance mode and a dry run, each with its note and end', async () => {
    const { limiter, clock, fixture, get } = await open(version, {
      keysOf: ({ keys, incident }) => ({ ...keys, ...incident }),
    });
    const shared = (ms, note) => ({ everywhere: true, expiresAt: new Date(fixture.heldMs + ms), note });
    expect(await limiter.state()).toMatchObject({
      maintenance: { on: true, retryAfterMs: 90_000, ...shared(5000, 'Migration') },
      enforcement: { mode: 'shadow', ...shared(8000, 'Trying new limits') },
    });
    const statuses = await repeat(3, async (n) => {
      clock.advance([4999, 1, 3000][n]);
      return (await get('/watched', '203.0.113.20')).status;
    });
    expect(statuses).toEqual([503, 200, 429]);
  });

  test('traffic, with labels and by route', async () => {
    const { limiter } = await open(version);
    const { top, histogram } = await limiter.traffic('watched');
    expect(top).toEqual([
      { subject: '203.0.113.20', peak: 4, refused: 2, label: 'Café Zoë' },
      { subject: '203.0.113.22', peak: 2, refused: 0 },
      { subject: '203.0.113.21', peak: 1, refused: 0 },
    ]);
    const used = histogram.filter(({ requests }) => requests > 0);
    expect(used.map(({ from, requests, refused }) => [from, requests, refused])).toEqual([
      [0, 3, 0],
      [0.15, 1, 0],
      [0.25, 1, 0],
      [0.5, 1, 0],
      [0.75, 1, 0],
      [0.95, 2, 2],
    ]);
    expect((await limiter.traffic('watched', { route: 'GET /exports' })).top).toEqual([top[1]]);
  });

  test('a billing period whose end has moved, an anchored quota and a migrated one', async () => {
    const { left } = await open(version);
    const extended = { ...BILLING_PERIOD, end: BILLING_PERIOD.end + lib.days(9) };
    expect([
      await left('billed', 'ann', { period: extended }),
      await left('anchored', 'ann', { anchor: SIGNED_UP }),
      await left('monthly', 'migrated'),
    ]).toEqual([40, 75, 389]);
  });

  test('a threshold that has been announced', async () => {
    const { app, limiter } = await open(version);
    const announced = [];
    limiter.events$.subscribe(
      (event) => event.type === 'threshold-reached' && announced.push(event.threshold),
    );
    await limiter.consume('billed', 'ann', { cost: 25, period: BILLING_PERIOD });
    await until(() => announced.includes(0.8));
    await app.close();
    expect(announced).toEqual([0.8]);
  });

  test("a plan's own window, which reset() finds", async () => {
    const { limiter, left } = await open(version);
    const plan = { limit: 20, windowMs: 3_600_000 };
    expect(limiter.policies().find(({ name }) => name === 'plans').planWindowsMs).toEqual([plan.windowMs]);
    expect(await left('plans', 'ann', plan)).toBe(8);
    await limiter.reset('plans', 'ann');
    expect(await left('plans', 'ann', plan)).toBe(20);
  });

  test("the id of a decorator's budget, after its controller was renamed", async () => {
    const { left } = await open(version, { controllerName: 'Renamed' });
    expect(await left('watched', '203.0.113.22', { route: 'GET /exports' })).toBe(4);
  });

  test('failed authentications on an admin route', async () => {
    const { get } = await open(version);
    expect((await get('/admin', '203.0.113.30')).status).toBe(429);
    expect((await get('/admin', '203.0.113.31')).status).toBe(401);
  });

  test('failed logins to an account with an accent, under either spelling', async () => {
    const { logIn } = await open(version);
    for (const account of ['Zoë@example.com', 'zoe@example.com'])
      expect((await logIn('203.0.113.40', account, 'right')).status).toBe(429);
  });

  test('the marker that spares a startup the scan for old quotas', async () => {
    await redis.client().config('RESETSTAT');
    await open(version);
    expect(await admin.info('commandstats')).not.toContain('cmdstat_scan');
  });
});
