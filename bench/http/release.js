// This code beside the last release. The two take short turns, so that a drift in the machine's speed weighs on both.
import assert from 'node:assert/strict';
import { alternate, column, fixed, median, ratios, spread, table } from '../support/figures.js';
import { OURS, RELEASE } from '../support/limiters.js';
import { undisturbed } from '../support/steal.js';
import { ADAPTERS, ADMITTED, FLOOD, load, PROCESSES, startServer, stopServer, STORES } from './load.js';

const ROUNDS = Number(process.env.ROUNDS ?? 6);
const WARM_UP_MS = 3000;
const TURN_MS = 300;

const ROWS = [
  ...ADAPTERS.map((adapter) => ({ ...ADMITTED, adapter, traffic: 'admitted' })),
  { ...FLOOD, traffic: 'flood' },
].flatMap((row) => STORES.map((store) => ({ ...row, store })));

const wordsOf = (text) => text.toLowerCase().match(/\w+/g) ?? [];
const nameOf = ({ traffic, adapter, store }) => `${traffic},${adapter},${store}`;

async function turn(server) {
  const before = await server.worker.call('cpuMicros');
  const { rate, requests } = await load(server, TURN_MS);
  return { rate, micros: ((await server.worker.call('cpuMicros')) - before) / requests };
}

/** Measures a fresh process of each contender, and returns them by name. */
async function heat(row, contenders, redis) {
  await redis.admin.flushall();
  const servers = await Promise.all(
    contenders.map((contender, db) => startServer({ ...row, contender }, `${redis.url}/${db}`)),
  );
  await Promise.all(servers.map((server) => load(server, WARM_UP_MS)));
  await alternate(servers, ROUNDS, turn);
  for (const server of servers) await stopServer(server);
  return Object.fromEntries(servers.map((server) => [server.contender, server]));
}

async function compare(row, redis) {
  const pairs = [];
  for (let n = 0; n < PROCESSES; n++)
    pairs.push(await undisturbed(heat)(row, n % 2 ? [RELEASE, OURS] : [OURS, RELEASE], redis));

  const overall = (contender, name) => median(pairs.flatMap((pair) => column(pair[contender], name)));
  /** The median of all rounds. A pair's rounds are not independent, so the spread is that of the pairs' medians. */
  const times = (name) => {
    const byPair = pairs.map((pair) => ratios(column(pair[OURS], name), column(pair[RELEASE], name)));
    return spread(byPair.flat(), 3, byPair.map(median));
  };
  return {
    Traffic: row.traffic,
    Adapter: row.adapter,
    Store: row.store,
    [`${RELEASE}, per second`]: fixed(overall(RELEASE, 'rate')),
    'Now, per second': fixed(overall(OURS, 'rate')),
    [`Times ${RELEASE}`]: times('rate'),
    [`The app's CPU per request, times ${RELEASE}`]: times('micros'),
  };
}

export async function release(redis, { only = '' }) {
  const chosen = ROWS.filter((row) => wordsOf(only).every((word) => wordsOf(nameOf(row)).includes(word)));
  assert.ok(chosen.length > 0, `No row has all of '${only}': ${ROWS.map(nameOf).join(' ')}`);
  const rows = [];
  for (const row of chosen) rows.push(await compare(row, redis));
  return { text: table(rows) };
}
