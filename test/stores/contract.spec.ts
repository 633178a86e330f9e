import { describe, expect, test } from '@jest/globals';
import { memoryStore, redisStore } from 'nestjs-scoped-rate-limit';
import { storeContract } from 'nestjs-scoped-rate-limit/testing';
import { useRedis } from '../support/redis.js';

const redis = useRedis();

describe.each([
  ['the memory store', memoryStore()],
  ['the Redis store', (host) => redisStore(redis.url, { timeoutMs: 5000 })(host)],
])('%s', (_name, factory) => {
  for (const { name, run } of storeContract(factory)) test(name, run);
});

test('the contract fails a store that spends a stage piecemeal', async () => {
  const piecemeal = (host) => {
    const store = memoryStore()(host);
    const take = store.take.bind(store);
    return Object.assign(store, { take: (hits) => hits.flatMap((hit) => take([hit])) });
  };
  const check = storeContract(piecemeal).find(({ name }) => name.includes('stage all or nothing'));
  await expect(check.run()).rejects.toThrow('remaining');
});
