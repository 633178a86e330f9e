// Ordinary set-ups beside the default one.
import { setTimeout } from 'node:timers/promises';
import { alternate, column, fixed, median, ratios, table } from '../support/figures.js';
import { ADAPTERS, chosen, wordsOf } from '../support/only.js';
import { undisturbed } from '../support/steal.js';
import { SETUP_NAMES, setupOf } from './catalog.js';
import { startServer } from './server.js';
import { allocationsOf, callsOf, listFunctions, warmUp, workColumns } from './work.js';

const ROUNDS = Number(process.env.ROUNDS ?? 5);
const TURN_MS = 250;
/** The default's process has served earlier rows, so a new one needs longer to fill its caches as far. */
const TIMED_WARM_UPS = 2.5;
/** The default set-up gets fresh processes after this many rows, so that no one process colours the whole table. */
const ROWS_PER_REFERENCE = 6;
const PUBLISHED = [
  'default',
  'ipv6',
  'cidr',
  'ietf',
  'cors',
  'concurrency',
  'plans',
  'login',
  'large',
  'graphql',
  'websocket',
];

function choose(only) {
  const words = wordsOf(only);
  const names = words.filter((word) => chosen([word], ADAPTERS, []).length === 0);
  const named = names.includes('all') ? SETUP_NAMES : names;
  return {
    adapters: chosen(words, ADAPTERS, ['Fastify']),
    setups: (named.length > 0 ? named : PUBLISHED).map(setupOf),
  };
}

async function startWarm(setup, { adapter, warmUps }, hasLimiter) {
  const server = await startServer(setup, { adapter, hasLimiter });
  await warmUp(server, warmUps);
  return server;
}

/** The set-up's app as `limited`, and as `unlimited` with no limiter. That is the default's, if they are the same. */
async function startPair(setup, settings, defaultUnlimited) {
  const shared = setup.changesBaseline ? undefined : defaultUnlimited;
  const [limited, unlimited] = await Promise.all([
    startWarm(setup, settings, true),
    shared ?? startWarm(setup, settings, false),
  ]);
  return { limited, unlimited, stop: () => Promise.all([limited.stop(), shared ?? unlimited.stop()]) };
}

async function measureWork({ limited, unlimited }, { verbose }) {
  const [allocations, baseline] = await Promise.all([
    allocationsOf(limited, { byFunction: true }),
    allocationsOf(unlimited, { byFunction: verbose }),
  ]);
  const work = { allocations, baseline, calls: await callsOf(limited) };
  if (verbose) console.log(`### ${limited.setup.name}\n\n${listFunctions(work)}`);
  return workColumns(work);
}

async function turn({ server }) {
  const before = await server.worker.call('cpuMicros');
  const { rate, requests } = await server.load(() => setTimeout(TURN_MS));
  return { rate, micros: ((await server.worker.call('cpuMicros')) - before) / requests };
}

/** The servers take short turns, so that a drift in the machine's speed weighs on all of them. */
async function measureSpeed(pair, reference) {
  const servers = new Set([pair.limited, pair.unlimited, reference.limited]);
  const entries = [...servers].map((server) => ({ server }));
  await alternate(entries, ROUNDS, turn);

  const figures = (server, name) =>
    column(
      entries.find((entry) => entry.server === server),
      name,
    );
  const rates = figures(pair.limited, 'rate');
  const micros = figures(pair.limited, 'micros');
  const baselineMicros = figures(pair.unlimited, 'micros');
  return {
    'Relative throughput': fixed(median(ratios(rates, figures(reference.limited, 'rate'))), 2),
    'Added CPU, µs': fixed(median(micros.map((value, round) => value - baselineMicros[round]))),
  };
}

/** Prints a row as it comes, since the whole table takes minutes. */
function rowOf(adapter, { title }, columns) {
  const row = { ...(adapter && { Adapter: adapter }), Setup: title, ...columns };
  console.error(Object.values(row).join(' | '));
  return row;
}

export async function setups(_redis, { only }) {
  const { adapters, setups } = choose(only);
  const rows = [];
  for (const adapter of adapters) {
    const settings = { adapter, warmUps: TIMED_WARM_UPS };
    for (let first = 0; first < setups.length; first += ROWS_PER_REFERENCE) {
      const reference = await startPair(setupOf('default'), settings);
      for (const setup of setups.slice(first, first + ROWS_PER_REFERENCE)) {
        const pair = await startPair(setup, settings, reference.unlimited);
        const speed = await undisturbed(measureSpeed)(pair, reference);
        await pair.stop();
        rows.push(rowOf(adapters.length > 1 && adapter, setup, speed));
      }
      await reference.stop();
    }
  }
  return { text: table(rows) };
}

/** The function calls and bytes of a request, which need no quiet machine. */
export async function calls(_redis, { only, verbose }) {
  const { adapters, setups } = choose(only);
  const rows = [];
  for (const adapter of adapters) {
    for (const setup of setups) {
      const pair = await startPair(setup, { adapter });
      const work = await measureWork(pair, { verbose });
      await pair.stop();
      rows.push(rowOf(adapters.length > 1 && adapter, setup, work));
    }
  }
  return { text: table(rows) };
}
