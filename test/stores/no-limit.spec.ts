import { describe, expect, test } from '@jest/globals';
import { memoryStore, redisStore } from 'nestjs-scoped-rate-limit';
import { UNLIMITED } from '../../lib/meters/hit.js';
import { ownRedis } from '../faults/support/cleanup.js';
import { hitsOfEachMeter, openGuarded } from './support.js';

/** Spends 3 units, and leaves the store to be asked for more. */
async function openStore(factory, hit) {
  const opened = await openGuarded(factory);
  await opened.take({ ...hit, cost: 3 });
  return { ...opened, override: (limit) => opened.store.override(hit.budget, hit.subject, { limit }) };
}

const PLACES = {
  'the memory store': (hit) => openStore(memoryStore(), hit),
  Redis: async (hit) => openStore(redisStore((await ownRedis()).url, { timeoutMs: 5000 }), hit),
  async 'the local copy'(hit) {
    const redis = await ownRedis();
    const opened = await openStore(redisStore(redis.url), hit);
    await redis.stop();
    return {
      ...opened,
      override: (limit) => opened.store.local.override(hit.budget, hit.subject, { limit }),
    };
  },
};

describe.each(Object.entries(PLACES))('in %s, the largest limit', (_place, open) => {
  test.each(Object.entries(hitsOfEachMeter(UNLIMITED)))(
    'of %s refuses nothing, counts everything, and gives way to an override',
    async (_name, hit) => {
      const { take, override } = await open(hit);
      expect(await take({ ...hit, cost: 1_000_000 })).toMatchObject({
        verdict: 'admitted',
        remaining: UNLIMITED - 1_000_003,
      });
      await override(10);
      expect(await take(hit)).toMatchObject({ verdict: 'refused', limit: 10 });
    },
  );
});
