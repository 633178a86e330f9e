import { alternate, column, fixed, grid, median, ratios } from '../support/figures.js';
import { FLEXIBLE, headingOf, OURS, THROTTLER } from '../support/limiters.js';
import { startWorker } from '../support/processes.js';

const ROUNDS = Number(process.env.ROUNDS ?? 5);
const CALLERS = 10_000;
const BUCKETS = 2 * CALLERS;
const WORKER = new URL('worker.js', import.meta.url);

/** Opens each entry in a worker, on a database of its own, fills it, and measures them in alternating rounds. */
async function race(entries, redis, round) {
  await redis.admin.flushall();
  for (const [db, entry] of entries.entries()) {
    entry.worker = startWorker(entry.script ?? WORKER);
    const redisUrl = entry.store === 'Redis' ? `${redis.url}/${db}` : undefined;
    entry.open = () => entry.worker.call('open', { contender: entry.contender, redisUrl, ...entry.settings });
    await entry.open();
    if (entry.filled)
      await entry.worker.call('decide', { count: entry.filled * 2 * entry.settings.callers, inFlight: 64 });
  }
  await alternate(entries, ROUNDS, async (entry) => {
    if (round.afresh) await entry.open();
    const cpuBefore = await redis.cpuSeconds();
    const result = await entry.worker.call('decide', round);
    return { ...result, redisUs: (((await redis.cpuSeconds()) - cpuBefore) * 1e6) / round.count };
  });
  for (const { worker } of entries) await worker.stop();
  return entries;
}

const ratesOf = (entry) => column(entry, 'rate');
const ratioOf = (rates, others) => fixed(median(ratios(rates, others)), 2);

export async function consume(redis) {
  const terms = { limit: 120, windowMs: 3_600_000 };
  const entry = (contender, store, filled = 0) => ({
    ...{ contender, store, filled },
    settings: { callers: CALLERS, ...terms },
  });
  const onRedis = () => [OURS, THROTTLER, FLEXIBLE].map((contender) => entry(contender, 'Redis'));
  const runs = [
    ['Redis, 64 concurrent', { count: 2 * BUCKETS, inFlight: 64 }, [...onRedis(), entry(OURS, 'Redis', 95)]],
    ['Redis, sequential', { count: BUCKETS / 2, inFlight: 1 }, onRedis()],
    // Each round takes new buckets from empty to full.
    [
      'Memory',
      { count: 120 * BUCKETS, inFlight: 1, afresh: true },
      [entry(OURS, 'memory'), entry(FLEXIBLE, 'memory')],
    ],
  ];

  const cells = [];
  for (const [name, round, entries] of runs) {
    for (const it of await race(entries, redis, round)) {
      const redisCpu = it.store === 'Redis' ? ` (${fixed(median(column(it, 'redisUs')), 1)})` : '';
      cells.push({
        row: it.filled ? 'The same, buckets nearly full' : name,
        column: headingOf(it.contender),
        text: fixed(median(ratesOf(it))) + redisCpu,
      });
    }
  }
  return { text: grid('Per second (Redis CPU, µs)', cells) };
}

/** No bucket gets this many hits in a run, so each admits all of them. */
const ROOM = 1000;
const METERS = {
  'Sliding log': { limit: ROOM, windowMs: 3_600_000 },
  'Calendar quota': { limit: ROOM, period: 'month' },
  'Token bucket': { limit: ROOM, windowMs: 3_600_000, burst: ROOM },
  'Concurrency limit': { limit: ROOM, concurrent: true },
};

export async function meters(redis) {
  const runs = [
    ['Memory', 'memory', { count: 20 * BUCKETS, inFlight: 1 }],
    ['Redis, 64 concurrent', 'Redis', { count: 2 * BUCKETS, inFlight: 64 }],
    ['Redis, sequential', 'Redis', { count: BUCKETS / 4, inFlight: 1 }],
  ];
  const cells = [];
  for (const [column, store, round] of runs) {
    const entries = Object.entries(METERS).map(([name, meter]) => ({
      ...{ name, store, filled: 2 },
      settings: { callers: CALLERS, meter },
    }));
    const [log, ...others] = await race(entries, redis, round);
    for (const it of others) cells.push({ row: it.name, column, text: ratioOf(ratesOf(log), ratesOf(it)) });
  }
  return { text: grid('Relative time', cells) };
}

/** It also raises the cap in bytes, whose default is too low for 200,000 buckets of several hits. */
const ROOMY_KEYS = 300_000;

/** Buckets that stay at `hits`, one leaving the window as each comes, because the clock moves on with each pass. */
const steady = (store, callers, limit, hits) => ({
  ...{ contender: OURS, store, filled: hits },
  settings: { callers, limit, windowMs: 60_000, stepMs: Math.ceil(60_000 / hits), maxKeys: ROOMY_KEYS },
});

export async function scaling(redis) {
  const withRoutes = (routes) => ({
    script: new URL('routes-worker.js', import.meta.url),
    settings: { routes, callers: CALLERS, stepMs: 6000 },
  });
  const onStore = (column, store, round) => [
    [
      'Buckets, to 200,000',
      column,
      round,
      steady(store, CALLERS, 120, 5),
      steady(store, 10 * CALLERS, 120, 5),
    ],
    ['Limit, to 1,200', column, round, steady(store, 250, 120, 115), steady(store, 250, 1200, 1150)],
  ];
  const comparisons = [
    ...onStore('Memory', 'memory', { count: 600_000, inFlight: 1 }),
    ...onStore('Redis', 'Redis', { count: 60_000, inFlight: 64 }),
    ['Routes, to 500', 'Memory', { count: 200_000 }, withRoutes(50), withRoutes(500)],
  ];

  const cells = [];
  for (const [row, column, round, ...entries] of comparisons) {
    const [small, large] = (await race(entries, redis, round)).map(ratesOf);
    cells.push({ row, column, text: ratioOf(small, large) });
  }
  return { text: grid('Relative time', cells) };
}
