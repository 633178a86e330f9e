import { randomUUID } from 'node:crypto';
import { describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import { hours, memoryStore, minutes, redisStore } from 'nestjs-scoped-rate-limit';
import { repeat } from '../support/http.js';
import { useRedis } from '../support/redis.js';
import { startDashboard } from './support/app.js';

const redis = useRedis();

/** `consume` is given each client's plan, so no request has to call this. */
const byPlan = { by: 'token', limit: () => 1 };

describe.each([
  ['the memory store', () => [memoryStore()]],
  [
    'another process on Redis',
    () => Array(2).fill(redisStore(redis.url, { prefix: randomUUID(), timeoutMs: 10_000 })),
  ],
])('a lookup with %s', (_name, stores) => {
  async function start(token) {
    const apps = [];
    for (const store of stores())
      apps.push(await startDashboard({ options: { store, policies: { token } } }));
    const lookUp = async (client) =>
      (await apps.at(-1).command({ action: 'lookUp', client, as: 'id' })).body.budgets[0].standing.value;
    return { limiter: apps[0].limiter, lookUp };
  }

  it('shows what a client has used in the window of any plan, and the exact budget under a fixed override', async () => {
    const { limiter, lookUp } = await start(byPlan);
    const clients = fc.record({
      limit: fc.integer({ min: 1, max: 6 }),
      windowMs: fc.constantFrom(minutes(1), minutes(10), hours(1)),
      override: fc.constantFrom(undefined, undefined, { factor: 2 }, { factor: 0.5 }, { limit: 4 }),
      requests: fc.nat(8),
    });
    for (const [id, client] of fc.sample(clients, { seed: 1, numRuns: 40 }).entries()) {
      const { override, requests, ...plan } = client;
      if (override) await limiter.setOverride('token', id, override);
      const results = await repeat(requests, () => limiter.consume('token', id, plan));
      const used = results.filter(({ allowed }) => allowed).length;
      const expected = override?.limit
        ? { allowed: used < 4, limit: 4, remaining: 4 - used }
        : { dependsOn: 'plan', counts: used > 0 ? [{ used, windowMs: plan.windowMs }] : [] };

      expect([client, await lookUp(`${id}`)]).toMatchObject([client, expected]);
    }
    expect(limiter.policies()[0].planWindowsMs).toEqual([minutes(10), hours(1)]);
  });

  it.each([
    ['a quota', { period: 'month' }],
    ['a concurrency limit', { concurrent: true }],
  ])('shows what a client has used of %s by plan', async (_algorithm, terms) => {
    const { limiter, lookUp } = await start({ ...byPlan, ...terms });
    await repeat(4, () => limiter.reserve('token', 'ann', { limit: 3 }));

    expect(await lookUp('ann')).toEqual({ dependsOn: 'plan', counts: [{ used: 3 }] });
  });

  it.each([
    ['a token bucket by plan', { burst: 3 }, {}, 'plan'],
    ['a burst by plan', { limit: 3, burst: () => 3 }, { burst: 3 }, 'plan'],
    ['a plan that is a token bucket', {}, { burst: 3 }, 'plan'],
    ['a plan that is a token bucket with its own window', {}, { burst: 3, windowMs: hours(1) }, 'plan'],
    ['a ban', { ban: { afterRefusals: 1, forMs: hours(1) } }, {}, 'plan'],
    ['a billing period', { period: { current: () => null } }, { period: null }, 'period'],
    ['an anchor', { limit: 3, period: { every: 'month', anchor: () => null } }, { anchor: null }, 'period'],
    ['a count per route', { per: 'route' }, { route: 'GET /orders' }, 'route'],
  ])('shows no count that it cannot know, under %s', async (_case, policy, terms, dependsOn) => {
    const { limiter, lookUp } = await start({ ...byPlan, ...policy });
    await repeat(4, () => limiter.consume('token', 'ann', { limit: 3, ...terms }));

    expect(await lookUp('ann')).toEqual({ dependsOn });
  });
});
