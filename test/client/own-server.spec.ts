import { afterEach, describe, expect, it } from '@jest/globals';
import { All, Controller, Get } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import fc from 'fast-check';
import {
  ietfContract,
  laravelContract,
  RateLimitCost,
  RateLimiter,
  RateLimitModule,
  scopedContract,
} from 'nestjs-scoped-rate-limit';
import { parseRefusal } from '../../lib/client/index.js';
import { rejection, runJob, statusOf } from './support/calls.js';
import { delay, LATENCY_MS, seeded, timed, timedClient, useMovedClock } from './support/clock.js';
import { listen } from './support/servers.js';

const MINUTE_MS = 60_000;
const ROUND_TRIP_MS = 2 * LATENCY_MS;
const AUTH = { headers: { authorization: 'Bearer t' } };

@Controller()
class Api {
  @Get('costly')
  @RateLimitCost(5)
  costly() {}
  @All('auth/login')
  login() {}
  @All('auth/signup')
  signup() {}
  @All('v1/:name')
  any() {}
}

const apps = [];
afterEach(() => Promise.all(apps.splice(0).map((app) => app.close())));

async function start(contract, policies) {
  const credential = (request) => request.headers.authorization;
  const imports = [RateLimitModule.forRoot({ contract: contract(), policies, credential })];
  const module = await Test.createTestingModule({ imports, controllers: [Api] }).compile();
  const app = await module.createNestApplication({ logger: false }).init();
  apps.push(app);
  return { url: await listen(app.getHttpAdapter().getInstance()), limiter: app.get(RateLimiter) };
}

/** Runs a job, 50 calls at a time, and checks that every call got through. */
async function job(client, calls, urlOf) {
  let statuses;
  const elapsedMs = await timed(async () => {
    statuses = await runJob(calls, 50, (index) => statusOf(client(urlOf(index), AUTH)));
  });
  expect(statuses).toEqual(Array(calls).fill(200));
  return { elapsedMs, refusedShare: client.refused().length / client.sent.length };
}

const draft11 = () => ietfContract({ draft: 11 });
const draft12 = () => ietfContract({ draft: 12 });

useMovedClock();

describe.each([
  ['scoped', scopedContract, 1.3],
  ['Laravel', laravelContract, 1.3],
  ['IETF draft 11', draft11, 1.1],
  ['IETF draft 12', draft12, 1.1],
])('against the %s contract', (_, contract, slack) => {
  const both = (ip, token) => ({ ip: { by: 'ip', limit: ip }, token: { by: 'token', limit: token } });

  it('a cost that can never fit gets one attempt, and holds back no small call', async () => {
    const { url } = await start(contract, { ip: { by: 'ip', limit: () => 4 } });
    const client = timedClient();
    const elapsedMs = await timed(() =>
      runJob(2, 1, (at) => statusOf(client(url + ['/costly', '/v1/orders'][at]))),
    );
    expect([client.sent.map(({ status }) => status), elapsedMs]).toEqual([[429, 200], 2 * ROUND_TRIP_MS]);
  });

  it.each([
    ['one route', both(60, 60), () => 'orders'],
    ['routes that share a budget', both(60, 60), (index) => ['orders', 'users', 'files'][index % 3]],
    ['a new path for every call', both(60, 60), (index) => `u${index}`],
    ["a token's limit below the address's", both(600, 60), () => 'orders'],
    [
      "two routes and a token's limit below the address's",
      both(600, 60),
      (index) => ['orders', 'users'][index % 2],
    ],
  ])('finishes five windows of calls in time, with under 2%% refused: %s', async (_, policies, nameOf) => {
    const { url } = await start(contract, policies);
    const { elapsedMs, refusedShare } = await job(
      timedClient(),
      300,
      (index) => `${url}/v1/${nameOf(index)}`,
    );
    expect(refusedShare).toBeLessThan(0.02);
    expect(elapsedMs).toBeLessThanOrEqual(slack * 5 * MINUTE_MS);
  });

  it('keeps to those bounds whatever the limit, the window and the latency', async () => {
    const setups = fc.record({
      limit: fc.integer({ min: 40, max: 70 }),
      windowMs: fc.integer({ min: 2, max: 60 }).map((seconds) => seconds * 1000),
      seed: fc.integer({ min: 1, max: 1e6 }),
    });
    const property = fc.asyncProperty(setups, async ({ limit, windowMs, seed }) => {
      const { url } = await start(contract, { ip: { by: 'ip', limit, windowMs } });
      const random = seeded(seed);
      const client = timedClient({}, () => 1 + Math.floor(random() * 40));
      const { elapsedMs, refusedShare } = await job(client, 5 * limit, () => `${url}/v1/orders`);
      expect(refusedShare).toBeLessThan(0.02);
      expect(elapsedMs).toBeLessThanOrEqual(slack * 5 * windowMs);
    });
    await fc.assert(property, { seed: 5, numRuns: 3, endOnFailure: true });
  }, 60_000);

  it('does not slow light use', async () => {
    const { url } = await start(contract, both(120, 120));
    const client = timedClient();
    expect(await timed(() => runJob(50, 1, () => client(`${url}/v1/orders`, AUTH)))).toBe(50 * ROUND_TRIP_MS);
  });

  it('spreads a long job evenly', async () => {
    const { url } = await start(contract, both(60, 60));
    const client = timedClient();
    await job(client, 240, () => `${url}/v1/orders`);
    const late = client.sent.slice(-90).map(({ at }) => at);
    expect(Math.min(...late.slice(1).map((at, index) => at - late[index]))).toBeGreaterThan(500);
  });

  it('lets a spent login limit slow no other route, not even one with an equal limit', async () => {
    const only = (route) => ({ by: 'ip', limit: 10, routes: { include: [route] } });
    const { url } = await start(contract, {
      ip: { by: 'ip', limit: 120, routes: { exclude: ['/auth/*'] } },
      login: only('/auth/login'),
      signup: only('/auth/signup'),
    });
    const client = timedClient();
    const logins = runJob(15, 15, () => statusOf(client(`${url}/auth/login`)));
    await delay(45_000);

    expect(await timed(() => runJob(30, 1, () => client(`${url}/v1/orders`)))).toBe(30 * ROUND_TRIP_MS);
    expect(await timed(() => runJob(4, 1, () => client(`${url}/auth/signup`)))).toBe(4 * ROUND_TRIP_MS);
    expect(await logins).toEqual(Array(15).fill(200));
  });

  it('allows for what another program has spent', async () => {
    const { url, limiter } = await start(contract, both(60, 60));
    await limiter.consume('ip', '127.0.0.1', { cost: 55 });
    await delay(20_000);
    const { refusedShare } = await job(timedClient(), 120, () => `${url}/v1/orders`);
    expect(refusedShare).toBeLessThan(0.02);
  });

  it('speeds up when its limit is raised', async () => {
    const { url, limiter } = await start(contract, both(6000, 30));
    const client = timedClient();
    await job(client, 45, () => `${url}/v1/orders`);
    await limiter.setOverride('token', 'Bearer t', { limit: 6000, expiresInMs: 60 * MINUTE_MS });
    await delay(11 * MINUTE_MS);
    expect((await job(client, 100, () => `${url}/v1/orders`)).elapsedMs).toBeLessThan(5000);
  });

  it('parses the refusal of a spent quota', async () => {
    const { url } = await start(contract, both(50, 5));
    await runJob(5, 1, () => statusOf(fetch(`${url}/v1/orders`, AUTH)));
    const response = await fetch(`${url}/v1/orders`, AUTH);
    expect(await parseRefusal(response)).toMatchObject({
      kind: 'quota',
      policies: contract === laravelContract ? [] : ['token'],
      limit: 5,
      retryAfterMs: response.headers.get('retry-after') * 1000,
    });
  });

  it('reports maintenance as an outage, and gets through after it', async () => {
    const { url, limiter } = await start(contract, both(60, 60));
    await limiter.setMaintenance(true);
    const events = [];
    const onRetry = (event) => (events.push(event), limiter.setMaintenance(false));
    expect(await statusOf(timedClient({ onRetry })(`${url}/v1/orders`, AUTH))).toBe(200);
    expect(events).toMatchObject([
      { kind: 'outage', status: 503, refusal: { policies: [], limit: undefined } },
    ]);
  });
});

describe.each([
  ['draft 11', draft11],
  ['draft 12', draft12],
])('with the fields of %s', (_, contract) => {
  it('stops unsent at a daily quota, and says how long it lasts', async () => {
    const { url } = await start(contract, {
      burst: { by: 'ip', limit: 10, windowMs: 1000 },
      daily: { by: 'ip', limit: 30, windowMs: 86_400_000 },
    });
    const client = timedClient();
    expect((await job(client, 30, () => `${url}/v1/orders`)).refusedShare).toBe(0);

    const error = await rejection(client(`${url}/v1/orders`, AUTH));
    expect(error).toMatchObject({ reason: 'max-wait', kind: 'quota', attempts: 0 });
    expect(error.retryAfterMs).toBeGreaterThan(86_000_000);
  });

  it('tells a ban from a spent quota', async () => {
    const { url } = await start(contract, {
      ip: { by: 'ip', limit: 5, ban: { afterRefusals: 2, forMs: 3_600_000 } },
    });
    await runJob(8, 1, () => statusOf(fetch(`${url}/v1/orders`)));
    const error = await rejection(timedClient()(`${url}/v1/orders`));
    expect(error).toMatchObject({ reason: 'max-wait', kind: 'ban', refusal: { policies: ['ip'] } });
  });
});

it('keeps its pace each time that it tries a hidden limit again', async () => {
  const policy = (by, limit) => ({ by, limit, windowMs: 3000 });
  const { url } = await start(scopedContract, { ip: policy('ip', 600), token: policy('token', 15) });
  const { elapsedMs, refusedShare } = await job(timedClient(), 25 * 15, () => `${url}/v1/orders`);
  expect(refusedShare).toBeLessThan(0.02);
  expect(elapsedMs).toBeLessThanOrEqual(1.3 * 25 * 3000);
});

it('remembers a window that it has inferred from one job to the next', async () => {
  const { url } = await start(scopedContract, { ip: { by: 'ip', limit: 20 } });
  const client = timedClient();
  for (let round = 0; round < 2; round += 1) {
    await job(client, 30, () => `${url}/v1/orders`);
    await delay(30 * MINUTE_MS);
  }
  expect(client.refused()).toHaveLength(1);
});

it('paces by the cost that draft 12 announces', async () => {
  const { url } = await start(draft12, { ip: { by: 'ip', limit: 200 } });
  const { elapsedMs, refusedShare } = await job(timedClient(), 120, () => `${url}/costly`);
  expect(refusedShare).toBe(0);
  expect(elapsedMs).toBeLessThanOrEqual(1.1 * 3 * MINUTE_MS);
});
