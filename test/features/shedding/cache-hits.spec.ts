import { describe, expect, test } from '@jest/globals';
import { isAtOnce } from '../../../lib/features/shedding/cache-hits.js';
import { figuresOf, useSimulator } from './support/simulator.js';
import { Random } from './workloads/random.js';

test.each([
  ['is far below the usual latency', { unloadedMs: 100, recentMs: 100 }, false, true],
  ['overtakes a backlog', { unloadedMs: 10, recentMs: 2000 }, true, true],
  ['follows a backlog that has just cleared', { unloadedMs: 10, recentMs: 2000 }, false, false],
  ['overtakes requests that are only a little slower', { unloadedMs: 10, recentMs: 10 }, true, false],
])('a request of 1 ms that %s', (_name, latencies, hasOvertaken, isHit) => {
  expect(isAtOnce(1, hasOvertaken, latencies)).toBe(isHit);
});

describe('an overloaded pool behind a cache', () => {
  const simulator = useSimulator();
  /** Four connections that are each held for 80 ms finish 50 misses a second. */
  const MISSES = 50;
  const LASTING = [12_000, 18_000];

  /** The share of the requests that are served in time, once the overload has lasted. */
  async function servedOf(seed, hitShare, times) {
    const perSecond = MISSES / (1 - hitShare);
    const workload = {
      seed,
      endMs: 20_000,
      resources: { pool: { size: 4 } },
      routes: [
        {
          resource: 'pool',
          latencyMs: 80,
          spread: 'even',
          hitShare,
          perSecond: perSecond / 2,
          patienceMs: 3000,
        },
      ],
      disturbances: [
        { type: 'surge', route: 0, perSecond: (times - 0.5) * perSecond, fromMs: 6000, toMs: 20_000 },
      ],
    };
    return figuresOf(await simulator.run(workload, 'auto'), LASTING);
  }

  test.each([1, 2, 3, 4, 5, 6])(
    'serves its capacity if that is more than the hits (seed %i)',
    async (seed) => {
      const random = new Random(seed);
      const times = random.between(1.5, 3);
      const hitShare = random.between(0.25, 0.55) / times;
      const { perSecond } = await servedOf(seed, hitShare, times);
      expect(perSecond).toBeGreaterThan((0.85 * MISSES) / (1 - hitShare));
    },
  );

  test.each([1, 2, 3, 4, 5, 6])('serves all hits if they are more than that (seed %i)', async (seed) => {
    const random = new Random(seed);
    const times = random.between(2, 6);
    const hitShare = random.between(1.1, 1.6) / times;
    const { inTime, shed } = await servedOf(seed, hitShare, times);
    expect(shed).toBe(0);
    expect(inTime).toBeCloseTo(hitShare, 1);
  });

  test('serves the hits of one route while another overloads the pool too', async () => {
    const route = { resource: 'pool', patienceMs: 2000 };
    const surge = { type: 'surge', fromMs: 4000, toMs: 20_000 };
    const workload = {
      endMs: 20_000,
      resources: { pool: { size: 10 } },
      routes: [
        { ...route, latencyMs: 200, perSecond: 20, spread: 'cached' },
        { ...route, latencyMs: 100, perSecond: 5 },
      ],
      disturbances: [
        { ...surge, route: 0, perSecond: 60 },
        { ...surge, route: 1, perSecond: 150 },
      ],
    };
    for (let seed = 1; seed <= 3; seed++) {
      const results = await simulator.run({ seed, ...workload }, 'auto');
      expect(figuresOf(results, [0, Infinity], { workMs: 0 }).inTime).toBeGreaterThan(0.98);
    }
  });
});
