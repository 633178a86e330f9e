import { fixed, grid } from '../support/figures.js';
import { EXPRESS, FLEXIBLE, headingOf, OURS, THROTTLER } from '../support/limiters.js';
import { startWorker } from '../support/processes.js';

const CONTENDERS = [
  ...[OURS, THROTTLER, FLEXIBLE, EXPRESS].map((contender) => [contender, 'Memory']),
  ...[OURS, THROTTLER, FLEXIBLE].map((contender) => [contender, 'Redis']),
];

async function once(redis, store, settings, name, input) {
  await redis.admin.flushall();
  const worker = startWorker(new URL('worker.js', import.meta.url));
  await worker.call('open', { ...settings, redisUrl: store === 'Redis' ? redis.url : undefined });
  return worker.call(name, input).finally(worker.stop);
}

async function bytesPerBucket(redis, contender, store, { count, hits, limit }) {
  await redis.admin.flushall();
  const before = await redis.usedBytes();
  const settings = { contender, limit, windowMs: 600_000, maxKeys: count };
  const heap = await once(redis, store, settings, 'fill', { count, hits, gapMs: Math.floor(599_000 / hits) });
  return fixed((store === 'Memory' ? heap : (await redis.usedBytes()) - before) / count);
}

/** Takes a memory store with the default caps past that on keys, and another past that in bytes. */
async function atTheCap() {
  const results = [];
  for (const filling of [
    { count: 1_000_000, hits: 1 },
    { count: 250_000, hits: 80 },
  ]) {
    const worker = startWorker(new URL('cap-worker.js', import.meta.url));
    results.push(await worker.call('overfill', filling).finally(worker.stop));
  }
  const most = (figure) => `${fixed(Math.max(...results.map((it) => it[figure])) / 1e6)} MB`;
  return `A full default memory store keeps up to ${most('keptBytes')}, and adds up to ${most('residentBytes')} to the resident size.`;
}

async function sweepPause(redis) {
  const million = { contender: OURS, count: 1_000_000, maxKeys: 1_000_000, limit: 120, windowMs: 60_000 };
  const pauses = [];
  for (let run = 0; run < 2; run++) {
    const { longestMs, keptShare } = await once(redis, 'Memory', million, 'sweep', million);
    if (keptShare > 0.05) throw new Error(`The sweep left ${keptShare} of the heap.`);
    pauses.push(longestMs);
  }
  return `Freeing a million idle keys pauses the event loop for up to ${fixed(Math.max(...pauses))} ms.`;
}

export async function bytes(redis) {
  const cells = [];
  for (const [contender, store] of CONTENDERS) {
    const measure = async (name, filling) => {
      const text = await bytesPerBucket(redis, contender, store, filling);
      cells.push({ row: `${store}, ${name}`, column: headingOf(contender), text });
    };
    await measure('1 hit', { count: store === 'Memory' ? 1_000_000 : 200_000, hits: 1, limit: 120 });
    await measure('120 hits', { count: 2000, hits: 120, limit: 120 });
    // The heap also grows by the code that V8 compiles, which must not weigh on a few buckets.
    if (contender === OURS)
      await measure('2,000 hits', { count: store === 'Memory' ? 5000 : 300, hits: 2000, limit: 100_000 });
  }
  return { text: `${grid('Bytes', cells)}\n\n${await atTheCap()}\n${await sweepPause(redis)}` };
}

export async function edge(redis) {
  const cells = [];
  for (const [contender, store] of CONTENDERS) {
    const settings = { contender, limit: 100, windowMs: 2000 };
    const admitted = await once(redis, store, settings, 'edge', settings);
    cells.push({ row: store, column: headingOf(contender), text: admitted });
  }
  return { text: grid('Admitted', cells) };
}
