// Workers that share an upstream's limit, through acquire and through Bottleneck.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { setTimeout } from 'node:timers/promises';
import { fixed, grid } from '../support/figures.js';
import { startRedis, startWorker } from '../support/processes.js';

const WINDOW_MS = 2000;
const RUN_MS = 20_000;
const LONGEST_WAY_MS = 100;
const WORKERS = 12;
const CALLS = { limit: 20, costs: Array(WORKERS).fill(1) };
const TOKENS = { limit: 1000, costs: [600, ...Array(WORKERS - 1).fill(50)] };
const CONTENDERS = ['`acquire`', 'Bottleneck, reservoir', 'Bottleneck, `minTime`'];

/** An API with an exact sliding window. A call is on its way for a while before it is counted. */
async function startUpstream(limit) {
  const arrivals = [];
  const server = createServer(async (request, response) => {
    await setTimeout(Math.random() * LONGEST_WAY_MS);
    const [at, cost] = [Date.now(), Number(request.url.slice(1))];
    const used = unitsOf(arrivals.filter((it) => it.isAdmitted && it.at > at - WINDOW_MS));
    const isAdmitted = used + cost <= limit;
    arrivals.push({ at, cost, isAdmitted });
    response.writeHead(isAdmitted ? 200 : 429).end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const close = () => server.close().closeAllConnections();
  return { url: `http://127.0.0.1:${server.address().port}`, arrivals, close };
}

const unitsOf = (arrivals) => arrivals.reduce((sum, { cost }) => sum + cost, 0);

const commandsOf = async (redis) =>
  Number(/total_commands_processed:(\d+)/.exec(await redis.admin.info('stats'))[1]);

/** Gets one contender ready, and returns the function that runs it. */
async function prepare({ contender, workers, redis }, { limit, costs }) {
  const upstream = await startUpstream(limit);
  const setup = { contender, limit, windowMs: WINDOW_MS, redisPort: redis?.port, id: `limit${limit}` };
  for (const worker of workers) await worker.call('open', { ...setup, url: upstream.url });
  return async () => {
    const before = redis && (await commandsOf(redis));
    const startMs = Date.now();
    const untilMs = startMs + RUN_MS;
    const costsOf = (at) => costs.filter((_, index) => index % workers.length === at);
    const [[firstWorker]] = await Promise.all(
      workers.map((worker, at) => worker.call('work', { url: upstream.url, untilMs, costs: costsOf(at) })),
    );
    const commands = redis && (await commandsOf(redis)) - before;
    upstream.close();

    const arrivals = upstream.arrivals.filter(({ at, cost }) => cost > 0 && at < untilMs);
    assert(arrivals.length > 0, `${contender} made no call`);
    const steady = arrivals.filter(({ at, isAdmitted }) => isAdmitted && at >= startMs + WINDOW_MS);
    return {
      refused: fixed((100 * arrivals.filter(({ isAdmitted }) => !isAdmitted).length) / arrivals.length),
      used: fixed((100 * unitsOf(steady)) / (limit * (RUN_MS / WINDOW_MS - 1))),
      commandsPerJob: redis ? fixed(commands / arrivals.length) : '',
      longestWait: firstWorker.jobs === 0 ? 'never' : fixed(firstWorker.longestMs / 1000, 1),
    };
  };
}

/** The contenders run side by side, each with servers of its own: they spend their time waiting. */
async function measure(entries, scenario) {
  const runs = await Promise.all(entries.map((entry) => prepare(entry, scenario)));
  return Promise.all(runs.map((run) => run()));
}

async function startEntry(contender, store) {
  const redis = store === 'Redis' ? await startRedis() : undefined;
  const script = new URL('fleet-worker.js', import.meta.url);
  return {
    contender,
    store,
    redis,
    workers: Array.from({ length: redis ? 3 : 1 }, () => startWorker(script)),
  };
}

export async function fleet() {
  const entries = await Promise.all(
    ['Memory', 'Redis'].flatMap((store) => CONTENDERS.map((contender) => startEntry(contender, store))),
  );
  const calls = await measure(entries, CALLS);
  const tokens = await measure(entries, TOKENS);
  for (const { workers, redis } of entries) {
    for (const worker of workers) await worker.stop();
    await redis?.stop();
  }
  const figures = {
    'Calls: refused, %': calls.map(({ refused }) => refused),
    'Calls: limit used, %': calls.map(({ used }) => used),
    'Calls: Redis commands each': calls.map(({ commandsPerJob }) => commandsPerJob),
    'Tokens: refused, %': tokens.map(({ refused }) => refused),
    'Tokens: limit used, %': tokens.map(({ used }) => used),
    "Tokens: large job's longest wait, s": tokens.map(({ longestWait }) => longestWait),
  };
  const cells = Object.entries(figures).flatMap(([row, values]) =>
    CONTENDERS.map((column) => {
      const [inMemory, onRedis] = values.filter((_, at) => entries[at].contender === column);
      return { row, column, text: inMemory === '' ? onRedis : `${onRedis} (${inMemory})` };
    }),
  );
  return { text: grid('Redis (memory)', cells) };
}
