import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import { redisStore } from 'nestjs-scoped-rate-limit';
import { repeat, until } from '../support/http.js';
import { ownRedis } from './support/cleanup.js';
import { admittedOf, startFleet } from './support/fleet.js';
import { logs } from './support/logs.js';
import { observerOf, settled } from './support/outage.js';
import { startProxy } from './support/proxy.js';
import { HOUR, LIMIT, passing, serve } from './support/service.js';
import { startTraffic } from './support/traffic.js';

describe('on default settings, no request is admitted over the limit and nothing is reported', () => {
  test('when four processes meet one stall of 150 ms', async () => {
    const redis = await ownRedis();
    const [service] = await startFleet(4, { source: redis.url, policy: { limit: 5, windowMs: 900_000 } });
    const admin = redis.client();
    await admin.client('PAUSE', 150);
    expect((await admittedOf(service, 40)) + (await admittedOf(service, 40))).toBe(5);
    expect(service.events).toEqual([]);
  });

  const spikes = [120, 0, 300, 0, 0, 200, 0];
  test.each([
    ['spikes of 120 to 300 ms', (turn) => spikes[turn % spikes.length]],
    ['a steady round trip of 120 ms', () => 120],
    ['a steady round trip of 250 ms', () => 250],
  ])('when three processes meet %s, from their start', async (_name, delayOf) => {
    const proxy = await startProxy(await ownRedis());
    let turn = 0;
    proxy.delayMs = () => delayOf(turn++);
    const [service] = await startFleet(3, { source: proxy.url, policy: { limit: 20, windowMs: HOUR } });
    const admitted = await repeat(8, () => admittedOf(service, 9));
    expect([admitted.reduce((sum, count) => sum + count), service.events]).toEqual([20, []]);
  });
});

test.each([
  ['the default deadline', {}],
  ['a deadline of 100 ms', { timeoutMs: 100 }],
])('with %s, one late reply decides only its own request, and is no outage', async (_name, options) => {
  const proxy = await startProxy(await ownRedis());
  const app = await serve(redisStore(proxy.url, options));
  await (await observerOf({ store: redisStore(proxy.url) })).burst(LIMIT, '/tight');
  proxy.mode = 'hold-reply';
  expect((await app.get('/tight')).status).toBe(200);
  proxy.release();
  expect(await app.burst(3, '/tight')).toEqual(passing(0, 3));

  await settled(app);
  const cause = `no answer within ${options.timeoutMs ?? 500} ms`;
  expect([app.events, app.notices]).toEqual([[], [{ type: 'fallback', cause }]]);
  expect(logs).toEqual([expect.stringMatching(/^warn: RL_STORE_INTERMITTENT: .* 1 of its calls/)]);
});

test('a server that fails again and again is one or two outages, not one for each time', async () => {
  const redis = await ownRedis();
  const admin = redis.client();
  const app = await serve(redisStore(redis.url));
  startTraffic(app);
  await repeat(6, async () => {
    await admin.config('SET', 'maxmemory', 1);
    await sleep(300);
    await admin.config('SET', 'maxmemory', 0);
    await sleep(450);
  });
  await until(() => app.events.at(-1)?.type === 'store-recovered');
  expect([2, 4]).toContain(app.events.length);
});
