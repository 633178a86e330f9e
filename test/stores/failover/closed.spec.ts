import { createHook } from 'node:async_hooks';
import { expect, test } from '@jest/globals';
import { redisStore } from 'nestjs-scoped-rate-limit';
import { useRedis } from '../../support/redis.js';
import { hitsOfEachMeter, openGuarded } from '../support.js';

const redis = useRedis();

async function timersMadeBy(act) {
  let count = 0;
  const hook = createHook({ init: (_id, type) => void (count += Number(type === 'Timeout')) }).enable();
  try {
    await act();
    await new Promise(setImmediate);
  } finally {
    hook.disable();
  }
  return count;
}

test.each(Object.entries(hitsOfEachMeter(5)))(
  'a closed store decides and settles %s locally, starts no timer, and warns once of what is lost',
  async (_name, hit) => {
    const { store, take, logs } = await openGuarded(redisStore(redis.url, { timeoutMs: 5000 }));
    const before = await take(hit);
    await store.close();
    const timers = await timersMadeBy(async () => {
      store.correct(hit, before.receipt, 3);
      const after = await take(hit);
      expect(after).toMatchObject({ verdict: 'admitted', remaining: 4 });
      store.refund(hit, after.receipt);
      await expect(store.reset(hit)).rejects.toThrow('closed');
    });
    expect(timers).toBe(0);
    const isLost = hit.budget.meter !== 'concurrency';
    expect(logs).toEqual(isLost ? [expect.stringContaining('after the rate-limit store had closed')] : []);
  },
);
