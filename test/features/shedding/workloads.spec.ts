import { expect, test } from '@jest/globals';
import { useSimulator } from './support/simulator.js';
import { missesOf } from './workloads/judge.js';

const simulator = useSimulator();

const SEEDS = [
  ...Array.from({ length: 36 }, (_, n) => n + 1),
  // A slow route overtakes the queue of a quick one on their shared pool.
  ...[739, 820, 1880],
  // A backlog grows after the latency has jumped to several seconds.
  1017,
  // The app without a limit does well on an overloaded CPU, since kept connections overtake new ones.
  1896,
  // A dependency's latency steps up during a surge.
  3040,
  // A limit has to start afresh.
  3105,
  // A slow route could keep a shared pool to itself.
  4983,
  // One client sends most requests of a backlog that can clear in time.
  6118,
  // A background job makes the turns of a busy event loop long.
  11_587,
];
/** The parts of the property that 'auto' does not meet, by seed. docs/capacity.md lists these causes. */
const KNOWN_MISSES = {
  // Beside a background job, a request that queues is a turn later.
  4: ['total', 'route'],
  // Cache hits outweigh a limit, so the backlog outlasts the surge.
  14: ['recovery'],
  35: ['recovery'],
  // The pool is overloaded from startup, which hides its usual latency.
  27: ['fixed'],
  // A slow route overtakes the queue.
  32: ['route'],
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
