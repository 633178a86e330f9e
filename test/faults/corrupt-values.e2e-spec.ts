import { beforeEach, describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { redisStore } from 'nestjs-scoped-rate-limit';
import { repeat } from '../support/http.js';
import { useRedis } from '../support/redis.js';
import { logs } from './support/logs.js';
import { forAll, HOUR, LIMIT, passing, PATIENT, serve } from './support/service.js';

const KINDS = { counter: 'c', override: 'o', ban: 'b' };
const VICTIM = '127.0.0.1';
const keyOf = (kind, subject = VICTIM) => `rl:1:${KINDS[kind]}:{${subject}}:ip`;

const redis = useRedis();
let admin, app;
beforeEach(async () => {
  await (admin = redis.client()).flushall();
  const ip = { by: 'ip', limit: LIMIT, windowMs: HOUR, ban: { afterRefusals: 4, forMs: HOUR } };
  app = await serve(redisStore(redis.url, PATIENT), { policies: { ip }, onStoreFailure: 'reject' });
});

/** One value of each layout, as the script wrote it, with the kind of key that it belongs under. */
async function validValues() {
  const { limiter, testing } = app;
  const spend = (subject, count) =>
    repeat(count, () => limiter.consume('ip', subject).then(() => testing.advance(60_000)));
  await spend('10.0.0.1', 1);
  await spend('10.0.0.2', LIMIT + 3);
  await spend('10.0.0.3', LIMIT + 4);
  await limiter.setOverride('ip', '10.0.0.4', { limit: 7, expiresInMs: HOUR });
  const places = {
    single: ['counter', '10.0.0.1'],
    log: ['counter', '10.0.0.2'],
    strikes: ['ban', '10.0.0.2'],
    ban: ['ban', '10.0.0.3'],
    override: ['override', '10.0.0.4'],
  };
  return Object.fromEntries(
    await forAll(Object.entries(places), async ([name, place]) => [
      name,
      await admin.getBuffer(keyOf(...place)),
    ]),
  );
}

async function expectVictimLimitedAfresh() {
  const neighbour = app.burst(LIMIT + 1, '/tight', { from: '127.0.0.9' });
  expect(await app.burst(LIMIT + 1, '/tight')).toEqual(passing(LIMIT, 1));
  expect([await neighbour, logs]).toEqual([passing(LIMIT, 1), []]);
  expect(await admin.pttl(keyOf('counter'))).toBeGreaterThan(0);
}

describe.each(Object.keys(KINDS))('under the key of a %s', (kind) => {
  test.each([
    ['a list', 'RPUSH', 'a'],
    ['a hash', 'HSET', 'a', 'b'],
    ['a sorted set', 'ZADD', 1, 'a'],
    ['a stream', 'XADD', '*', 'a', 'b'],
    ['a number', 'SET', 99],
    ['an empty string', 'SET', ''],
    ['a long text', 'SET', 'x'.repeat(100_001)],
  ])('%s counts as absent', async (_name, command, ...args) => {
    await admin.call(command, keyOf(kind), ...args);
    await expectVictimLimitedAfresh();
  });
});

test.each([
  ['ban', 'counter'],
  ['override', 'counter'],
  ['ban', 'override'],
  ['log', 'override'],
  ['override', 'ban'],
])('our own %s value under the key of a %s counts as absent', async (layout, kind) => {
  await admin.set(keyOf(kind), (await validValues())[layout]);
  await expectVictimLimitedAfresh();
});

test('a mutated value spoils no other decision of its batch, and causes no wait beyond the window', async () => {
  const values = Object.values(await validValues());
  const byte = fc.oneof(fc.constantFrom(0, 1, 7, 255), fc.nat(255));
  const edit = fc.record({ at: fc.nat(40), bytes: fc.nat(7), byte });
  const mutant = fc
    .tuple(fc.constantFrom(...values), fc.array(edit, { minLength: 1, maxLength: 3 }), fc.nat(9))
    .map(([value, edits, resize]) => {
      const copy = Buffer.from(value);
      for (const { at, bytes, byte } of edits) {
        const start = at % copy.length;
        copy.fill(byte, start, Math.min(copy.length, start + bytes + 1));
      }
      return [copy.subarray(0, -2), Buffer.concat([copy, copy.subarray(-2)])][resize] ?? copy;
    });

  let run = 0;
  const property = fc.asyncProperty(fc.constantFrom(...Object.keys(KINDS)), mutant, async (kind, value) => {
    const [victim, neighbour] = [1, 2].map((net) => `10.${net}.${run >> 8}.${run & 255}`);
    run++;
    await admin.set(keyOf(kind, victim), value);
    // Calls of one turn share a script call. The cost that never fits makes the script count a refusal.
    const results = await Promise.all([
      app.limiter.consume('ip', neighbour),
      app.limiter.consume('ip', victim),
      app.limiter.consume('ip', victim, { cost: LIMIT - 1 }),
      app.limiter.consume('ip', victim, { cost: 99 }),
      app.limiter.consume('ip', neighbour),
    ]);
    expect([results[0].remaining, results[4].remaining]).toEqual([LIMIT - 1, LIMIT - 2]);
    for (const { allowed, limit, remaining, retryAfterMs } of results) {
      expect([limit, remaining].every((count) => Number.isSafeInteger(count) && count >= 0)).toBe(true);
      expect(retryAfterMs > 0).toBe(!allowed);
      expect(retryAfterMs).toBeLessThanOrEqual(HOUR + HOUR / 1000);
    }
  });
  await fc.assert(property, { seed: 20_261, numRuns: 3000 });
  expect(logs).toEqual([]);
});
