import { randomUUID } from 'node:crypto';
import { afterEach, expect, jest, test } from '@jest/globals';
import { redisStore, SkipRateLimit } from 'nestjs-scoped-rate-limit';
import { SharedSwitches } from '../../lib/limiter/shared-switches.js';
import { startApp } from '../support/app.js';
import { budgetOf, controllerOf } from '../support/controllers.js';
import { repeat, until } from '../support/http.js';
import { useRedis } from '../support/redis.js';

const redis = useRedis();

test('a reading of the switches that has crossed a write does not undo it', async () => {
  const delayed = [];
  let delays = false;
  const store = (host) => {
    const inner = redisStore(redis.url, { timeoutMs: 20_000 })(host);
    const read = inner.readSwitches.bind(inner);
    inner.readSwitches = async () => {
      const values = await read();
      if (delays) await new Promise((resolve) => delayed.push(resolve));
      return values;
    };
    return inner;
  };
  const { get, limiter } = await startApp({
    controllers: [controllerOf({ 'GET /a': [] })],
    options: { store },
  });
  delays = true;
  await until(async () => (await get('/a'), delayed.length === 1));
  await limiter.setMaintenance(true, { everywhere: true });
  delayed.pop()();
  expect((await get('/a')).status).toBe(503);
  delays = false;
  delayed.pop()?.();
});

afterEach(() => jest.restoreAllMocks());

/** Two apps on one Redis. `pass` moves the time, and `reads` counts the second app's readings of the switches. */
async function startPair() {
  const [wallMs, prefix] = [Date.now, randomUUID()];
  const pair = { reads: 0, hold: undefined };
  let passedMs = 0;
  jest.spyOn(Date, 'now').mockImplementation(() => wallMs() + passedMs);
  const shared = redisStore(redis.url, { prefix, timeoutMs: 20_000 });
  const counted = (host) => {
    const inner = shared(host);
    const read = inner.readSwitches.bind(inner);
    inner.readSwitches = async () => {
      pair.reads++;
      await pair.hold?.();
      return read();
    };
    return inner;
  };
  const controllers = [controllerOf({ 'GET /a': [], 'GET /health': [SkipRateLimit()] })];
  const start = (store) => startApp({ controllers, options: { store } });
  return Object.assign(pair, {
    first: await start(shared),
    second: await start(counted),
    pass: (ms) => (passedMs += ms),
  });
}

test("a switch holds for an idle process's very next request, two seconds after it was set", async () => {
  const { first, second, pass } = await startPair();
  await first.limiter.setMaintenance(true, { everywhere: true });
  pass(2000);
  expect((await second.get('/a')).status).toBe(503);
  await first.limiter.setEnforcement('off', { everywhere: true });
  pass(2000);
  const response = await second.get('/a');
  expect([response.status, budgetOf(response)]).toEqual([200, undefined]);
  await first.limiter.setEnforcement('on', { everywhere: true });
  pass(2000);
  expect((await second.get('/a')).status).toBe(503);
});

test('requests share one reading, and an exempt route causes none', async () => {
  const pair = await startPair();
  const before = pair.reads;
  pair.pass(60_000);
  await pair.second.get('/health');
  expect(pair.reads).toBe(before);
  const startedAt = performance.now();
  await Promise.all(Array.from({ length: 10 }, () => repeat(3, () => pair.second.get('/a'))));
  expect(pair.reads - before).toBeLessThanOrEqual(1 + (performance.now() - startedAt) / 1000);
});

test('a reading that fails leaves the switches as they were, and fails no request', async () => {
  const pair = await startPair();
  await pair.first.limiter.setMaintenance(true, { everywhere: true });
  pair.hold = () => Promise.reject(new Error('away'));
  pair.pass(2000);
  expect([(await pair.second.get('/a')).status, pair.second.logs]).toEqual([200, []]);
  pair.hold = undefined;
  pair.pass(2000);
  expect((await pair.second.get('/a')).status).toBe(503);
});

test('switches that are getting old are read in the background, and only those that are too old are waited for', async () => {
  let [nowMs, reads] = [0, 0];
  const store = { readSwitches: async () => (reads++, {}) };
  const shared = new SharedSwitches({}, store, { runningMs: () => nowMs }, console);
  await shared.whenCurrent();
  const askAt = (ms) => ((nowMs = ms), [shared.whenCurrent() instanceof Promise, reads]);
  expect([999, 1000, 1700, 1900].map(askAt)).toEqual([
    [false, 1],
    [false, 2],
    [false, 2],
    [true, 2],
  ]);
  nowMs = 60_000;
  await shared.whenCurrent();
  expect(reads).toBe(3);
});
