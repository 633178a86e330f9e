// Load shedding on generated workloads. They run on a virtual clock, so the machine does not affect the figures.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { PARTS } from '../../test/features/shedding/workloads/judge.js';
import { fixed, median, table } from '../support/figures.js';
import { track } from '../support/processes.js';

const SEEDS = Number(process.env.SEEDS ?? 1000);
/** The controller was tuned on the seeds up to 4,000. */
export const FIRST_SEED = Number(process.env.FIRST_SEED ?? 30_001);
const WORKER = new URL('../../test/features/shedding/workloads/worker.js', import.meta.url);

const LABELS = {
  total: 'Total, against no limit',
  route: 'Worst top-priority route, against no limit',
  needless: 'Not shed needlessly',
  fixed: 'Lasting overload, against the best `maxInFlight`',
  recovery: 'After a disturbance, against no disturbance',
};

const percent = (share) => `${fixed(100 * share)}%`;

export function tableOf(reports) {
  const rows = Object.entries(PARTS).map(([name, { least, figureOf }]) => {
    const judged = reports.filter((report) => figureOf(report) !== undefined);
    const worst = judged.reduce((one, other) => (figureOf(other) < figureOf(one) ? other : one));
    return {
      'Requests served in time': LABELS[name],
      Goal: percent(least),
      Median: percent(median(judged.map(figureOf))),
      'Workloads below the goal': `${judged.filter((it) => figureOf(it) < least).length} of ${fixed(judged.length)}`,
      Worst: figureOf(worst) < least ? `${percent(figureOf(worst))} (seed ${worst.seed})` : '',
    };
  });
  return table(rows);
}

export function startSimulator() {
  const worker = fork(WORKER, { serialization: 'advanced' });
  return {
    stop: track(worker),
    async judge(seed) {
      worker.send(['judge', seed]);
      return (await once(worker, 'message'))[0];
    },
  };
}

export async function workloads() {
  const reports = [];
  let next = FIRST_SEED;
  async function work() {
    const simulator = startSimulator();
    while (next < FIRST_SEED + SEEDS) reports.push(await simulator.judge(next++));
    await simulator.stop();
  }
  await Promise.all(Array.from({ length: availableParallelism() }, work));
  return { text: tableOf(reports.sort((one, other) => one.seed - other.seed)) };
}
