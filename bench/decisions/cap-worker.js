// A process whose memory store is full.
import 'reflect-metadata';
import assert from 'node:assert/strict';
import { NestFactory } from '@nestjs/core';
import { RateLimiter, RateLimitModule } from 'nestjs-scoped-rate-limit';
import { rateLimitTesting } from 'nestjs-scoped-rate-limit/testing';
import { ourOptions } from '../support/limiters.js';
import { serveCalls } from '../support/processes.js';
import { addressOf } from '../support/subjects.js';

const WINDOW_MS = 3_600_000;

function afterCollection() {
  globalThis.gc();
  globalThis.gc();
  const { heapUsed, arrayBuffers, rss } = process.memoryUsage();
  return { kept: heapUsed + arrayBuffers, rss };
}

serveCalls({
  /** Gives each of `count` addresses `hits` hits within one window, which must be more than the store can keep. */
  async overfill({ count, hits }) {
    const root = RateLimitModule.forRoot(ourOptions({ limit: 120, windowMs: WINDOW_MS }));
    const app = await NestFactory.createApplicationContext(root, { logger: false });
    const limiter = app.get(RateLimiter);
    let hasEvicted = false;
    limiter.events$.subscribe(({ type }) => (hasEvicted ||= type === 'evicted'));

    const before = afterCollection();
    for (let hit = 0; hit < hits; hit++) {
      rateLimitTesting(app).advance(Math.floor(WINDOW_MS / (hits + 1)));
      for (let n = 0; n < count; n++) await limiter.consume('ip', addressOf(n));
    }
    assert.ok(hasEvicted, 'The store never reached a cap.');
    const residentBytes = process.resourceUsage().maxRSS * 1024 - before.rss;
    return { keptBytes: afterCollection().kept - before.kept, residentBytes };
  },
});
