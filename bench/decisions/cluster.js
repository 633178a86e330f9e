// The same work on one Redis and on a Cluster of three, all on this machine.
import { requestOf } from '../http/load.js';
import { alternate, column, fixed, median, ratios, table } from '../support/figures.js';
import { OURS } from '../support/limiters.js';
import { startCluster, startWorker } from '../support/processes.js';
import { wrkLoad } from '../support/wrk.js';

const ROUNDS = Number(process.env.ROUNDS ?? 3);
const SETTINGS = { contender: OURS, callers: 10_000, limit: 240, windowMs: 3_600_000 };

/** Each starts its work in a worker, and returns the function that runs one round of it. */
const requests = (adapter) => ({
  script: '../http/server.js',
  async start(worker, redisUrl) {
    const url = await worker.call('start', { ...SETTINGS, adapter, redisUrl, watchesStore: true });
    const run = wrkLoad({ url, callers: SETTINGS.callers, requestOf, status: 200 });
    let rounds = 0;
    return async () => {
      const { requests: count, rate } = await run({ seconds: rounds++ === 0 ? 4 : 2 });
      return { count, rate };
    };
  },
});

const decisions = (count, inFlight) => ({
  script: 'worker.js',
  async start(worker, redisUrl) {
    await worker.call('open', { ...SETTINGS, redisUrl });
    return async () => ({ count, ...(await worker.call('decide', { count, inFlight })) });
  },
});

const WORK = {
  'HTTP requests': requests('Fastify'),
  '`consume`, 64 concurrent': decisions(40_000, 64),
  '`consume`, sequential': decisions(10_000, 1),
};

export async function cluster(redis) {
  const rows = [];
  for (const [name, { script, start }] of Object.entries(WORK)) {
    await redis.admin.flushall();
    const entries = [{ server: redis }, { server: await startCluster(3) }];
    for (const entry of entries) {
      entry.worker = startWorker(new URL(script, import.meta.url));
      entry.run = await start(entry.worker, entry.server.url);
    }
    await alternate(entries, ROUNDS, async ({ server, run }) => {
      const before = await server.cpuSeconds();
      const { count, rate } = await run();
      return { rate, redisUs: (((await server.cpuSeconds()) - before) * 1e6) / count };
    });
    for (const { worker } of entries) await worker.stop();
    await entries[1].server.stop();

    const relative = (figure) =>
      fixed(median(ratios(column(entries[1], figure), column(entries[0], figure))), 2);
    rows.push({
      'Relative to one Redis': name,
      Throughput: relative('rate'),
      'Redis CPU': relative('redisUs'),
    });
  }
  return { text: table(rows) };
}
