import assert from 'node:assert/strict';
import type { Ban, Hit, Meter } from '../meters/hit.js';
import { shows, timeline, times, type Behaviours, type StoreBench } from './store-behaviours.js';

const HOUR_MS = 3_600_000;

/** A quota has the check's first hour, and a bucket holds its limit and refills it in that time. */
function hitOf(
  { hit, startMs }: StoreBench,
  meter: Meter,
  limit: number,
  windowMs = HOUR_MS,
  ban?: Ban,
): Hit {
  const plain = hit(limit, windowMs, ban);
  return {
    ...plain,
    budget: { ...plain.budget, meter },
    burst: meter === 'bucket' ? limit : undefined,
    period: meter === 'quota' ? { startMs, endMs: startMs + windowMs } : undefined,
  };
}

/** What applies to every algorithm. */
const common = (meter: Meter): Behaviours => ({
  async 'is taken all or nothing with a sliding log, also of another subject'(bench) {
    const { store, hit, peek } = bench;
    for (const subject of ['203.0.113.7', 'tenant']) {
      for (const [ownLimit, logLimit] of [
        [3, 9],
        [9, 3],
      ] as const) {
        const hits = [hitOf(bench, meter, ownLimit), { ...hit(logLimit, HOUR_MS), subject }];
        for (let n = 0; n < 5; n++) await store.take(hits);
        shows(await peek(hits[0]!), { remaining: ownLimit - 3 });
        shows(await peek(hits[1]!), { remaining: logLimit - 3 });
      }
    }
  },

  async 'gives concurrent hits each remaining count once'(bench) {
    const own = hitOf(bench, meter, 4);
    const spent = (await times(50, () => bench.take(own))).filter(({ receipt }) => receipt !== undefined);
    assert.deepEqual(spent.map(({ remaining }) => remaining).sort(), [0, 1, 2, 3]);
  },

  async 'shares no count with a sliding log of the same name'(bench) {
    const own = hitOf(bench, meter, 1);
    const log = { ...own, budget: { ...own.budget, meter: undefined }, burst: undefined, period: undefined };
    for (const verdict of ['admitted', 'refused'] as const)
      for (const each of [own, log]) shows(await bench.take(each), { verdict });
  },

  async 'follows an override, a ban and a shadow hit'(bench) {
    const { store, take, hit } = bench;
    const own = hitOf(bench, meter, 5, HOUR_MS, { afterRefusals: 2, forMs: 2 * HOUR_MS });
    await store.override(own.budget, own.subject, { limit: 0 });
    const [watched, real] = await store.take([{ ...own, shadow: true }, hit(1, 1000)]);
    shows(watched, { verdict: 'refused', limit: 0, remaining: 0 });
    shows(real, { verdict: 'admitted', remaining: 0 });
    shows(await take(own), { verdict: 'newly-banned', retryAfterMs: 2 * HOUR_MS });
    await store.override(own.budget, own.subject, undefined);
    shows(await take(own), { verdict: 'banned' });
  },

  async 'refunds a hit once, and not after reset() or clear()'(bench) {
    const { store, take, peek } = bench;
    const own = { ...hitOf(bench, meter, 10), cost: 3 };
    const [first, second] = [await take(own), await take(own)];
    await times(2, () => store.refund(own, first.receipt));
    shows(await peek(own), { remaining: 7 });
    await store.reset(own);
    const third = await take({ ...own, cost: 4 });
    await store.refund(own, second.receipt);
    shows(await peek(own), { remaining: 6 });
    await store.clear();
    await take(own);
    await store.refund({ ...own, cost: 4 }, third.receipt);
    shows(await peek(own), { remaining: 7 });
  },
});

const QUOTA: Behaviours = {
  async 'waits for the end of the period, and starts the next one empty'(bench) {
    const { store, at, take, peek } = bench;
    const own = hitOf(bench, 'quota', 2, 10_000);
    const { receipt } = await take(own);
    await timeline(bench, own, [
      [4000, 'admitted', 0],
      [4000, 'refused', 0, 6000],
      [10_000, 'refused', 0, 1],
    ]);
    const next = { ...own, period: { startMs: own.period!.endMs, endMs: own.period!.endMs + 10_000 } };
    at(11_000);
    shows(await take(next), { remaining: 1, resetMs: 9000 });
    await store.refund(own, receipt);
    shows(await peek({ ...next, cost: 3 }), { verdict: 'refused', remaining: 1, retryAfterMs: 9000 });
  },
};

export const CORRECTED_QUOTA: Behaviours = {
  async 'keeps use past the limit in full'(bench) {
    const { store, take, peek } = bench;
    const free = { ...hitOf(bench, 'quota', 10), cost: 0 };
    await store.correct!(free, (await take(free)).receipt, 25);
    shows(await take(free), { verdict: 'refused', remaining: 0 });
    shows(await peek({ ...free, limit: 30 }), { verdict: 'admitted', remaining: 5 });
  },
};

export const ADDED_USAGE: Behaviours = {
  async 'adds what was admitted without the store, and corrects that until a reset'(bench) {
    const { store, take, peek } = bench;
    const own = hitOf(bench, 'quota', 10);
    const receipt = await store.addUsage!(own, 14, undefined);
    await store.addUsage!(own, -5, receipt);
    shows(await peek(own), { remaining: 1 });
    await store.reset(own);
    await take(own);
    await store.addUsage!(own, 3, receipt);
    shows(await peek(own), { remaining: 9 });
  },
};

const BUCKET: Behaviours = {
  'admits its burst and then its rate, with no drift': (bench) =>
    timeline(bench, { ...hitOf(bench, 'bucket', 3, 1000), burst: 2 }, [
      [0, 'admitted', 1],
      [0, 'admitted', 0],
      [0, 'refused', 0, 334],
      [333, 'refused', 0, 1],
      [334, 'admitted', 0],
      [667, 'admitted', 0],
      [999, 'refused', 0, 1],
      [1000, 'admitted', 0],
      [60_000, 'admitted', 1],
    ]),

  async 'is exact where its limit times its window is past 2 ** 53'(bench) {
    const [limit, windowMs] = [2 ** 53 - 1, 31 * 24 * HOUR_MS];
    const own = { ...hitOf(bench, 'bucket', limit, windowMs), cost: limit };
    await bench.take(own);
    for (const ms of [1, 7777, windowMs - 1]) {
      bench.at(ms);
      const remaining = Number((BigInt(limit) * BigInt(ms)) / BigInt(windowMs));
      shows(await bench.take({ ...own, cost: 0 }), { remaining, resetMs: 1 });
      shows(await bench.peek(own), { retryAfterMs: windowMs - ms });
    }
  },

  async 'applies a changed limit or burst at once'(bench) {
    const own = hitOf(bench, 'bucket', 10, 10_000);
    await bench.take({ ...own, cost: 10 });
    shows(await bench.peek({ ...own, limit: 100 }), { retryAfterMs: 100 });
    shows(await bench.peek({ ...own, burst: 15 }), { verdict: 'admitted', remaining: 5 });
    shows(await bench.peek({ ...own, cost: 11 }), { retryAfterMs: 10_000, resetMs: 1000 });
    shows(await bench.peek({ ...own, limit: 0, burst: 15, cost: 0 }), { verdict: 'refused', remaining: 0 });
  },

  async 'is left as it was by a refusal under another limit'(bench) {
    const own = { ...hitOf(bench, 'bucket', 10, 10_000), cost: 10 };
    await bench.take(own);
    bench.at(5000);
    for (const limit of [1, 15]) {
      shows(await bench.take({ ...own, limit }), { verdict: 'refused' });
      shows(await bench.peek(own), { remaining: 5, retryAfterMs: 5000 });
    }
  },

  async 'refunds only what has not been refilled, in any order'(bench) {
    const { store, at, take, peek } = bench;
    const own = { ...hitOf(bench, 'bucket', 1000, 10_000), cost: 400 };
    const old = await take(own);
    at(10_000);
    const [first, second] = [await take(own), await take(own)];
    await store.refund(own, old.receipt);
    shows(await peek(own), { remaining: 200 });
    await store.refund(own, second.receipt);
    at(11_000);
    await take(own);
    await store.refund(own, first.receipt);
    shows(await peek(own), { remaining: 600 });
  },
};

export const CORRECTED_BUCKET: Behaviours = {
  async 'goes into debt by a correction, also from a hit of no cost'(bench) {
    const { store, at, take } = bench;
    const free = { ...hitOf(bench, 'bucket', 10, 10_000), cost: 0 };
    const { receipt } = await take(free);
    at(5000);
    await store.correct!(free, receipt, 25);
    await timeline(bench, free, [
      [5000, 'refused', 0, 15_000],
      [20_000, 'admitted', 0],
    ]);
  },
};

const CONCURRENCY: Behaviours = {
  async 'holds slots until they are freed, however long that takes'(bench) {
    const own = hitOf(bench, 'concurrency', 3, 60_000);
    const { receipt } = await bench.take({ ...own, cost: 2 });
    await timeline(bench, own, [
      [0, 'admitted', 0],
      [HOUR_MS, 'refused', 0, 1000],
    ]);
    await bench.store.refund({ ...own, cost: 2 }, receipt);
    shows(await bench.take(own), { verdict: 'admitted', remaining: 1 });
  },
};

export const METER_BEHAVIOURS: Record<Meter, Behaviours> = {
  quota: { ...common('quota'), ...QUOTA },
  bucket: { ...common('bucket'), ...BUCKET },
  concurrency: { ...common('concurrency'), ...CONCURRENCY },
};
