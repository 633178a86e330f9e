import { expect, test } from '@jest/globals';
import { useSimulator } from './support/simulator.js';
import { missesOf } from './workloads/judge.js';

const simulator = useSimulator();

/** In the last, a slow route overtakes the queue of a quick one on their shared pool. */
const SEEDS = [...Array.from({ length: 36 }, (_, n) => n + 1), 820];
/** The parts of the property that 'auto' does not meet yet, by seed. docs/capacity.md has the reasons. */
const KNOWN_MISSES = { 27: ['fixed'], 32: ['route'] };

test.each(SEEDS)(
  "on the workload of seed %i, 'auto' has only the known misses",
  async (seed) => {
    const report = await simulator.judge(seed);
    expect(report.total[0]).toBeGreaterThan(0);
    expect(missesOf(report)).toEqual(KNOWN_MISSES[seed] ?? []);
  },
  120_000,
);
