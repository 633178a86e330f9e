// A contender's server under load from wrk. An entry names its `adapter`, `contender` and `store`, and its traffic.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { startWorker } from '../support/processes.js';
import { addressOf, drive, tokenOf } from '../support/subjects.js';

export const ADAPTERS = ['Fastify', 'Express', 'Node'];
export const STORES = ['memory', 'Redis'];
/** Two processes of one contender can differ for as long as they live, so each contender gets several. */
export const PROCESSES = 3;

/** The limit has room for all rounds, also in the buckets that start nearly full. */
export const ADMITTED = { callers: 10_000, limit: 240, status: 200 };
export const FLOOD = { adapter: 'Fastify', callers: 1000, limit: 1, status: 429 };

const HOUR_MS = 3_600_000;
const SCRIPT = fileURLToPath(new URL('load.lua', import.meta.url));

const get = (url, n) =>
  fetch(`${url}/r0`, { headers: { 'x-forwarded-for': addressOf(n), authorization: `Bearer ${tokenOf(n)}` } });

/** Starts the entry's app in a process of its own. The callers of a flood have spent their budgets by then. */
export async function startServer(entry, redisUrl) {
  const { adapter, contender, store, callers, filled, limit, status } = entry;
  const worker = startWorker(new URL('server.js', import.meta.url));
  const url = await worker.call('start', {
    adapter,
    contender,
    callers,
    filled,
    limit,
    redisUrl: store === 'Redis' ? redisUrl : undefined,
    windowMs: HOUR_MS,
    // Listening to events would add its own cost to each refusal.
    watchesStore: status === 200,
  });
  if (status === 429) await drive(callers, 16, async (n) => (await get(url, n)).arrayBuffer());
  return { ...entry, worker, url, sent: 0, rounds: [] };
}

/** Keeps 64 connections busy for about `ms`. Every answer must have the entry's status. */
export async function load(server, ms) {
  const { url, callers, sent, status, contender } = server;
  const options = ['-t1', '-c64', `-d${Math.ceil(ms / 1000)}s`, '-s', SCRIPT];
  const run = promisify(execFile)('wrk', [...options, url, '--', `${callers}`, `${sent % callers}`]);
  // wrk takes only whole seconds, but reports as usual when it is interrupted.
  if (ms % 1000 !== 0) setTimeout(() => run.child.kill('SIGINT'), ms);
  const { stdout } = await run;
  const { requests, seconds, p99Ms, errors, statuses } = JSON.parse(stdout.trim().split('\n').at(-1));
  assert.deepEqual(
    { errors, statuses },
    { errors: 0, statuses: { [status]: requests } },
    `${contender} failed`,
  );
  server.sent += requests;
  return { requests, rate: requests / seconds, p99Ms };
}

/** Stops the server, whose limiter must have been counting all along. */
export async function stopServer({
  worker,
  url,
  contender,
  store,
  status,
  callers,
  limit,
  filled = 0,
  sent,
}) {
  if (store !== undefined && status === 200) {
    const remaining = (await get(url, callers / 2)).headers.get('x-ratelimit-remaining');
    assert.ok(
      Math.abs(limit - filled - sent / callers - remaining) < 4,
      `${contender} has ${remaining} left`,
    );
  }
  await worker.stop();
}
