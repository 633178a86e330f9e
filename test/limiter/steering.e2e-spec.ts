import { randomUUID } from 'node:crypto';
import { inspect } from 'node:util';
import { describe, expect, test } from '@jest/globals';
import { RateLimit, redisStore } from 'nestjs-scoped-rate-limit';
import { startApp } from '../support/app.js';
import { authenticated, budgetOf, controllerOf } from '../support/controllers.js';
import { repeat, until } from '../support/http.js';
import { useRedis } from '../support/redis.js';

const redis = useRedis();
const controllers = [controllerOf({ 'GET /a': [authenticated()], 'GET /own': [RateLimit(9)] })];
const ann = { token: 'ok-ann' };
const policies = { ip: { by: 'ip', limit: 10_000 }, token: { by: 'token', limit: () => 5000 } };

describe('on one Redis', () => {
  /** Two apps, and a way to start another. */
  async function startPair() {
    const store = redisStore(redis.url, { prefix: randomUUID(), timeoutMs: 5000 });
    const start = () => startApp({ controllers, options: { store, policies } });
    return [await start(), await start(), start];
  }
  const statusOf = async (app) => (await app.get('/a', ann)).status;
  const limitOf = async ({ limiter }, ...args) => (await limiter.inspect(...args)).limit;

  test('maintenance everywhere reaches the others and one that starts later, and the plain switch does not', async () => {
    const [first, second, start] = await startPair();
    await first.limiter.setMaintenance(true, { everywhere: true, retryAfterMs: 100_000 });
    const later = await start();
    expect([await statusOf(first), await statusOf(later)]).toEqual([503, 503]);
    await until(async () => (await statusOf(second)) === 503);
    expect(Number((await second.get('/a')).headers['retry-after'])).toBeGreaterThanOrEqual(100);

    second.limiter.setMaintenance(false);
    // Once this has come round, the second has read the switches again.
    await first.limiter.setLimit('ip', 9999);
    await until(async () => (await limitOf(second, 'ip', '::1')) === 9999);
    expect([await statusOf(first), await statusOf(second)]).toEqual([503, 200]);

    await later.limiter.setMaintenance(false, { everywhere: true });
    await until(async () => (await statusOf(first)) === 200);
  });

  test('so does enforcement', async () => {
    const [first, second] = await startPair();
    await first.limiter.setEnforcement('off', { everywhere: true });
    await until(async () => budgetOf(await second.get('/a', ann)) === undefined);
  });

  test('setLimit replaces a fixed, a computed or an own limit until it expires or is cleared, under any override', async () => {
    const [first, second] = await startPair();
    await first.limiter.setOverride('token', 'bob', { limit: 77 });
    await first.limiter.setLimit('token', 0, { expiresInMs: 600_000 });
    await first.limiter.setLimit('ip', '3', { route: 'GET /own' });
    await until(async () => (await limitOf(second, 'ip', '::1', { route: 'GET /own' })) === 3);
    expect([await statusOf(second), await limitOf(second, 'token', 'bob')]).toEqual([429, 77]);
    expect(second.limiter.routeTable()).toContain('token: 0 per 60 s (by setLimit)');

    second.testing.advance(601_000);
    expect(await statusOf(second)).toBe(200);
    await first.limiter.clearLimit('ip', { route: 'GET /own' });
    await until(async () => (await limitOf(second, 'ip', '::1', { route: 'GET /own' })) === 9);
  });
});

test('in memory, the switches for everywhere act on the one process', async () => {
  const { get, limiter } = await startApp({ controllers, options: { policies } });
  await limiter.setLimit('ip', 3);
  expect(budgetOf(await get('/a', ann))).toBe('2/3');
  await limiter.setMaintenance(true, { everywhere: true });
  expect((await get('/a', ann)).status).toBe(503);
});

test('inspect needs no limit for a subject that has an override', async () => {
  const { limiter } = await startApp({ controllers, options: { policies } });
  await limiter.setOverride('token', 'ann', { limit: 7 });
  expect(await limiter.inspect('token', 'ann')).toMatchObject({ limit: 7, remaining: 7 });
  await expect(limiter.inspect('token', 'bob')).rejects.toThrow('as { limit }');
});

test('an event says who was refused, and logging it shows no secret', async () => {
  const own = {
    ip: { by: 'ip', limit: 9 },
    api: { by: 'bearer', limit: 1, shadow: true },
    token: { by: 'token', limit: 1 },
    team: { by: { stage: 'after-auth', key: ({ user }) => `team of ${user.sub}` }, limit: 1 },
  };
  const { get, limiter } = await startApp({ controllers, options: { policies: own } });
  const events = [];
  limiter.events$.subscribe((event) => events.push(event));
  await repeat(2, () => get('/a', { token: 'ok-hunter2' }));
  await limiter.consume('token', 'hunter2');
  expect(events.map(({ id, request }) => [id, request?.user.sub])).toEqual([
    [undefined, 'hunter2'],
    ['hunter2', 'hunter2'],
    ['team of hunter2', 'hunter2'],
    ['hunter2', undefined],
  ]);
  expect(JSON.stringify(events) + inspect(events, { depth: 9 })).not.toContain('hunter2');
});
