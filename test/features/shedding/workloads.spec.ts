import { expect, test } from '@jest/globals';
import { useSimulator } from './support/simulator.js';
import { missesOf } from './workloads/judge.js';

const simulator = useSimulator();

/**
 * In 739, 820 and 1880, a slow route overtakes the queue of a quick one on their shared pool. In 1896, the app without a
 * limit does well on an overloaded CPU, since kept connections overtake new ones. In 3105, a limit has to start afresh.
 * In 3040, a dependency's latency steps up during a surge. In 1017, a backlog grows after a jump to several seconds.
 */
const SEEDS = [...Array.from({ length: 36 }, (_, n) => n + 1), 739, 820, 1017, 1880, 1896, 3040, 3105];
/** The parts of the property that 'auto' does not meet, by seed. docs/capacity.md has the reasons. */
const KNOWN_MISSES = {
  4: ['total', 'route'],
  14: ['recovery'],
  27: ['fixed'],
  32: ['route'],
  35: ['recovery'],
};

test.each(SEEDS)(
  "on the workload of seed %i, 'auto' has only the known misses",
  async (seed) => {
    const report = await simulator.judge(seed);
    expect(report.total[0]).toBeGreaterThan(0);
    expect(missesOf(report)).toEqual(KNOWN_MISSES[seed] ?? []);
  },
  120_000,
);
