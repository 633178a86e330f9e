// state() beside a million counters.
import assert from 'node:assert/strict';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { hours, RateLimiter, RateLimitModule, redisStore } from 'nestjs-scoped-rate-limit';
import { fixed, median, table } from '../support/figures.js';
import { startCluster, startRedis } from '../support/processes.js';
import { addressOf, drive } from '../support/subjects.js';
import { blockRanges, RANGE_COUNT } from './blocks.js';

const ROUNDS = Number(process.env.ROUNDS ?? 3);
const COUNTERS = Number(process.env.COUNTERS ?? 1_000_000);
/** Of overrides, and of bans. */
const ENTRIES = 1000;

const SERVERS = { Redis: () => startRedis(), Cluster: () => startCluster(3) };
const policies = {
  ip: { by: 'ip', limit: 1, windowMs: hours(1), ban: { afterRefusals: 1, forMs: hours(1) } },
};

async function startApp(url) {
  class App {}
  const store = redisStore(url, { timeoutMs: 5000 });
  Module({ imports: [RateLimitModule.forRoot({ policies, store, onStoreFailure: 'reject' })] })(App);
  const app = await NestFactory.createApplicationContext(App, { logger: false });
  return { app, limiter: app.get(RateLimiter) };
}

async function fill(limiter) {
  await drive(COUNTERS, 256, (n) => limiter.consume('ip', addressOf(n)));
  await drive(ENTRIES, 64, async (n) => {
    await limiter.consume('ip', addressOf(n));
    await limiter.setOverride('ip', addressOf(ENTRIES + n), { limit: 1000 });
  });
  await blockRanges(limiter);
}

/** Times one call, with the longest command that Redis ran for it. */
async function timeState(limiter, admins) {
  for (const admin of admins) await admin.slowlog('RESET');
  const startedAt = performance.now();
  const { overrides, bans, blocks } = await limiter.state();
  const ms = performance.now() - startedAt;
  assert.deepEqual([overrides.length, bans.length, blocks.length], [ENTRIES, ENTRIES, RANGE_COUNT]);
  const commands = (await Promise.all(admins.map((admin) => admin.slowlog('GET', -1)))).flat();
  return { ms, longestMs: Math.max(...commands.map(([, , micros]) => micros / 1000)) };
}

export async function state() {
  const rows = [];
  for (const [name, start] of Object.entries(SERVERS)) {
    const server = await start();
    const admins = (server.nodes ?? [server]).map(({ admin }) => admin);
    const api = await startApp(server.url);
    await fill(api.limiter);
    for (const admin of admins)
      await admin.config('SET', 'slowlog-log-slower-than', 50, 'slowlog-max-len', 100_000);

    const [first, later] = [[], []];
    const { app, limiter } = await startApp(server.url);
    for (let round = 0; round < ROUNDS; round++) {
      // Without the index, state() has to scan the keys. Only one node has these keys.
      const index = ['status', 'overrides', 'bans'].map((part) => `rl:1:i:{-}:@${part}`);
      await Promise.any(admins.map((admin) => admin.del(index)));
      first.push(await timeState(limiter, admins));
      later.push(await timeState(limiter, admins));
    }
    rows.push({
      '`state()`, ms': name,
      'First call': fixed(median(first.map(({ ms }) => ms))),
      'Later calls': fixed(median(later.map(({ ms }) => ms))),
      'Longest command': fixed(Math.max(...[...first, ...later].map(({ longestMs }) => longestMs)), 1),
    });
    await Promise.all([app.close(), api.app.close()]);
    await server.stop();
  }
  return { text: table(rows) };
}
