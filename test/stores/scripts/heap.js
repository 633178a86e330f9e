// Measures the memory that one-hit subjects take in the memory store, and what is left once they are idle.
import 'reflect-metadata';
import { setTimeout } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import { memoryStore, RateLimiter, RateLimitModule } from 'nestjs-scoped-rate-limit';
import { rateLimitTesting } from 'nestjs-scoped-rate-limit/testing';

const { count, maxKeys, headerBytes = 0, version = 4, idLength } = JSON.parse(process.argv[2]);
const options = { store: memoryStore({ maxKeys }) };
const app = await NestFactory.createApplicationContext(RateLimitModule.forRoot(options), { logger: false });
const limiter = app.get(RateLimiter);

function heap() {
  globalThis.gc();
  globalThis.gc();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
}

function address(n) {
  if (version === 6) return `2001:db8:${(0x1000 + (n >> 8)).toString(16)}:${(n & 255).toString(16)}00::1`;
  return `${100 + Math.floor(n / 1e6)}.${100 + (Math.floor(n / 1e4) % 100)}.${100 + (Math.floor(n / 100) % 100)}.${100 + (n % 100)}`;
}

const before = heap();
for (let n = 0; n < count; n++) {
  // Cut from a longer text, as a forwarded address is from its header.
  const subject = idLength ? `${n}`.padEnd(idLength, 'k') : address(n);
  await limiter.consume(
    idLength ? 'token' : 'ip',
    `${'x'.repeat(headerBytes)},${subject}`.slice(headerBytes + 1),
  );
}
const fullBytes = heap() - before;

rateLimitTesting(app).advance(60_000);
let idleBytes = fullBytes;
for (let tries = 0; tries < 80 && idleBytes > fullBytes / 10; tries++) {
  await setTimeout(250);
  idleBytes = heap() - before;
}
console.log(JSON.stringify({ fullBytes, idleBytes }));
await app.close();
