import 'reflect-metadata';
import { NestFactory } from '@nestjs/core';
import { MemoryStore } from 'express-rate-limit';
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { Redis } from 'ioredis';
import * as ours from 'nestjs-scoped-rate-limit';
import { rateLimitTesting } from 'nestjs-scoped-rate-limit/testing';
import { RateLimiterMemory, RateLimiterRedis } from 'rate-limiter-flexible';
import { ThrottlerStorageRedisService, ThrottlerStorageService } from './throttler.js';

export const OURS = 'nestjs-scoped-rate-limit';
export const THROTTLER = '@nestjs/throttler';
export const FLEXIBLE = 'rate-limiter-flexible';
export const EXPRESS = 'express-rate-limit';

/** A contender's name at the head of a column. */
export const headingOf = (contender) => (contender === OURS ? 'This package' : contender);

/** The default options but for the limit and the window. */
export const ourOptions = ({ redisUrl, limit, windowMs, maxKeys }) => ({
  policies: { ip: { by: 'ip', limit, windowMs }, token: { by: 'token', limit, windowMs } },
  store: redisUrl ? ours.redisStore(redisUrl) : ours.memoryStore({ maxKeys }),
});

/** A run in which the store failed would measure the local copy, so it ends the benchmark. */
export async function forbidFailover(limiter) {
  assert.deepEqual(await limiter.checkStore(), { status: 'up' });
  limiter.events$.subscribe(({ type, cause }) => {
    if (type !== 'store-failed' && type !== 'evicted') return;
    console.error(`The limiter reported ${type}: ${cause}`);
    process.exit(1);
  });
}

export async function flexibleLimiters({ redisUrl, limit, windowMs }) {
  const storeClient = redisUrl && new Redis(redisUrl, { enableOfflineQueue: false });
  if (storeClient) await once(storeClient, 'ready');
  const options = (keyPrefix) => ({ keyPrefix, points: limit, duration: windowMs / 1000 });
  const create = (name) =>
    storeClient
      ? // Its docs advise this against floods: a subject that is over its limit is refused in memory.
        new RateLimiterRedis({ ...options(name), storeClient, inMemoryBlockOnConsumed: limit + 1 })
      : new RateLimiterMemory(options(name));
  return { ip: create('ip'), token: create('token'), close: () => storeClient?.disconnect() };
}

/**
 * Each library's counting without HTTP. `consume(policy, subject)` returns the library's own promise, and
 * `passed` reads its result; rate-limiter-flexible rejects to refuse.
 */
export const LIMITERS = {
  async [OURS](settings) {
    const root = ours.RateLimitModule.forRoot(ourOptions(settings));
    const app = await NestFactory.createApplicationContext(root, { logger: false });
    const limiter = app.get(ours.RateLimiter);
    await forbidFailover(limiter);
    return {
      consume: (policy, subject) => limiter.consume(policy, subject),
      passed: (result) => result.allowed,
      advance: rateLimitTesting(app).advance,
      close: () => app.close(),
    };
  },
  async [FLEXIBLE](settings) {
    const limiters = await flexibleLimiters(settings);
    return {
      consume: (policy, subject) => limiters[policy].consume(subject),
      passed: () => true,
      close: limiters.close,
    };
  },
  async [THROTTLER]({ redisUrl, limit, windowMs }) {
    const storage = redisUrl ? new ThrottlerStorageRedisService(redisUrl) : new ThrottlerStorageService();
    return {
      consume: (policy, subject) => storage.increment(subject, windowMs, limit, windowMs, policy),
      passed: (result) => !result.isBlocked,
      close: () => (redisUrl ? storage.onModuleDestroy() : storage.onApplicationShutdown()),
    };
  },
  async [EXPRESS]({ limit, windowMs }) {
    const store = new MemoryStore();
    store.init({ windowMs });
    return {
      consume: (_policy, subject) => store.increment(subject),
      passed: (result) => result.totalHits <= limit,
      close: () => store.shutdown(),
    };
  },
};
