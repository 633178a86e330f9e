// Spikes and calm cases from an open loop, each against a fresh server.
import assert from 'node:assert/strict';
import { undisturbed } from '../support/steal.js';
import { CALMS, CASES } from './cases.js';
import { measureCost } from './cost.js';
import { closedLoop, openLoop, startGenerator, startServer } from './load.js';
import { plotSpike } from './plot.js';
import { adaptersOf, costText, lineOf, tables, timelineText } from './report.js';
import { forgetAll, save, saved } from './results.js';
import { scoreCalm, scoreSpike, timelineOf } from './score.js';

/** With few lanes the calls move in step, and the CPU stands idle while they all wait for the pool. */
const CALIBRATION = { lanes: 200, warmUpMs: 500, ms: 2000 };
const OUTCOMES = [200, 503, 'timeout', 'error'];

const RUNS = CASES.flatMap((scenario) =>
  [...scenario.peers, 'auto'].flatMap((limiter) =>
    adaptersOf(scenario, limiter).map((adapter) => ({
      scenario,
      limiter,
      adapter,
      words: [limiter, adapter, scenario.name],
    })),
  ),
);
const COST = ['auto', 'Fastify', 'cost'];

const wordsOf = (text) => text.toLowerCase().match(/[\w-]+/g) ?? [];

/** The calls a second that the app answers without a limiter, while kept connections leave it no rest. */
async function calibrate(adapter, workload) {
  const { lanes, warmUpMs, ms } = CALIBRATION;
  const server = await startServer({ adapter, limiter: 'none', workload });
  await closedLoop(server, lanes, warmUpMs);
  const { rate } = await closedLoop(server, lanes, ms);
  await server.stop();
  return rate;
}

/** It is measured once and saved, so that all limiters meet the same traffic. */
async function capacityOf(adapter, workload) {
  const words = ['capacity', adapter, workload];
  if (saved(words) === undefined) {
    save(words, await undisturbed(calibrate)(adapter, workload));
    console.error(`${words.join().toLowerCase()}: ${saved(words)} a second`);
  }
  return saved(words);
}

async function measure({ scenario, limiter, adapter }, capacity, { generator, redis, verbose }) {
  const { workload, pollers, endMs } = scenario;
  await redis.admin.flushall();
  const redisUrl = scenario.usesRedis ? redis.url : undefined;
  const server = await startServer({ adapter, limiter, workload, pollers, redisUrl, verbose });
  const attempts = await openLoop(generator, server, scenario, capacity);
  const storeFailures = redisUrl && (await server.call('storeFailures'));
  await server.stop();

  const wrong = attempts.find(({ outcome }) => !OUTCOMES.includes(outcome));
  assert.ok(!wrong, `${limiter} answered ${wrong?.outcome} in ${scenario.name}`);
  const score = CALMS.includes(scenario) ? scoreCalm : scoreSpike;
  return { ...score(attempts, capacity), storeFailures, timeline: timelineOf(attempts, capacity, endMs) };
}

async function measureAll(redis, { only = '', verbose }) {
  const isChosen = (words) => wordsOf(only).every((word) => wordsOf(words.join()).includes(word));
  const chosen = RUNS.filter(({ words }) => isChosen(words));
  const names = new Set(RUNS.map(({ scenario }) => scenario.name));
  assert.ok(
    chosen.length > 0 || isChosen(COST),
    `No run has all of '${only}'. Each has a limiter, an adapter and one of: ${[...names].join(' ')} cost`,
  );
  const generator = startGenerator();
  for (const run of chosen) {
    const capacity = await capacityOf(run.adapter, run.scenario.loadedAs ?? run.scenario.workload);
    const result = await undisturbed(measure)(run, capacity, { generator, redis, verbose });
    save(run.words, result);
    if (verbose) console.log(timelineText(result.timeline));
    console.log(lineOf(run.words.join().toLowerCase(), result));
  }
  await generator.stop();
  if (isChosen(COST)) {
    save(COST, await measureCost('Fastify'));
    console.log(costText(saved(COST)));
  }
}

function images() {
  const names = { none: 'No limiter', maxInFlight: 'A well-chosen maxInFlight', auto: "capacity: 'auto'" };
  const series = Object.entries(names).map(([limiter, name]) => ({
    name,
    timeline: saved([limiter, 'Fastify', 'plain,pool,3x,kept'])?.timeline,
  }));
  if (series.some(({ timeline }) => !timeline)) return {};
  return { 'spike.svg': plotSpike('Three times the capacity arrives at a pool of ten connections', series) };
}

export async function overload(redis, options) {
  const { only, stored, write } = options;
  if (!only && !stored) forgetAll();
  if (!stored) await measureAll(redis, options);
  // A few runs have said it all in their own lines.
  if (only && !stored && !write) return { text: '' };
  return { text: tables(), images: images() };
}
