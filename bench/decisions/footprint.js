import { fixed, spread, table } from '../support/figures.js';
import { EXPRESS, FLEXIBLE, OURS, THROTTLER } from '../support/limiters.js';
import { startWorker } from '../support/processes.js';

const CONTENDERS = [
  [OURS, 'memory', 'sliding log'],
  [THROTTLER, 'memory', 'sliding log, then a block'],
  [FLEXIBLE, 'memory', 'fixed window'],
  [EXPRESS, 'memory', 'fixed window'],
  [OURS, 'Redis', 'sliding log'],
  [THROTTLER, 'Redis', 'fixed window, then a block'],
  [FLEXIBLE, 'Redis', 'fixed window'],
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
  if (store === 'memory') return fixed(heap / count);
  const some = (await redis.admin.scan(0, 'COUNT', 200))[1].filter((key) => !/@probe|#/.test(key));
  const usageOf = (key) => redis.admin.memory('USAGE', key);
  const sizes = await Promise.all(some.map(usageOf));
  const largest = some[sizes.indexOf(Math.max(...sizes))];
  const pages = await Promise.all((await redis.admin.keys(`${largest}#*`)).map(usageOf));
  const bytes = pages.reduce((sum, size) => sum + size, Math.max(...sizes));
  return `${fixed(bytes)} (${fixed(((await redis.usedBytes()) - before) / count)})`;
}

/** Each takes a memory store with the default caps past one of them. */
const FILLINGS = {
  '1,000,000 with 1 hit each': { count: 1_000_000, hits: 1 },
  '250,000 with 80 hits each': { count: 250_000, hits: 80 },
};

export async function atTheCap() {
  const rows = [];
  for (const [name, filling] of Object.entries(FILLINGS)) {
    const worker = startWorker(new URL('cap-worker.js', import.meta.url));
    const { keptBytes, residentBytes } = await worker.call('overfill', filling).finally(worker.stop);
    rows.push({
      'Addresses sent to a default memory store': name,
      'Kept, MB': fixed(keptBytes / 1e6),
      'Growth of the resident size at its peak, MB': fixed(residentBytes / 1e6),
    });
  }
  return table(rows);
}

export async function bytes(redis) {
  const rows = [];
  for (const [contender, store] of CONTENDERS) {
    const measure = (count, hits, limit) => bytesPerBucket(redis, contender, store, { count, hits, limit });
    rows.push({
      Limiter: contender,
      Store: store,
      '1 hit': await measure(store === 'memory' ? 1_000_000 : 200_000, 1, 120),
      '120 hits': await measure(2000, 120, 120),
      // The heap also grows by the code that V8 compiles, which must not weigh on a few buckets.
      '1,000 slots': contender === OURS ? await measure(store === 'memory' ? 5000 : 300, 2000, 100_000) : '',
    });
  }

  const million = { contender: OURS, count: 1_000_000, maxKeys: 1_000_000, limit: 120, windowMs: 60_000 };
  const pauses = [];
  for (let run = 0; run < 3; run++) {
    const { longestMs, keptShare } = await once(redis, 'memory', million, 'sweep', million);
    if (keptShare > 0.05) throw new Error(`The sweep left ${keptShare} of the heap.`);
    pauses.push(longestMs);
  }
  const pause = `While a million idle keys are freed, the longest pause is ${spread(pauses, 1)} ms.`;
  return { text: `${table(rows)}\n\n${pause}\n\n${await atTheCap()}` };
}

export async function edge(redis) {
  const rows = [];
  for (const [contender, store, algorithm] of CONTENDERS) {
    const settings = { contender, limit: 100, windowMs: 2000 };
    const admitted = await once(redis, store, settings, 'edge', settings);
    rows.push({ Limiter: contender, Store: store, Algorithm: algorithm, 'Admitted within 300 ms': admitted });
  }
  return { text: table(rows) };
}
