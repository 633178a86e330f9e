// A contender's server under load from wrk. An entry names its `adapter`, `contender` and `store`, and its traffic.
import assert from 'node:assert/strict';
import { setTimeout } from 'node:timers/promises';
import { startWorker } from '../support/processes.js';
import { addressOf, drive, tokenOf } from '../support/subjects.js';
import { send, wrkLoad } from '../support/wrk.js';

export const STORES = ['memory', 'Redis'];
/** Two processes of one contender can differ for as long as they live, so each contender gets several. */
export const PROCESSES = Number(process.env.PROCESSES ?? 3);

/** The limit has room for all rounds. */
export const ADMITTED = { callers: 10_000, limit: 240, status: 200 };
export const FLOOD = { callers: 1000, limit: 1, status: 429 };

const HOUR_MS = 3_600_000;
/** A load that is not over by then has stalled. */
const MAX_SECONDS = 60;

export const requestOf = (n) => ({
  path: '/r0',
  headers: { 'X-Forwarded-For': addressOf(n), Authorization: `Bearer ${tokenOf(n)}` },
});
const get = (url, n) => send(url, requestOf(n));

/** Starts the entry's app in a process of its own. The callers of a flood have spent their budgets by then. */
export async function startServer(entry, redisUrl) {
  const { adapter, contender, store, callers, limit, status } = entry;
  const worker = startWorker(new URL('server.js', import.meta.url));
  const url = await worker.call('start', {
    adapter,
    contender,
    limit,
    redisUrl: store === 'Redis' ? redisUrl : undefined,
    windowMs: HOUR_MS,
    // Listening to events would add its own cost to each refusal.
    watchesStore: status === 200,
  });
  if (status === 429) await drive(callers, 16, async (n) => (await get(url, n)).arrayBuffer());
  return { ...entry, worker, url, run: wrkLoad({ url, callers, requestOf, status }), sent: 0, rounds: [] };
}

/** Keeps 64 connections busy for `seconds`. Every answer must have the entry's status. */
export async function load(server, seconds) {
  const round = await server.run({ seconds: MAX_SECONDS, until: () => setTimeout(1000 * seconds) });
  server.sent += round.requests;
  return round;
}

/** Stops the server, whose limiter must have been counting all along. */
export async function stopServer({ worker, url, contender, store, status, callers, limit, sent }) {
  if (store !== undefined && status === 200) {
    const remaining = (await get(url, callers / 2)).headers.get('x-ratelimit-remaining');
    assert.ok(Math.abs(limit - sent / callers - remaining) < 4, `${contender} has ${remaining} left`);
  }
  await worker.stop();
}
