// A set-up's app in a process of its own, and the load on it.
import assert from 'node:assert/strict';
import { startCluster, startRedis, startWorker } from '../support/processes.js';
import { drive } from '../support/subjects.js';
import { send, wrkLoad } from '../support/wrk.js';
import { bucketsOf, requestOf } from './requests.js';
import { sendMessage, websocketLoad } from './websocket-load.js';

/** A load that is not over by then has stalled. */
const MAX_SECONDS = 120;
/** Requests that are in flight as a load ends are cut off, and may or may not count. */
const COUNT_TOLERANCE = 0.03;

const STORES = { memory: async () => undefined, Redis: () => startRedis(), Cluster: () => startCluster(3) };

/** `statusOf` sends one request, and gives the HTTP status that its answer stands for. */
const TRANSPORTS = {
  http: {
    load: wrkLoad,
    async statusOf(url, request) {
      const response = await send(url, request);
      await response.arrayBuffer();
      return response.status;
    },
  },
  graphql: {
    load: (traffic) => wrkLoad({ ...traffic, status: 200 }),
    async statusOf(url, request) {
      const { data, errors } = await (await send(url, request)).json();
      return data?.ping ? 200 : errors[0].extensions.status;
    },
  },
  websocket: { load: websocketLoad, statusOf: sendMessage },
};

/** Every request must have been charged to each of its policies, and refunded by those that refund. */
async function checkCounts({ setup, worker, statusOf }) {
  const { received, used } = await worker.call('usedByAll');
  for (const [policy, units] of Object.entries(used)) {
    const expected = setup.refunded.includes(policy) ? 0 : received;
    assert.ok(
      Math.abs(units - expected) <= COUNT_TOLERANCE * received,
      `${setup.name}: after ${received} requests, '${policy}' has counted ${units}.`,
    );
  }

  // A refund leaves no trace, so look at a new caller's buckets while its handler runs.
  const newCaller = setup.traffic.callers;
  await worker.call('watchCaller', newCaller);
  assert.equal(await statusOf(newCaller), 200);
  const oneEach = Object.fromEntries(bucketsOf(setup, newCaller).map(({ name }) => [name, 1]));
  assert.deepEqual(await worker.call('usedInHandler'), oneEach);
}

/** `load(until)` keeps the app busy until that function resolves. `stop` checks that the limiter was counting. */
export async function startServer(setup, { adapter, hasLimiter }) {
  const worker = startWorker(new URL('worker.js', import.meta.url));
  const redis = hasLimiter ? await STORES[setup.store]() : undefined;
  const { url, startup } = await worker.call('start', {
    name: setup.name,
    adapter,
    hasLimiter,
    redisUrl: redis?.url,
  });

  const { callers } = setup.traffic;
  const transport = TRANSPORTS[setup.app.transport];
  const statusOf = (n) => transport.statusOf(url, requestOf(setup, n));
  const status = hasLimiter && setup.isRefused ? 429 : 200;
  if (status === 429) await drive(callers, 16, async (n) => assert.equal(await statusOf(n), 200));
  const run = await transport.load({ url, callers, status, requestOf: (n) => requestOf(setup, n) });

  return {
    setup,
    worker,
    url,
    startup,
    load: (until) => run({ seconds: MAX_SECONDS, until }),
    async stop() {
      if (hasLimiter && !setup.isRefused) await checkCounts({ setup, worker, statusOf });
      else assert.equal(await statusOf(0), status);
      await worker.stop();
      await redis?.stop();
    },
  };
}
