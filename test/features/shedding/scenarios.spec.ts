import { describe, expect, test } from '@jest/globals';
import { figuresOf, useSimulator } from './support/simulator.js';

const simulator = useSimulator();

const ALWAYS = [0, Infinity];
const UNHARMED = { inTime: 1, shed: 0 };
const route = (resource, latencyMs, perSecond, more) => ({
  resource,
  latencyMs,
  perSecond,
  patienceMs: 2000,
  ...more,
});
const surge = (route, perSecond, [fromMs, toMs], more) => ({
  type: 'surge',
  route,
  perSecond,
  fromMs,
  toMs,
  ...more,
});
const batches = (route, size, everyMs, [fromMs, toMs]) => ({
  type: 'batches',
  route,
  size,
  everyMs,
  fromMs,
  toMs,
});
const burst = (route, size, atMs) => batches(route, size, Infinity, [atMs, atMs + 1]);
const slowdown = (resource, factor, fromMs, rampMs) => ({
  type: 'slowdown',
  resource,
  factor,
  fromMs,
  toMs: Infinity,
  rampMs,
});

/** The resources are the CPU, a dependency of any size, and a pool of `poolSize`. */
const runWith = (capacity, { poolSize, ...workload }) =>
  simulator.run(
    { resources: { cpu: { size: 1 }, wait: { size: Infinity }, pool: { size: poolSize } }, ...workload },
    capacity,
  );
const run = ({ capacity = 'auto', ...workload }) => runWith(capacity, workload);

describe('an overload', () => {
  /** Two connections that are each held for 20 ms serve 100 requests a second. */
  const CAPACITY = 100;
  const SPIKE = [2000, 8000];
  const onPool = (perSecond, more) => route('pool', 20, perSecond, { patienceMs: 1000, ...more });
  const spike = (times, more, others = []) => ({
    poolSize: 2,
    endMs: 10_000,
    routes: [
      onPool(0.45 * CAPACITY, more),
      onPool(0.05 * CAPACITY, { ...more, priority: 'critical' }),
      ...others,
    ],
    disturbances: [
      surge(0, 0.95 * (times - 0.5) * CAPACITY, SPIKE),
      surge(1, 0.05 * (times - 0.5) * CAPACITY, SPIKE),
    ],
  });

  test.each([
    ['three times the capacity', spike(3), 500],
    // No client gives up here, so the wait is never cut to their patience, and comes down slowly.
    ['ten times the capacity', spike(10), 800],
    ['queries that vary', spike(3, { spread: 'exponential' }), 500],
    ['long polls beside the pool', spike(3, {}, [route('wait', 3000, 70, { patienceMs: 6000 })]), 500],
    ['a handler that uses the CPU', spike(3, { resource: 'cpu', latencyMs: 9.5 }), 500],
  ])(
    'with %s keeps the app busy and critical requests served, and then passes',
    async (_name, workload, longestMs) => {
      const results = await run(workload);
      const lasting = [4000, 8000];
      const [ordinary, critical] = [0, 1].map((route) => figuresOf(results, lasting, { route }));
      expect(ordinary.perSecond + critical.perSecond).toBeGreaterThan(0.9 * CAPACITY);
      expect(ordinary.shed).toBeGreaterThan(CAPACITY);
      expect(critical.inTime).toBe(1);
      // The last requests that are passed over are served when the spike ends.
      expect(figuresOf(results, [5000, 7000], { route: 0 }).longestMs).toBeLessThan(longestMs);
      expect(figuresOf(results, [9000, 10_000])).toMatchObject(UNHARMED);
    },
  );

  test.each([
    ['a pool', onPool(50)],
    ['the CPU', route('cpu', 9.5, 50, { patienceMs: 1000 })],
  ])(
    'of %s that could never clear in time is shed before its clients have to give up',
    async (_name, route) => {
      const disturbances = [surge(0, 950, SPIKE)];
      const results = await run({
        poolSize: 2,
        endMs: 8000,
        routes: [route],
        disturbances,
        keptConnections: 600,
      });
      const unanswered = results.filter(({ at, status }) => at < 7000 && status === undefined);
      expect(unanswered.length).toBeLessThan(0.005 * results.length);
    },
  );

  test('of the CPU after an await, on new connections, keeps critical requests served', async () => {
    const results = await run({ ...spike(3, { cpuMs: 9.5 }), poolSize: 10, closesConnections: true });
    expect(figuresOf(results, SPIKE, { route: 1 }).inTime).toBeGreaterThan(0.98);
    expect(figuresOf(results, SPIKE).perSecond).toBeGreaterThan(0.8 * CAPACITY);
  });

  test.each(['normal', 'low'])('of the CPU leaves alone a %s route that hardly uses it', async (priority) => {
    const routes = [
      route('cpu', 10, 150, { patienceMs: 10_000 }),
      route('wait', 5, 50, { patienceMs: 1000, priority }),
    ];
    const results = await run({ endMs: 20_000, routes });
    expect(figuresOf(results, ALWAYS, { route: 1 })).toMatchObject(UNHARMED);
  });

  test('costs routes the same share of their requests, whatever their rate and their clients’ patience', async () => {
    const routes = [
      route('cpu', 10, 170, { patienceMs: 1000 }),
      route('cpu', 10, 30, { patienceMs: 10_000 }),
    ];
    const results = await run({ endMs: 20_000, routes });
    for (const route of [0, 1])
      expect(figuresOf(results, [8000, 15_000], { route }).inTime).toBeCloseTo(0.5, 1);
  });

  test('passes over requests that the backlog inside the app would make late', async () => {
    const results = await run({ poolSize: 2, endMs: 30_000, routes: [onPool(120, { patienceMs: 20_000 })] });
    const served = results.filter(({ status }) => status === 200);
    expect(figuresOf(served, ALWAYS).inTime).toBeGreaterThan(0.98);
  });

  test('by a batch that would occupy the pool for half a minute is over when its clients have left', async () => {
    const routes = [route('pool', 70, 5, { patienceMs: 4000 })];
    const results = await run({ poolSize: 1, endMs: 16_000, routes, disturbances: [burst(0, 400, 4000)] });
    expect(figuresOf(results, [9000, 16_000])).toMatchObject(UNHARMED);
  });

  test.each([500, 1500, 2500])(
    'by a batch on a route of %i ms does not occupy its small pool for minutes',
    async (latencyMs) => {
      const routes = [route('pool', latencyMs, 2000 / latencyMs, { patienceMs: 4 * latencyMs })];
      const [atMs, calmMs, endMs] = [10, 30, 50].map((times) => times * latencyMs);
      const results = await run({ poolSize: 4, endMs, routes, disturbances: [burst(0, 400, atMs)] });
      expect(figuresOf(results, [calmMs, endMs])).toMatchObject(UNHARMED);
    },
  );

  describe.each(['none', 'even', 'exponential'])(
    'from a slowdown of queries whose spread is %s',
    (spread) => {
      const cases = [2, 6, 30].flatMap((poolSize) => [3.5, 5].map((factor) => [poolSize, factor]));

      test.each(cases)('keeps %i connections busy at %d times the latency', async (poolSize, factor) => {
        const perSecond = (poolSize * 1000) / 160;
        const routes = [route('pool', 160, 0.7 * perSecond, { spread, patienceMs: 17_000 })];
        const disturbances = [slowdown('pool', factor, 4000)];
        const results = await run({ poolSize, endMs: 90_000, routes, disturbances });
        expect(figuresOf(results, [30_000, 90_000]).perSecond).toBeGreaterThan((0.85 * perSecond) / factor);
      });
    },
  );

  test('of twenty routes that share a pool keeps it busy', async () => {
    const routes = Array(20).fill(route('pool', 50, 5, { spread: 'exponential' }));
    const disturbances = routes.map((_, n) => surge(n, 25, [2000, 14_000]));
    const results = await run({ poolSize: 10, endMs: 14_000, routes, disturbances });
    expect(figuresOf(results, [8000, 14_000]).perSecond).toBeGreaterThan(0.85 * 200);
  });

  test('that is there at startup is met as any other', async () => {
    const results = await run({ poolSize: 2, endMs: 6000, routes: [onPool(3 * CAPACITY)] });
    expect(figuresOf(results, [0, 6000]).perSecond).toBeGreaterThan(0.9 * CAPACITY);
  });

  test('of a twentieth does not pile up, however long it lasts', async () => {
    const results = await run({ poolSize: 2, endMs: 60_000, routes: [onPool(1.05 * CAPACITY)] });
    expect(figuresOf(results, [40_000, 60_000]).perSecond).toBeGreaterThan(0.9 * CAPACITY);
  });

  test('from a pool that slows to a fifth has its new capacity found', async () => {
    const disturbances = [slowdown('pool', 5, 2000)];
    const results = await run({ poolSize: 2, endMs: 25_000, routes: [onPool(60)], disturbances });
    expect(figuresOf(results, [15_000, 25_000]).perSecond).toBeGreaterThan(0.85 * (CAPACITY / 5));
  });

  test('from a single connection that slows to a third of its clients’ patience is served at its capacity', async () => {
    const routes = [route('pool', 70, 4.5, { patienceMs: 1350 })];
    const disturbances = [slowdown('pool', 6.5, 4000)];
    const results = await run({ poolSize: 1, endMs: 44_000, routes, disturbances });
    expect(figuresOf(results, [24_000, 44_000]).perSecond).toBeGreaterThan(0.85 * (1000 / 455));
  });

  test('from a pool that slows from 160 ms to 2 s is served at its capacity, and not by probes alone', async () => {
    const routes = [route('pool', 160, 14, { spread: 'even', patienceMs: 17_000 })];
    const disturbances = [slowdown('pool', 13, 4000)];
    for (let seed = 1; seed <= 5; seed++) {
      const results = await run({ seed, poolSize: 6, endMs: 70_000, routes, disturbances });
      expect(figuresOf(results, [40_000, 70_000]).perSecond).toBeGreaterThan(0.85 * (6000 / 2080));
    }
  });

  test('is served at its capacity again within 5 s of a stall', async () => {
    for (let seed = 1; seed <= 10; seed++) {
      const disturbances = [{ type: 'stall', resource: 'pool', fromMs: 5000, toMs: 7000 }];
      const results = await run({
        seed,
        poolSize: 5,
        endMs: 16_000,
        routes: [route('pool', 100, 120)],
        disturbances,
      });
      expect(figuresOf(results, [12_000, 15_000]).perSecond).toBeGreaterThan(45);
    }
  });

  test('of one route leaves alone another that does not use its pool', async () => {
    const results = await run({
      poolSize: 5,
      endMs: 12_000,
      routes: [route('pool', 100, 150), route('wait', 5, 50)],
    });
    expect(figuresOf(results, ALWAYS, { route: 1 })).toMatchObject(UNHARMED);
    expect(figuresOf(results, [4000, 11_000], { route: 0 }).perSecond).toBeGreaterThan(0.95 * 50);
  });

  test('of a route that takes 2 s is met too', async () => {
    const results = await run({
      poolSize: 20,
      endMs: 80_000,
      routes: [route('pool', 2000, 30, { patienceMs: 8000 })],
    });
    expect(figuresOf(results, [0, 80_000]).perSecond).toBeGreaterThan(0.85 * 10);
  });

  test('of routes that share a pool, one quick and one slow, starves neither', async () => {
    const routes = [route('pool', 10, 20, { patienceMs: 4000 }), route('pool', 300, 4, { patienceMs: 4000 })];
    const disturbances = [surge(0, 100, [5000, 40_000]), surge(1, 20, [5000, 40_000])];
    const results = await run({ poolSize: 4, endMs: 40_000, routes, disturbances });
    // The pool can do 48% of the work.
    for (const route of [0, 1])
      expect(figuresOf(results, [20_000, 40_000], { route }).inTime).toBeGreaterThan(0.3);
  });

  test('of two routes with a pool each keeps both pools busy', async () => {
    const results = await simulator.run(
      {
        resources: { small: { size: 1 }, large: { size: 10 } },
        endMs: 30_000,
        routes: [route('small', 100, 5), route('large', 50, 100)],
        disturbances: [surge(0, 45, [3000, 30_000]), surge(1, 160, [3000, 30_000])],
      },
      'auto',
    );
    expect(figuresOf(results, [15_000, 30_000], { route: 0 }).perSecond).toBeGreaterThan(0.85 * 10);
    expect(figuresOf(results, [15_000, 30_000], { route: 1 }).perSecond).toBeGreaterThan(0.85 * 200);
  });

  test('is met on a route whose first request was so slow that all others look like cache hits', async () => {
    const disturbances = [
      burst(0, 1, 0),
      { ...slowdown('pool', 400, 0), toMs: 20 },
      surge(0, 0.3 * CAPACITY, [8100, 26_000]),
      surge(0, 3 * CAPACITY, [20_000, 26_000]),
    ];
    const results = await run({ poolSize: 2, endMs: 26_000, routes: [onPool(0.001)], disturbances });
    expect(figuresOf(results, [22_000, 26_000]).perSecond).toBeGreaterThan(0.9 * CAPACITY);
  });

  test('that takes all of the CPU just to refuse is no worse than without a limit', async () => {
    const workload = { ...spike(10), ioMs: 0.6, keptConnections: 1000 };
    const [auto, none] = [await run(workload), await runWith(undefined, workload)];
    expect(figuresOf(auto, ALWAYS).inTime).toBeGreaterThan(figuresOf(none, ALWAYS).inTime);
    expect(figuresOf(auto, [9500, 10_000])).toMatchObject(UNHARMED);
  });

  test('is met although many requests get a quick 400 from the handler', async () => {
    const routes = [route('pool', 60, 20, { spread: 'cached', rejectsHits: true })];
    const results = await run({
      poolSize: 5,
      endMs: 20_000,
      routes,
      disturbances: [surge(0, 230, [4000, 20_000])],
    });
    expect(results.filter(({ status }) => status === 400).length).toBeGreaterThan(100);
    expect(figuresOf(results, [8000, 20_000]).perSecond).toBeGreaterThan(0.9 * 50);
  });

  test('leaves no limit behind for the requests that it has made very slow', async () => {
    const disturbances = [{ ...slowdown('wait', 30, 10_000, 3000), toMs: 14_000 }];
    const routes = [route('wait', 1000, 20, { patienceMs: 15_000 })];
    const results = await run({ endMs: 35_000, routes, disturbances });
    expect(figuresOf(results, [24_000, 35_000])).toMatchObject(UNHARMED);
  });

  test('sheds low requests first', async () => {
    const routes = [onPool(0.4 * CAPACITY), onPool(1, { priority: 'low' })];
    const results = await run({
      poolSize: 2,
      endMs: 8000,
      routes,
      disturbances: [surge(1, 2 * CAPACITY, SPIKE)],
    });
    expect(figuresOf(results, SPIKE, { route: 0 })).toMatchObject(UNHARMED);
    expect(figuresOf(results, SPIKE, { route: 1 }).inTime).toBeLessThan(0.4);
  });

  test.each([
    ['their own route', 0, 0.99],
    ['another route', 1, 0.99],
    ['a critical route', 2, 0.9],
  ])('by one client on %s leaves the light ones served', async (_name, flooded, share) => {
    const routes = [onPool(0.3 * CAPACITY), onPool(1), onPool(1, { priority: 'critical' })];
    const disturbances = [surge(flooded, 2.7 * CAPACITY, SPIKE, { client: 0 })];
    const results = await run({ poolSize: 2, endMs: 8000, routes, disturbances });
    const light = results.filter(({ client }) => client !== 0);
    expect(figuresOf(light, [5000, 8000], { route: 0 }).inTime).toBeGreaterThan(share);
  });

  test('by many free users sheds none of the requests of a busy customer whom priority puts first', async () => {
    const disturbances = [surge(0, 20, [0, 15_000], { client: 0 }), surge(0, 110, [2000, 15_000])];
    const workload = { poolSize: 5, endMs: 15_000, routes: [route('pool', 100, 10)], disturbances };
    const customerOf = async (capacity) =>
      figuresOf(await run({ ...workload, capacity }), ALWAYS, { client: 0 });
    expect((await customerOf('auto')).inTime).toBeLessThan(0.5);
    expect(await customerOf({ maxInFlight: 'auto', priority: true })).toMatchObject(UNHARMED);
  });
});

test('a numeric limit serves whole batches again soon after a spike', async () => {
  const results = await run({
    capacity: { maxInFlight: 5, maxWaitMs: 5000 },
    endMs: 20_000,
    routes: [route('wait', 100, 0.01)],
    disturbances: [batches(0, 20, 800, [0, 20_000]), surge(0, 100, [3000, 7000])],
  });
  expect(figuresOf(results, [4000, 7000]).inTime).toBeLessThan(0.7);
  expect(figuresOf(results, [12_000, 20_000])).toMatchObject(UNHARMED);
});

test('a numeric limit queues a burst on a quiet route, if it can be served in time', async () => {
  const results = await run({
    capacity: { maxInFlight: 50, maxWaitMs: 5000 },
    endMs: 10_000,
    routes: [route('wait', 800, 1, { patienceMs: 20_000 })],
    disturbances: [burst(0, 200, 5000)],
  });
  expect(figuresOf(results, ALWAYS)).toMatchObject(UNHARMED);
});

test.each([
  ['queue, if they use the CPU', 1, true],
  ['do not queue, if serving them costs no more than refusing them', 0.05, false],
])('requests that keep the loop busy for long %s', async (_name, latencyMs, isQueued) => {
  // With so short a wait, to queue is to be shed.
  const results = await run({
    capacity: { maxInFlight: 'auto', maxWaitMs: 1 },
    endMs: 2000,
    keptConnections: 1000,
    routes: [route('cpu', latencyMs, 1)],
    disturbances: [burst(0, 1000, 1000)],
  });
  expect(figuresOf(results, ALWAYS).shed > 0).toBe(isQueued);
});

test('clients that cancel early, as while typing, cost those that wait nothing', async () => {
  const routes = [route('wait', 300, 50, { patienceMs: 100, patientShare: 0.3 })];
  const results = await run({ endMs: 10_000, routes });
  expect(figuresOf(results, ALWAYS, { patienceMs: 400 })).toMatchObject(UNHARMED);
});

describe('nothing is shed', () => {
  const patient = (resource, latencyMs, perSecond, spread) =>
    route(resource, latencyMs, perSecond, { spread, patienceMs: 20_000 });
  const job = (chunkMs) => ({ type: 'job', chunkMs, fromMs: 0, toMs: 10_000 });

  // Two rows need kept connections: with or without a limit, Node could not accept so many new ones in time.
  test.each([
    ['beside a job that yields every 50 ms', [route('cpu', 2, 50)], [job(50)]],
    ['for a busy CPU beside a job that yields every 200 ms', [route('cpu', 5, 120)], [job(200)], 500],
    ['at startup beside a slow dependency', [patient('wait', 300, 300, 'exponential')], []],
    ['for a burst of 500 that only wait', [patient('wait', 800, 0.5)], [burst(0, 500, 8000)]],
    ['for the same on a route of 3 s', [patient('wait', 3000, 0.5)], [burst(0, 500, 8000)]],
    ['for the same with clients that wait 2 s', [route('wait', 800, 0.5)], [burst(0, 500, 8000)]],
    ['for the same on a route of 4.5 s', [patient('wait', 4500, 1)], [burst(0, 500, 9500)]],
    [
      'for the same with clients that wait 8 s',
      [route('wait', 2500, 1, { patienceMs: 8000 })],
      [burst(0, 500, 8000)],
    ],
    ['for a burst that takes a pool 4 s', [patient('pool', 20, 20, 'even')], [burst(0, 400, 2000)]],
    ['for a burst of 3,000 that takes the CPU 3 s', [patient('cpu', 1, 20)], [burst(0, 3000, 2000)], 3100],
    ['at nine tenths of the capacity', [patient('pool', 20, 90, 'exponential')], []],
    ['for a dependency that slows to 500 ms', [patient('wait', 20, 100)], [slowdown('wait', 25, 2000)]],
    [
      'for one that slows to 2 s on average',
      [patient('wait', 20, 100, 'even')],
      [slowdown('wait', 100, 2000)],
    ],
    ['for one that gets slower and slower', [patient('wait', 20, 100)], [slowdown('wait', 50, 2000, 8000)]],
    ['for long polls', [route('wait', 8000, 200, { spread: 'even', patienceMs: 60_000 })], []],
    [
      'for long polls that stop getting news',
      [route('wait', 500, 100, { patienceMs: 60_000 })],
      [slowdown('wait', 40, 3000)],
    ],
  ])('%s', async (_name, routes, disturbances, keptConnections = 0) => {
    const results = await run({ poolSize: 2, endMs: 10_000, routes, disturbances, keptConnections });
    expect(results.length).toBeGreaterThan(400);
    expect(figuresOf(results, ALWAYS)).toMatchObject(UNHARMED);
  });
});
