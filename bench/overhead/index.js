// What `traffic` and 10,000 blocked ranges each add to the CPU time of an HTTP request.
import assert from 'node:assert/strict';
import { BLOCKED_IP } from '../operating/blocks.js';
import { setupOf } from '../setups/catalog.js';
import { requestOf } from '../setups/requests.js';
import { startServer } from '../setups/server.js';
import { fixed, grid } from '../support/figures.js';
import { checkWords, chosen, wordsOf } from '../support/only.js';
import { undisturbed } from '../support/steal.js';
import { send } from '../support/wrk.js';
import { addedMicros, baselineOf, marginOf, mean } from './estimate.js';
import { VARIANTS } from './variants.js';

const PROCESSES = Number(process.env.PROCESSES ?? 5);
const WARM_UP_ROUNDS = 45;
const COMPARED = Object.keys(VARIANTS).filter((name) => name !== 'baseline');

/** On Redis, requests cross the edges of a turn, so that it takes more rounds for the same precision. */
const CASES = {
  Memory: { setup: 'scattered', rounds: 120 },
  Redis: { setup: 'scattered+redis', rounds: 380 },
  IPv6: { setup: 'scattered-ipv6', rounds: 120 },
  Refused: { setup: 'scattered+refused', rounds: 200 },
};

/** The switches reach into the limiter, so each must be seen to turn its feature on and off. */
async function checkSwitches({ setup, url, worker }) {
  const request = requestOf(setup, 0);
  const fromBlocked = { ...request, headers: { ...request.headers, 'X-Forwarded-For': BLOCKED_IP } };
  for (const [name, { records = false, blocks = false }] of Object.entries(VARIANTS)) {
    await worker.call('switchTo', name);
    const before = await worker.call('recordedRequests');
    await (await send(url, request)).arrayBuffer();
    assert.equal(
      (await worker.call('recordedRequests')) - before,
      Number(records),
      `Traffic under '${name}'`,
    );
    const response = await send(url, fromBlocked);
    await response.arrayBuffer();
    const isBlocked = response.status === 429 && response.headers.get('x-ratelimit-limit') === '0';
    assert.equal(isBlocked, blocks, `Blocks under '${name}'`);
  }
}

async function measureProcess({ setup, rounds: count }, seed) {
  const server = await startServer(setupOf(`${setup}+blocks`), { adapter: 'Fastify', hasLimiter: true });
  await checkSwitches(server);
  const interleave = (input) => server.worker.call('interleave', { seed, ...input });
  const { result } = await server.load(async () => {
    // The first pass lets V8 optimise every variant, and the second sizes the positive control.
    await interleave({ count: WARM_UP_ROUNDS, requestMicros: 50 });
    const { micros } = baselineOf(await interleave({ count: WARM_UP_ROUNDS, requestMicros: 50 }));
    const rounds = await interleave({ count: Number(process.env.ROUNDS ?? count), requestMicros: micros });
    return { rounds, sizedForMicros: micros };
  });
  await server.stop();

  const { rounds, sizedForMicros } = result;
  const { micros } = baselineOf(rounds);
  // The positive control is 2% of the request that it was sized for, and so should read 2.
  const percentOf = (name) =>
    (100 * addedMicros(rounds, name)) / (VARIANTS[name].spins ? sizedForMicros : micros);
  return { micros, percents: Object.fromEntries(COMPARED.map((name) => [name, percentOf(name)])) };
}

const withMargin = (values) =>
  fixed(mean(values), 1) + (values.length > 1 ? `±${fixed(marginOf(values), 1)}` : '');

export async function overhead(_redis, { only }) {
  const words = wordsOf(only);
  checkWords(words, Object.keys(CASES));
  const cells = [];
  for (const column of chosen(words, Object.keys(CASES))) {
    const processes = [];
    for (let seed = 0; seed < PROCESSES; seed++) {
      const { micros, percents } = await undisturbed(measureProcess)(CASES[column], seed);
      const list = COMPARED.map((name) => `${name} ${fixed(percents[name], 2)}%`).join(', ');
      console.error(`${column}, ${fixed(micros, 1)} µs: ${list}`);
      processes.push(percents);
    }
    for (const name of COMPARED)
      cells.push({ row: VARIANTS[name].title, column, text: withMargin(processes.map((it) => it[name])) });
  }
  return { text: grid('Added CPU, %', cells) };
}
