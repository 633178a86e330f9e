// A limiter with one policy, whose traffic comes from `consume`.
import 'reflect-metadata';
import assert from 'node:assert/strict';
import { NestFactory } from '@nestjs/core';
import {
  hours,
  memoryStore,
  minutes,
  RateLimiter,
  RateLimitModule,
  redisStore,
} from 'nestjs-scoped-rate-limit';
import { rateLimitTesting } from 'nestjs-scoped-rate-limit/testing';
import { serveCalls } from '../support/processes.js';
import { drive, tokenOf } from '../support/subjects.js';

/** The five-minute steps that `traffic()` covers. */
const STEPS = 13;

let limiter;
let testing;
let isRecording;
let refusedEvery;

function heapBytes() {
  for (let collection = 0; collection < 3; collection++) globalThis.gc();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
}

/** Each client sends one request, and one in `refusedEvery` asks for more than the limit. */
const arrive = (first, count) =>
  drive(count, 256, (n) =>
    limiter.consume('api', tokenOf(first + n), { cost: (first + n) % refusedEvery === 1 ? 1001 : 1 }),
  );

serveCalls({
  async start({ redisUrl, traffic = true, ...settings }) {
    ({ refusedEvery } = settings);
    const store = redisUrl ? redisStore(redisUrl, { timeoutMs: 20_000 }) : memoryStore({ maxKeys: 1000 });
    const policies = { api: { by: 'token', limit: 1000, windowMs: hours(2) } };
    const module = RateLimitModule.forRoot({ policies, store, traffic });
    const app = await NestFactory.createApplicationContext(module, { logger: ['error'] });
    [limiter, testing, isRecording] = [app.get(RateLimiter), rateLimitTesting(app), traffic];
  },

  /** Spreads the clients over an hour. Returns the growth of the heap, with the last of them still to be published. */
  async fill(clients) {
    const perStep = Math.ceil(clients / STEPS);
    const before = heapBytes();
    let bytes;
    for (let step = 0; step < STEPS; step++) {
      testing.advance(minutes(5));
      await arrive(step * perStep, perStep);
      if (step === STEPS - 1) bytes = heapBytes() - before;
      if (isRecording) await limiter.traffic('api');
    }
    if (isRecording) {
      const { histogram } = await limiter.traffic('api');
      assert.equal(histogram[0].requests, STEPS * perStep);
    }
    return bytes;
  },

  /** Times `traffic()` when it first has to publish a full tally, as the timer does every 10 s. */
  async read() {
    await arrive(0, 1000);
    const startedAt = performance.now();
    await limiter.traffic('api');
    return performance.now() - startedAt;
  },

  arrive: () => arrive(0, 1000),
});
