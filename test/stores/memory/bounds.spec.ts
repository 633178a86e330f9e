import { afterEach, describe, expect, jest, test } from '@jest/globals';
import { memoryStore } from 'nestjs-scoped-rate-limit';
import { Clock } from '../../../lib/core/clock.js';
import { runScript } from '../../support/child.js';

const ip = { id: 'ip', name: 'ip', windowMs: 60_000, stage: 'before-auth' };
const token = { id: 'token', name: 'token', windowMs: 60_000, stage: 'after-auth' };

const opened = [];

function open(maxKeys, maxBytes) {
  const clock = new Clock();
  clock.advance(0);
  const evicted = [];
  const store = memoryStore({ maxKeys, maxBytes })({ clock, evicted: ({ name }) => evicted.push(name) });
  opened.push(store);
  const take = (budget, subject, limit = 5) =>
    store.take([{ budget, subject, partition: '', limit, cost: 1, shadow: false }])[0];
  const flood = (budget, count, limit) => {
    for (let n = 0; n < count; n++) take(budget, `flood${n}`, limit);
  };
  return { store, clock, evicted, take, flood };
}

afterEach(() => {
  opened.splice(0).forEach((store) => store.close());
  jest.useRealTimers();
});

describe('at its cap', () => {
  test('the store keeps no more, reports what it drops, and still limits a newcomer', () => {
    const { store, take, flood, evicted } = open(100);
    flood(ip, 5000, 1);
    expect(store.size).toBe(100);
    expect(evicted).toHaveLength(4900);
    expect([take(ip, 'new', 1).verdict, take(ip, 'new', 1).verdict]).toEqual(['admitted', 'refused']);
  });

  test('a flood of addresses evicts no token, and leaves room for new ones', () => {
    const { take, flood } = open(100);
    const tokens = Array.from({ length: 80 }, (_, n) => `t${n}`);
    tokens.slice(0, 60).forEach((subject) => take(token, subject));
    flood(ip, 5000);
    tokens.slice(60).forEach((subject) => take(token, subject));
    flood(ip, 5000);
    expect(tokens.map((subject) => take(token, subject).remaining)).toEqual(Array(80).fill(3));
  });

  test('a flood frees no subject that is refused, banned or close to its limit', () => {
    const { take, flood } = open(100);
    const banning = { ...ip, id: 'banning', ban: { afterRefusals: 1, forMs: 3_600_000 } };
    [1, 2].forEach(() => take(ip, 'refused', 1));
    [1, 2, 3, 4].forEach(() => take(ip, 'close'));
    take(banning, 'banned', 0);
    flood(ip, 5000);
    flood(banning, 5000);
    expect(take(ip, 'refused', 1).verdict).toBe('refused');
    expect(take(banning, 'banned').verdict).toBe('banned');
    expect(take(ip, 'close').remaining).toBe(0);
  });

  describe.each([
    ['before the others', 0],
    ['amid the others', 1000],
  ])('busy callers that came together, %s,', (_when, earlier) => {
    test.each([
      [300, 1],
      [1500, 1],
      [300, 2],
    ])('outlast a flood: %i of them, beside addresses with %i hits each', (count, hits) => {
      const { take } = open(2500);
      const busy = Array.from({ length: count }, (_, n) => `busy${n}`);
      for (let n = 0; n < earlier; n++) take(ip, `early${n}`);
      for (const subject of busy) [1, 2, 3].forEach(() => take(ip, subject));
      for (let n = 0; n < 10_000 * hits; n++) take(ip, `flood${Math.floor(n / hits)}`);
      expect(busy.filter((subject) => take(ip, subject).remaining !== 1)).toEqual([]);
    });
  });

  test('a newcomer is still counted during a flood, in a store full of busy callers', () => {
    const { take } = open(2500);
    for (let n = 0; n < 7500; n++) take(ip, `busy${Math.floor(n / 3)}`);
    const verdicts = Array.from({ length: 20 }, (_, n) => (take(ip, `flood${n}`), take(ip, 'new').verdict));
    expect(verdicts.at(-1)).toBe('refused');
  });

  test('a quota outlasts busier buckets and the sweeper until its period ends, and a slot until it is freed', () => {
    const { store, clock, take } = open(100);
    const period = { startMs: clock.heldMs, endMs: clock.heldMs + 86_400_000 };
    const hitOf = (meter, more) => ({
      budget: { ...token, id: meter, meter },
      subject: 'a',
      partition: '',
      limit: 5,
      cost: 1,
      ...more,
    });
    const hits = [hitOf('quota', { period }), hitOf('concurrency')];
    const [, slot] = store.take(hits);
    for (let n = 0; n < 3000; n++) take(token, `busy${Math.floor(n / 3)}`);
    clock.advance(86_399_999);
    store.sweep(1000);
    expect([store.size, ...store.peek(hits).map(({ remaining }) => remaining)]).toEqual([2, 4, 4]);
    clock.advance(1);
    store.refund(hits[1], slot.receipt);
    store.sweep(1000);
    expect(store.size).toBe(0);
  });

  test('quotas of made-up subjects do not switch off the limit on addresses', () => {
    const { store, clock, take } = open(100);
    const period = { startMs: clock.heldMs, endMs: clock.heldMs + 86_400_000 };
    const budget = { ...ip, id: 'daily', meter: 'quota' };
    for (let n = 0; n < 1000; n++)
      store.take([{ budget, subject: `${n >> 1}`, partition: '', limit: 1, cost: 1, period }]);
    clock.advance(60_000);
    expect([take(ip, 'new', 1).verdict, take(ip, 'new', 1).verdict]).toEqual(['admitted', 'refused']);
  });

  test('many tokens do not switch off the limit on addresses', () => {
    const { take, flood } = open(100);
    flood(ip, 100);
    flood(token, 5000);
    expect([take(ip, 'new', 1).verdict, take(ip, 'new', 1).verdict]).toEqual(['admitted', 'refused']);
  });

  test('with every bucket held by a refusal, a newcomer passes and the cap holds', () => {
    const { store, take, flood } = open(10);
    for (let n = 0; n < 20; n++) take(ip, `held${n >> 1}`, 1);
    flood(ip, 50, 1);
    expect(take(ip, 'new', 1).verdict).toBe('admitted');
    expect(take(ip, 'held0', 1).verdict).toBe('refused');
    expect(store.size).toBe(10);
  });

  test('idle buckets make room without being reported', () => {
    const { clock, take, flood, evicted } = open(100);
    flood(ip, 100);
    clock.advance(60_000);
    for (let n = 0; n < 10; n++) take(ip, `new${n}`);
    expect(evicted).toEqual([]);
  });
});

describe('at its cap in bytes', () => {
  test('a log that has no room to grow still admits no more than its limit', () => {
    const { clock, take, evicted } = open(undefined, 100_000);
    take(ip, 'busy', 100);
    for (let n = 0; n < 2000; n++) take(ip, `held${n >> 1}`, 1);
    const before = evicted.length;
    const { length } = Array.from({ length: 150 }, () => (clock.advance(10), take(ip, 'held0', 100))).filter(
      (it) => it.receipt,
    );
    expect([length, evicted.length > before]).toEqual([99, true]);
  });

  test('overrides are never evicted, leave room for buckets, and one too many is refused', () => {
    const { store, clock, take, flood } = open(undefined, 100_000);
    const fill = (name, expiresInMs) => {
      for (let n = 0; n < 500; n++) store.override(token, `${name}${n}`, { limit: 9, expiresInMs });
    };
    fill('brief', 1000);
    clock.advance(1000);
    fill('plan');
    expect(() => fill('more')).toThrow(/no room for another override.*maxBytes/);
    flood(token, 5000);
    expect([take(token, 'plan0').limit, take(token, 'plan0').remaining]).toEqual([9, 7]);
  });
});

test('a cap that is raised takes the default of the other with it', () => {
  const [byKeys, byBytes] = [open(600_000), open(undefined, 140_000_000)];
  byKeys.flood(ip, 600_000);
  byBytes.flood(ip, 270_000);
  expect([byKeys.evicted, byBytes.evicted]).toEqual([[], []]);
});

test('a cap in bytes that was meant as megabytes is refused', () => {
  expect(() => memoryStore({ maxBytes: 128 })).toThrow('maxBytes must be a whole number, 100000 or more');
});

test('idle buckets are freed in small steps on one timer, which then stops', () => {
  jest.useFakeTimers();
  const { store, clock, take, flood } = open(50_000);
  flood(ip, 20_000);
  clock.advance(30_000);
  take(ip, 'recent');
  clock.advance(30_000);
  expect(jest.getTimerCount()).toBe(1);

  while (store.size > 1) {
    const before = store.size;
    jest.advanceTimersToNextTimer();
    expect(before - store.size).toBeLessThanOrEqual(500);
  }
  expect(take(ip, 'recent').remaining).toBe(3);
  clock.advance(60_000);
  jest.advanceTimersByTime(1000);
  expect([store.size, jest.getTimerCount()]).toEqual([0, 0]);
});

// A helper thread of V8's may hold a page of the heap, all of which then counts as used.
const MEASURING = ['--expose-gc', '--single-threaded'];

describe('on the heap', () => {
  const measure = (input) => runScript(new URL('../scripts/heap.js', import.meta.url), input, MEASURING);

  test.each([
    ['an IPv4 address cut from a long header', { headerBytes: 2000 }],
    ['an IPv6 address', { version: 6 }],
    ['a credential cut from a long header', { idLength: 24, headerBytes: 2000 }],
    ['a credential of 1,000 characters', { idLength: 1000 }],
  ])(
    '%s with one hit takes at most 200 bytes, and gives them back when idle',
    async (_name, input) => {
      const { fullBytes, idleBytes } = await measure({ count: 140_000, ...input });
      expect(fullBytes / 140_000).toBeLessThanOrEqual(200);
      expect(idleBytes).toBeLessThanOrEqual(fullBytes / 10);
    },
    60_000,
  );
});

describe('on the heap and off it', () => {
  const measure = (input) => runScript(new URL('../scripts/bytes.js', import.meta.url), input, MEASURING);
  const MB = 1_000_000;
  const MONTH_MS = 30 * 86_400_000;

  test('30,000 tokens with 500 hits each fit, at no more than 6 bytes a hit', async () => {
    const { fullBytes, evicted } = await measure({ subjects: 30_000, hits: 500 });
    expect(evicted).toBe(0);
    expect(fullBytes / 30_000 / 500).toBeLessThanOrEqual(6);
  }, 70_000);

  test.each([
    ['long logs', { subjects: 4000, hits: 400, windowMs: MONTH_MS }],
    ['short logs', { subjects: 30_000, hits: 3, windowMs: MONTH_MS }],
    ...['quota', 'bucket'].map((meter) => [
      `the algorithm '${meter}'`,
      { subjects: 60_000, hits: 2, windowMs: MONTH_MS, meter },
    ]),
    ['bans', { subjects: 60_000, hits: 1, limit: 0, ban: { afterRefusals: 1, forMs: MONTH_MS } }],
    ['overrides and buckets', { overrides: 20_000, subjects: 60_000, hits: 1, windowMs: 1000 }],
  ])('%s stay within maxBytes', async (_name, input) => {
    const { fullBytes, evicted } = await measure({ options: { maxBytes: 6 * MB }, ...input });
    expect(evicted).toBeGreaterThan(0);
    expect(fullBytes).toBeGreaterThan(3 * MB);
    expect(fullBytes).toBeLessThanOrEqual(6 * MB);
  });

  test.each([
    // Shorter logs would meet the cap on keys first.
    ['the memory store', 128, { subjects: 245_000, hits: 32, windowMs: 1e13 }],
    ['the local copy', 64, { asLocalCopy: true }],
    ['a local copy with maxLocalBytes', 8, { asLocalCopy: true, options: { maxLocalBytes: 8 * MB } }],
  ])(
    '%s stays within %i MB',
    async (_name, megabytes, input) => {
      const { fullBytes } = await measure({ subjects: 3500 * megabytes, hits: 3, ...input });
      expect(fullBytes).toBeGreaterThan((megabytes / 2) * MB);
      expect(fullBytes).toBeLessThanOrEqual(megabytes * MB);
    },
    70_000,
  );

  test('600,000 overrides of one second are freed without another call', async () => {
    const { fullBytes, laterBytes } = await measure({ overrides: 600_000 });
    expect(laterBytes).toBeLessThan(fullBytes / 50);
  }, 70_000);
});
