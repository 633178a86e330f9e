import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { redisStore } from 'nestjs-scoped-rate-limit';
import { memoryStore } from '../../lib/stores/memory/memory-store.js';
import { useRedis } from '../support/redis.js';
import { useStores } from '../support/stores.js';
import { withStore } from './with-store.js';
import { hitOf, hitsOfEachMeter } from './support.js';

const step = fc.record({
  gapMs: fc.nat(2500),
  limit: fc.constantFrom(4, 6, 1, 20, 0),
  cost: fc.constantFrom(1, 1, 2, 3, 50),
  /** Another policy of the stage refuses the request. */
  isHeldBack: fc.constantFrom(false, false, false, true),
  refunds: fc.constantFrom(false, false, false, true),
});

describe.each(useStores())('the %s store', (_name, describeStore) => {
  test.each(Object.entries(hitsOfEachMeter(4)))(
    'answers a client under %s as if its refused requests had never been sent, whatever their limits',
    async (_algorithm, hit) => {
      const closed = hitOf(0, { id: 'closed' });
      const property = fc.asyncProperty(fc.array(step, { minLength: 20, maxLength: 40 }), (steps) =>
        withStore(describeStore(), async (store, clock) => {
          for (const { gapMs, limit, cost, isHeldBack, refunds } of steps) {
            clock.advance(gapMs);
            // Subject `b` sends only the requests of `a` that are admitted.
            const [sent, twin] = ['a', 'b'].map((subject) => ({ ...hit, subject, limit, cost }));
            const [ofSent, ofTwin] = await store.peek([sent, twin]);
            expect(ofSent).toEqual(ofTwin);
            const [{ receipt }] = await store.take(isHeldBack ? [sent, closed] : [sent]);
            if (receipt === undefined) continue;
            const [twinOutcome] = await store.take([twin]);
            if (refunds)
              await Promise.all([store.refund(sent, receipt), store.refund(twin, twinOutcome.receipt)]);
          }
        }),
      );
      await fc.assert(property, { seed: 1, numRuns: Number(process.env.PROPERTY_RUNS ?? 15) });
    },
    120_000,
  );
});

describe('a token bucket that refuses under a lower limit is kept until that limit has refilled it', () => {
  const redis = useRedis();
  const emptying = hitOf(100, { meter: 'bucket' }, { burst: 100, cost: 100 });
  const slower = { ...emptying, limit: 1 };
  const REFILL_MS = 1_000_000;

  test('in memory', () =>
    withStore(memoryStore(), (store, clock) => {
      for (const hit of [emptying, slower, emptying]) store.take([hit]);
      clock.advance(REFILL_MS - 1);
      store.sweep(100);
      expect(store.peek([slower])).toMatchObject([{ remaining: 99, retryAfterMs: 1 }]);
      clock.advance(1);
      store.sweep(100);
      expect(store.size).toBe(0);
    }));

  test('in Redis', () =>
    withStore(redisStore(redis.url, { timeoutMs: 5000 }), async (store, clock) => {
      // Under a held clock, keys get an extra hour.
      clock.heldMs = undefined;
      for (const hit of [emptying, slower, emptying]) await store.take([hit]);
      const client = redis.client();
      const [key] = await client.keys('*:t:*');
      expect(await client.pttl(key)).toBeGreaterThan(REFILL_MS - 60_000);
      expect(await client.pttl(key)).toBeLessThanOrEqual(REFILL_MS);
    }));
});
