import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { RateLimit } from 'nestjs-scoped-rate-limit';
import { startApp } from '../support/app.js';
import { controllerOf, ipLimit } from '../support/controllers.js';
import { repeat, statuses } from '../support/http.js';
import { useStores } from '../support/stores.js';

const stores = useStores();

/** Each way in which a route gets a budget that inherits the block: the policy's limit and the route's decorators. */
const HEIRS = {
  'a decorator': (terms) => [100, [RateLimit({ ip: terms })]],
  'a plan': (terms) => [() => terms, []],
  "a decorator's plan": (terms) => [100, [RateLimit({ ip: { limit: () => terms } })]],
  'a token bucket': (terms) => [100, [RateLimit({ ip: { ...terms, burst: 2 * terms.limit } })]],
  'a token bucket with a computed limit': ({ limit, windowMs }) => [
    100,
    [RateLimit({ ip: { limit: () => limit, windowMs, burst: 2 * limit } })],
  ],
};

const SCENARIOS = fc.sample(
  fc.record({
    policyWindowMs: fc.constantFrom(1000, 10_000, 60_000),
    blockInWindows: fc.constantFrom(0.5, 1, 1, 3),
    windowInWindows: fc.constantFrom(1.5, 2, 10, 60),
    limit: fc.integer({ min: 1, max: 4 }),
    // After a refusal, the client waits as it was told, or for the policy's block, or not at all.
    waits: fc.array(fc.constantFrom('told', 'block', 'block', 'none'), { minLength: 30, maxLength: 30 }),
  }),
  { seed: 32, numRuns: 4 },
);

describe.each(stores)('with the %s store', (_name, store) => {
  async function start(limit, policy, decorators) {
    const controllers = [controllerOf({ 'GET /a': decorators })];
    const api = await startApp({ controllers, options: { ...ipLimit(limit, policy), store: store() } });
    api.testing.advance(0);
    return api;
  }

  test.each(Object.keys(HEIRS))('a block that %s inherits never admits more than its limit', async (heir) => {
    for (const { policyWindowMs, blockInWindows, windowInWindows, limit, waits } of SCENARIOS) {
      const [blockMs, windowMs] = [blockInWindows * policyWindowMs, windowInWindows * policyWindowMs];
      const [policyLimit, decorators] = HEIRS[heir]({ limit, windowMs });
      const { get, testing } = await start(policyLimit, { windowMs: policyWindowMs, blockMs }, decorators);
      const admittedAtMs = [];
      let nowMs = 0;
      let hasWaitedAsTold = false;
      for (const wait of waits) {
        const { status, headers } = await get('/a');
        if (hasWaitedAsTold) expect(status).toBe(200);
        if (status === 200) admittedAtMs.push(nowMs);
        hasWaitedAsTold = status === 429 && wait === 'told';
        const waitMs =
          status === 200 ? 0 : { told: 1000 * headers['retry-after'], block: blockMs, none: 0 }[wait];
        nowMs += waitMs;
        testing.advance(waitMs);
      }

      expect(admittedAtMs.length).toBeGreaterThan(limit);
      for (const [first, fromMs] of admittedAtMs.entries()) {
        for (const [others, toMs] of admittedAtMs.slice(first).entries()) {
          const windows = (toMs - fromMs) / windowMs;
          const most = limit * (heir.includes('bucket') ? 2 + windows : 1 + Math.floor(windows));
          expect(others + 1).toBeLessThanOrEqual(most + 1e-9);
        }
      }
    }
  });

  test.each([
    ['a longer window', 60_000, { windowMs: 3_600_000 }, '3600'],
    ['a longer window, under a still longer block', 7_200_000, { windowMs: 3_600_000 }, '7200'],
    ["the policy's window", 5000, {}, '5'],
    ['a shorter window', 5000, { windowMs: 10_000 }, '5'],
    ['a block of its own', 60_000, { windowMs: 3_600_000, blockMs: 2000 }, '2'],
    ['a token bucket that refills within the block', 600_000, { burst: 1 }, '600'],
  ])(
    'a route with %s, under a blockMs of %i, tells the client its wait',
    async (_name, blockMs, own, wait) => {
      const { get, testing } = await start(10, { blockMs }, [RateLimit({ ip: { limit: 1, ...own } })]);
      const [, refused] = await repeat(2, () => get('/a'));
      expect(refused.headers['retry-after']).toBe(wait);
      testing.advance(1000 * wait - 1);
      expect(await statuses(1, () => get('/a'))).toEqual([429]);
      testing.advance(1);
      expect(await statuses(2, () => get('/a'))).toEqual([200, 429]);
    },
  );
});
