import { randomUUID } from 'node:crypto';
import { memoryStore, redisStore } from 'nestjs-scoped-rate-limit';
import { useRedis } from './redis.js';

/** Rows for `describe.each`: a name, and a function that describes an empty store of that kind. */
export function useStores() {
  const redis = useRedis();
  return [
    ['memory', () => memoryStore()],
    // A long deadline, so that a busy machine does not turn a test of counting into one of failover.
    ['Redis', () => redisStore(redis.url, { prefix: randomUUID(), timeoutMs: 5000 })],
  ];
}
