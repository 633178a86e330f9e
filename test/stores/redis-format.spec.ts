import { afterAll, beforeAll, beforeEach, expect, test } from '@jest/globals';
import { days, minutes, redisStore } from 'nestjs-scoped-rate-limit';
import { Clock } from '../../lib/core/clock.js';
import { useRedis } from '../support/redis.js';

const redis = useRedis();
const START_MS = 1_800_000_000_000;
const clock = new Clock();
let store;
let admin;

beforeAll(async () => {
  admin = redis.client();
  store = redisStore(redis.url, { timeoutMs: 5000 })({ clock, evicted: () => {} });
  await store.open();
});
afterAll(() => store.close());
beforeEach(async () => {
  clock.heldMs = START_MS;
  await admin.flushall();
});

function hitOf({
  limit = 120,
  windowMs = minutes(1),
  cost = 1,
  subject = 'x'.repeat(22),
  ban,
  partition = '',
} = {}) {
  const budget = { id: 'token', name: 'token', windowMs, ban, stage: 'after-auth' };
  return { budget, subject, partition, limit, cost, shadow: false };
}

async function bytesAfter(count, options) {
  const hit = hitOf(options);
  for (let n = 0; n < count; n++) {
    expect((await store.take([hit]))[0].verdict).toBe('admitted');
    clock.advance(Math.floor(hit.budget.windowMs / count));
  }
  const keys = await admin.keys('*');
  // A test's clock leaves emptied keys standing.
  const isKept = await Promise.all(keys.map((key) => admin.strlen(key)));
  const sizes = await Promise.all(
    keys.filter((_, at) => isKept[at]).map((key) => admin.memory('USAGE', key)),
  );
  return sizes.reduce((sum, size) => sum + size);
}

test.each([
  [128, 1, {}],
  [128, 1, { cost: 70_000, limit: 1e6, windowMs: days(30), partition: 'y'.repeat(11) }],
  [768, 120, {}],
  [768, 120, { limit: 1000, windowMs: days(1) }],
  [768, 120, { windowMs: days(30) }],
  [10_000, 1000, { limit: 1000, windowMs: days(30) }],
  [10_000, 3000, { limit: 1e6 }],
  [14_000, 1500, { limit: 1e12, cost: 1e8, windowMs: days(30) }],
])('a bucket takes at most %i bytes with %i hits of %j', async (most, count, options) => {
  expect(await bytesAfter(count, options)).toBeLessThanOrEqual(most);
});

test('by the real clock, every counter and ban expires with its window or its term', async () => {
  clock.heldMs = undefined;
  const hit = hitOf({ limit: 1, subject: 'a', ban: { afterRefusals: 2, forMs: days(1) } });
  const ttls = async () => [await admin.pttl('rl:1:c:{a}:token'), await admin.pttl('rl:1:b:{a}:token')];
  await store.take([hit]);
  await store.take([hit]);
  for (const ttl of await ttls()) expect(Math.ceil(ttl / 30_000)).toBe(2);
  await store.take([hit]);
  expect(Math.ceil((await ttls())[1] / 3_600_000)).toBe(24);
});

test('the decisions of one turn of the event loop share one script call', async () => {
  await admin.config('RESETSTAT');
  await Promise.all(Array.from({ length: 30 }, (_, n) => store.take([hitOf({ subject: `s${n}` })])));
  expect(await admin.info('commandstats')).toMatch(/cmdstat_evalsha:calls=1,/);
});

test('a call that starts with plain hits goes on from them to its other operations', async () => {
  const hit = hitOf({ limit: 3 });
  const [[first], [second], , [third], [fourth], [fifth]] = await Promise.all([
    store.take([hit]),
    store.take([hit]),
    store.override(hit.budget, hit.subject, { limit: 4 }),
    store.take([hit]),
    store.take([hit]),
    store.take([hit]),
  ]);
  expect([first, second, third, fourth].map(({ remaining }) => remaining)).toEqual([2, 1, 1, 0]);
  expect(fifth).toMatchObject({ verdict: 'refused', limit: 4 });
});

// What a release has stored must open in every later one. These bytes never change; a new format adds its own.
const VERSION_1 = {
  'rl:1:c:{one}:token': Buffer.from('18000000000001').toString('hex'),
  'rl:1:c:{log}:token': 'f10201a3185c5bb80000000bb8000000000000060000000000000301020103e80207d0',
  'rl:1:b:{ban}:token': 'f10301a31893477f',
  'rl:1:o:{plan}:token': 'f104000000000001f4000000000000',
};

test('writes format 1', async () => {
  await store.take([hitOf({ subject: 'one' })]);
  await store.override(hitOf().budget, 'plan', { limit: 500 });
  await store.take([hitOf({ subject: 'ban', limit: 0, ban: { afterRefusals: 1, forMs: 3_602_303 } })]);
  for (const cost of [1, 2, 3]) {
    await store.take([hitOf({ subject: 'log', cost })]);
    clock.advance(cost * 1000);
  }
  const keys = await admin.keys('*');
  const values = await Promise.all(
    keys.map(async (key) => [key, (await admin.getBuffer(key)).toString('hex')]),
  );
  expect(Object.fromEntries(values)).toEqual(VERSION_1);
});

test('reads format 1', async () => {
  for (const [key, hex] of Object.entries(VERSION_1)) await admin.set(key, Buffer.from(hex, 'hex'));
  clock.advance(10_000);
  const peek = async (options) => (await store.peek([hitOf(options)]))[0];
  expect(await peek({ subject: 'one' })).toMatchObject({ remaining: 119, resetMs: 50_000 });
  expect(await peek({ subject: 'log', limit: 6, cost: 3 })).toMatchObject({
    remaining: 0,
    retryAfterMs: 51_000,
  });
  expect(await peek({ subject: 'plan' })).toMatchObject({ limit: 500 });
  const ban = { afterRefusals: 1, forMs: days(1) };
  expect(await peek({ subject: 'ban', ban })).toMatchObject({ verdict: 'banned', retryAfterMs: 3_592_303 });
});

const meterHitOf = (meter, more) => {
  const hit = hitOf({ subject: 'a', limit: 10, cost: 3 });
  return { ...hit, budget: { ...hit.budget, meter }, ...more };
};
const METER_HITS = [
  meterHitOf('quota', { period: { startMs: START_MS, endMs: START_MS + days(1) } }),
  meterHitOf('bucket', { burst: 20 }),
  meterHitOf('concurrency'),
];
const METER_KEYS = ['rl:1:q:{a}:token:1800000000000-1800086400000', 'rl:1:t:{a}:token', 'rl:1:l:{a}:token'];

test("reads the meters' values and the switches in format 1", async () => {
  const leaseEnd = (Number((await admin.time())[0]) * 1000 + 20_000).toString(16).padStart(12, '0');
  const values = [
    'f106 00000000000004 06651728988000',
    'f107 06651728988000 01a3185c5000 00000000000009 000000007530 0000000000000a 00000000000000 00000000000000',
    `f108 00000000000001 0000000000aa 00000000000002 ${leaseEnd} 0000000000bb 00000000000005 000000000001`,
  ];
  for (const [at, hex] of values.entries())
    await admin.set(METER_KEYS[at], Buffer.from(hex.replaceAll(' ', ''), 'hex'));
  await admin.set('rl:1:s:{-}:@switches', '{"maintenance":"on"}');
  clock.advance(4000);
  expect(await store.peek(METER_HITS)).toMatchObject([
    { remaining: 6 },
    { remaining: 12, resetMs: 5000 },
    { remaining: 8 },
  ]);
  expect(await store.readSwitches()).toEqual({ maintenance: 'on' });
});

test.each([
  ['a text', (key) => admin.set(key, 'x'.repeat(key.includes(':q:') ? 16 : key.includes(':t:') ? 49 : 28))],
  ['a list', (key) => admin.rpush(key, 'x')],
])('%s under the key of a meter or of the switches counts as absent', async (_name, write) => {
  for (const key of [...METER_KEYS, 'rl:1:s:{-}:@switches']) await write(key);
  expect(await store.readSwitches()).toEqual({});
  await store.writeSwitch('a', 'on');
  await store.take(METER_HITS);
  expect((await store.peek(METER_HITS)).map(({ remaining }) => remaining)).toEqual([7, 17, 7]);
  expect(await store.readSwitches()).toEqual({ a: 'on' });
});

test('by the real clock, a quota expires a minute after its period, and a bucket once it could have filled', async () => {
  clock.heldMs = undefined;
  const period = { startMs: Date.now(), endMs: Date.now() + minutes(60) };
  await store.take([{ ...METER_HITS[0], period }, METER_HITS[1]]);
  const minutesOf = async (kind) =>
    Math.round((await admin.pttl((await admin.keys(`rl:1:${kind}:*`))[0])) / 60_000);
  expect([await minutesOf('q'), await minutesOf('t'), await minutesOf('n')]).toEqual([61, 2, 15]);
});
