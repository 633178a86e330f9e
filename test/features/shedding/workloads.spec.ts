import { expect, test } from '@jest/globals';
import { useSimulator } from './support/simulator.js';
import { missesOf } from './workloads/judge.js';

const simulator = useSimulator();

/**
 * In 820, a slow route overtakes the queue of a quick one on their shared pool. In 1896, the app without a limit does
 * well on an overloaded CPU, since kept connections overtake new ones.
 */
const SEEDS = [...Array.from({ length: 36 }, (_, n) => n + 1), 820, 1896];
/** The parts of the property that 'auto' does not meet yet, by seed. docs/capacity.md has the reasons. */
const KNOWN_MISSES = { 32: ['route'] };

test.each(SEEDS)(
  "on the workload of seed %i, 'auto' has only the known misses",
  async (seed) => {
    const report = await simulator.judge(seed);
    expect(report.total[0]).toBeGreaterThan(0);
    expect(missesOf(report)).toEqual(KNOWN_MISSES[seed] ?? []);
  },
  120_000,
);
