import { alternate, column, fixed, grid, median, ratios } from '../support/figures.js';
import { FLEXIBLE, headingOf, OURS, THROTTLER } from '../support/limiters.js';
import { ADAPTERS, checkWords, chosen, wordsOf } from '../support/only.js';
import { undisturbed } from '../support/steal.js';
import { drawShares } from './chart.js';
import { ADMITTED, FLOOD, load, PROCESSES, startServer, stopServer, STORES } from './load.js';

const ROUNDS = Number(process.env.ROUNDS ?? 2);
const SECONDS = { warmUp: 3.5, wakeUp: 0.5, round: 1.5 };
/** By their words in `--only`. */
const LIMITERS = { ours: OURS, throttler: THROTTLER, flexible: FLEXIBLE };

/** Starts every entry's server, and measures them in alternating rounds. Returns each entry's. */
async function heat(entries, redis) {
  await redis.admin.flushall();
  const servers = await Promise.all(entries.map((entry, db) => startServer(entry, `${redis.url}/${db}`)));
  await alternate(servers, ROUNDS, async (server) => {
    if (server.sent === 0) return load(server, SECONDS.warmUp);
    // The young heap of a process that has stood idle has to grow again.
    await load(server, SECONDS.wakeUp);
    const callsBefore = await redis.scriptCalls();
    const round = await load(server, SECONDS.round);
    return { ...round, callsPer100: (100 * ((await redis.scriptCalls()) - callsBefore)) / round.requests };
  });
  for (const server of servers) await stopServer(server);
  return servers.map(({ rounds }) => rounds);
}

async function race(entries, redis, processes) {
  for (let n = 0; n < processes; n++) {
    const inOrder = n % 2 ? entries.toReversed() : entries;
    const rounds = await undisturbed(heat)(inOrder, redis);
    inOrder.forEach((entry, at) => (entry.rounds ??= []).push(...rounds[at]));
  }
  return entries;
}

/** The adapters, stores and limiters that `--only` leaves. Naming a peer, or `ours`, leaves out the other peers. */
function choose(only) {
  const words = wordsOf(only);
  checkWords(words, [...ADAPTERS, ...STORES, ...Object.keys(LIMITERS)]);
  const named = chosen(words, Object.keys(LIMITERS)).map((word) => LIMITERS[word]);
  const limiters = [...new Set([OURS, ...named])];
  return {
    adapters: chosen(words, ADAPTERS, ['Fastify', 'Express']),
    contenders: chosen(words, STORES).flatMap((store) => limiters.map((contender) => ({ contender, store }))),
  };
}

const cellOf = (entry, figure) => ({
  row: `${entry.adapter}, ${entry.store}`,
  column: headingOf(entry.contender),
  text: `${figure} (${fixed(median(column(entry, 'p99Ms')))})`,
});
const rateOf = (entry) => fixed(median(column(entry, 'rate')));

export async function admitted(redis, { only }) {
  const { adapters, contenders } = choose(only);
  const [baselines, entries] = [[], []];
  for (const adapter of adapters) {
    const onAdapter = [{ contender: 'none' }, ...contenders].map((it) => ({ ...ADMITTED, adapter, ...it }));
    const [baseline, ...limited] = await race(onAdapter, redis, PROCESSES);
    for (const entry of limited) entry.shares = ratios(column(entry, 'rate'), column(baseline, 'rate'));
    baselines.push(`${adapter} serves ${rateOf(baseline)}`);
    entries.push(...limited);
  }
  const cells = entries.map((entry) => cellOf(entry, fixed(median(entry.shares), 2)));
  return {
    text: `${grid('Share (p99, ms)', cells)}\n\nWith no limiter, ${baselines.join(' and ')} requests per second.`,
    images: { 'throughput.svg': drawShares(entries) },
  };
}

export async function flood(redis, { only }) {
  const { adapters, contenders } = choose(only);
  const entries = [];
  for (const adapter of adapters) {
    const onAdapter = contenders.map((it) => ({ ...FLOOD, adapter, ...it }));
    // The limiters are much further apart here than two processes of one are.
    entries.push(...(await race(onAdapter, redis, Number(process.env.PROCESSES ?? 1))));
  }
  const parts = [
    grid(
      'Per second (p99, ms)',
      entries.map((entry) => cellOf(entry, rateOf(entry))),
    ),
  ];
  const onRedis = entries.filter(({ adapter, store }) => adapter === adapters[0] && store === 'Redis');
  const calls = onRedis.map((entry) => fixed(median(column(entry, 'callsPer100')), 1));
  if (calls.length > 0) parts.push(`Redis calls per 100 refusals, in the same order: ${calls.join(', ')}.`);
  return { text: parts.join('\n\n') };
}
