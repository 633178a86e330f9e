import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { alternate, column, fixed, median, ratios, spread, table } from '../support/figures.js';
import { FLEXIBLE, FLOOR, OURS, THROTTLER } from '../support/limiters.js';
import { startWorker } from '../support/processes.js';
import { undisturbed } from '../support/steal.js';
import { addressOf, drive, tokenOf } from '../support/subjects.js';
import { drawShares } from './chart.js';

const CALLERS = 10_000;
const FLOODERS = 1000;
/** Two processes of one contender can differ for as long as they live, so each contender gets several. */
const PROCESSES = 3;
const ROUNDS = Number(process.env.ROUNDS ?? 3);
const HOUR_MS = 3_600_000;
/** Room for all rounds, also in the buckets that start with `FILLED` hits. */
const LIMIT = 240;
const FILLED = 160;
const SCRIPT = fileURLToPath(new URL('load.lua', import.meta.url));

const get = (url, n) =>
  fetch(`${url}/r0`, { headers: { 'x-forwarded-for': addressOf(n), authorization: `Bearer ${tokenOf(n)}` } });

async function load(entry, redis, forSeconds) {
  const args = [
    '-t1',
    '-c64',
    `-d${forSeconds}s`,
    '-s',
    SCRIPT,
    entry.url,
    '--',
    `${entry.callers}`,
    `${entry.sent % entry.callers}`,
  ];
  const callsBefore = await redis.scriptCalls();
  const { stdout } = await promisify(execFile)('wrk', args);
  const { requests, seconds, p99Ms, errors, statuses } = JSON.parse(stdout.trim().split('\n').at(-1));
  assert.deepEqual(
    { errors, statuses },
    { errors: 0, statuses: { [entry.status]: requests } },
    `${entry.contender} failed`,
  );
  entry.sent += requests;
  return {
    rate: requests / seconds,
    p99Ms,
    callsPer100: (100 * ((await redis.scriptCalls()) - callsBefore)) / requests,
  };
}

/** Starts every entry's server, lets `prepare` at it, and measures them in alternating rounds. Returns each entry's. */
async function heat(contenders, redis, prepare) {
  const entries = contenders.map((it) => ({ ...it, rounds: [] }));
  await redis.admin.flushall();
  let db = 0;
  for (const entry of entries) {
    Object.assign(entry, { worker: startWorker(new URL('server.js', import.meta.url)), sent: 0 });
    const { adapter, contender, callers, filled, limit, status } = entry;
    const redisUrl = entry.store === 'Redis' ? `${redis.url}/${db++}` : undefined;
    // Listening to events would add its own cost to each refusal.
    const settings = {
      adapter,
      contender,
      callers,
      filled,
      limit,
      redisUrl,
      windowMs: HOUR_MS,
      watchesStore: status === 200,
    };
    entry.url = await entry.worker.call('start', settings);
    await prepare?.(entry);
  }
  await alternate(entries, ROUNDS, async (entry) => {
    // The young heap of a process that has stood idle has to grow again, so each round warms up.
    await load(entry, redis, entry.sent === 0 ? 4 : 1);
    return load(entry, redis, 2);
  });

  for (const { url, contender, status, sent, filled = 0, store, worker } of entries) {
    // The limiter must have been counting all along.
    const remaining = (await get(url, CALLERS / 2)).headers.get('x-ratelimit-remaining');
    if (store !== undefined && status === 200) {
      assert.ok(
        Math.abs(LIMIT - filled - sent / CALLERS - remaining) < 4,
        `${contender} has ${remaining} left`,
      );
    }
    await worker.stop();
  }
  return entries.map(({ rounds }) => rounds);
}

async function race(entries, redis, prepare) {
  for (let n = 0; n < PROCESSES; n++) {
    const inOrder = n % 2 ? entries.toReversed() : entries;
    const rounds = await undisturbed(heat)(inOrder, redis, prepare);
    inOrder.forEach((entry, at) => (entry.rounds ??= []).push(...rounds[at]));
  }
  for (const entry of entries) entry.shares = ratios(column(entry, 'rate'), column(entries[0], 'rate'));
  return entries;
}

const nameOf = ({ contender }) => (contender === 'none' ? 'no limiter' : contender);

const rowOf = (entry) => ({
  Limiter: nameOf(entry),
  Store: entry.store ?? '',
  'Requests per second': spread(column(entry, 'rate')),
  'Share of no limiter': entry.contender === 'none' ? '' : spread(entry.shares, 2),
  'p99, ms': fixed(median(column(entry, 'p99Ms')), 1),
});

const find = (entries, wanted) =>
  entries.find((entry) => Object.entries(wanted).every(([key, value]) => entry[key] === value));

const onBothStores = (contenders) =>
  ['memory', 'Redis'].flatMap((store) => contenders.map((contender) => ({ contender, store })));

export async function admitted(redis) {
  const entries = [];
  for (const adapter of ['Fastify', 'Express', 'Node']) {
    // The other Redis stores keep a counter, which costs the same however full it is.
    const closerLook = [
      { contender: FLOOR },
      ...onBothStores([OURS]).map((it) => ({ ...it, filled: FILLED })),
    ];
    const contenders = [
      { contender: 'none' },
      ...onBothStores([OURS, THROTTLER, FLEXIBLE]),
      ...(adapter === 'Fastify' ? closerLook : []),
    ];
    const common = { adapter, callers: CALLERS, limit: LIMIT, status: 200, filled: 0 };
    entries.push(
      ...(await race(
        contenders.map((it) => ({ ...common, ...it })),
        redis,
      )),
    );
  }

  const rows = entries.map((entry) => {
    const { adapter, contender, store, filled } = entry;
    const peer = find(entries, { contender: FLEXIBLE, adapter, store });
    return {
      Adapter: adapter,
      ...rowOf(entry),
      Store: `${store ?? ''}${filled ? ', nearly full' : ''}`,
      [`Times ${FLEXIBLE}`]: contender === OURS ? spread(ratios(entry.shares, peer.shares), 2) : '',
    };
  });
  const fresh = entries.filter(({ store, filled }) => store !== undefined && !filled);
  return { text: table(rows), images: { 'throughput.svg': drawShares(fresh) } };
}

export async function flood(redis) {
  const contenders = [
    { contender: 'none', status: 200 },
    ...onBothStores([OURS, THROTTLER, FLEXIBLE]).map((it) => ({ ...it, status: 429 })),
  ];
  const spendBudgets = ({ url, callers }) =>
    drive(callers, 16, async (n) => (await get(url, n)).arrayBuffer());
  const entries = await race(
    contenders.map((it) => ({ ...it, adapter: 'Fastify', callers: FLOODERS, limit: 1 })),
    redis,
    spendBudgets,
  );
  const rows = entries.map((entry) => ({
    ...rowOf(entry),
    'Redis calls per 100': entry.store === 'Redis' ? fixed(median(column(entry, 'callsPer100')), 2) : '',
  }));
  return { text: table(rows) };
}
