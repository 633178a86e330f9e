import { execFileSync } from 'node:child_process';
import { expect, test } from '@jest/globals';
import { redisStore } from 'nestjs-scoped-rate-limit';
import { useRedis } from '../../support/redis.js';
import { hitOf, openGuarded } from '../support.js';

const redis = useRedis();
const open = () => openGuarded(redisStore(redis.url, { timeoutMs: 5000 }));
const slotOf = (subject) => hitOf(1, { meter: 'concurrency' }, { subject });

/** Asked without a turn of this process's event loop. A value has 9 bytes, and 19 more for each lease. */
const leasesOf = (subject) =>
  (execFileSync('redis-cli', ['-u', redis.url, 'strlen', `rl:1:l:{${subject}}:p`], { encoding: 'utf8' }) -
    9) /
  19;

test('a freed slot leaves for Redis in the same tick, even while a batch is being gathered', async () => {
  const { store, take } = await open();
  const slot = slotOf('a');
  const { receipt } = await take(slot);
  expect(leasesOf('a')).toBe(1);
  const gathered = take(hitOf(10));
  store.refund(slot, receipt);
  expect(leasesOf('a')).toBe(0);
  expect(await gathered).toMatchObject({ remaining: 9 });
});
