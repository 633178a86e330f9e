// A case has a `name` for --only, a `title` for the tables, and `flows(capacity)`, its traffic until `endMs`.
// `disturb(server)` runs beside the traffic. `peers` are the limiters that are measured beside 'auto'.
// All run on Fastify, and 'auto' also on the other adapters if the case `isOnEveryAdapter`.
import { setTimeout } from 'node:timers/promises';
import { batch, crowd, lasting, poll, poller, retryingCrowd, rush, steady, tenants } from './traffic.js';

export const SPIKE = { fromMs: 1000, toMs: 6000, endMs: 8000 };
export const PEERS = ['none', 'maxInFlight', 'under-pressure'];

/** The load outside a spike, as a share of the capacity. */
const CALM = 0.5;
const TROUBLE_AT_MS = 1000;
const POLLERS = 200;

const TITLES = { cpu: 'CPU', pool: 'Pool' };
const LOADS = [3, 10].flatMap((times) => ['kept', 'new'].map((mode) => ({ times, mode })));

function spike({ times = 3, draw = crowd, beside = [], ...rest }) {
  const { fromMs, toMs, endMs } = SPIKE;
  return {
    mode: 'kept',
    peers: PEERS,
    patienceMs: 1000,
    endMs,
    // Enough for every call of the spike to wait until its caller gives up.
    connections: (capacity) => times * capacity + (rest.pollers ?? 0),
    flows: (capacity) => [
      steady(draw, CALM * capacity, 0, fromMs),
      steady(draw, times * capacity, fromMs, toMs),
      steady(draw, CALM * capacity, toMs, endMs),
      ...beside,
    ],
    ...rest,
  };
}

const plain = (workload, { times, mode }) =>
  spike({
    name: `plain,${workload},${times}x,${mode}`,
    title: `${TITLES[workload]}, ${times}×, ${mode}`,
    workload,
    times,
    mode,
    isOnEveryAdapter: true,
  });

export const SPIKES = [
  ...['cpu', 'pool'].flatMap((workload) => LOADS.map((load) => plain(workload, load))),
  spike({
    name: 'hard,polls',
    title: `Pool, 3×, ${POLLERS} long polls`,
    workload: 'pool',
    pollers: POLLERS,
    beside: [batch(poller, POLLERS, 0, SPIKE.fromMs)],
  }),
  spike({ name: 'hard,await-cpu', title: 'Pool, 3×, CPU after the `await`', workload: 'await-cpu' }),
  spike({
    name: 'hard,redis',
    title: 'Pool, 3×, Redis, bodies, retries',
    workload: 'pool',
    usesRedis: true,
    draw: retryingCrowd,
  }),
];

const beside = (percent, { times, mode }, word = 'tenants') =>
  spike({
    name: `${word},${times}x,${mode}`,
    title: `One sends ${percent}%, ${times}×, ${mode}`,
    workload: 'cpu',
    times,
    mode,
    draw: tenants(percent / 100),
    peers: times === 3 && mode === 'new' ? PEERS : [],
  });

export const TENANTS = [
  ...LOADS.map((load) => beside(90, load)),
  // A tenth of ten times the capacity is all of it. Here the light tenants send what they do at three times.
  beside(97, { times: 10, mode: 'kept' }, 'tenants-97'),
];

/** These callers are patient, so that none leaves before a refusal could reach it. */
function calm({ name, share = CALM, endMs = 4000, beside = [], ...rest }) {
  return {
    name: `calm,${name}`,
    workload: 'cpu',
    mode: 'kept',
    peers: ['under-pressure'],
    patienceMs: 6000,
    endMs,
    connections: () => 800,
    flows: (capacity) => [steady(crowd, share * capacity, 0, endMs), ...beside],
    ...rest,
  };
}

async function freeze(server, ms) {
  server.signal('SIGSTOP');
  await setTimeout(ms);
  server.signal('SIGCONT');
}

const burst = (workload, mode) =>
  calm({
    name: `burst,${workload},${mode}`,
    title: `A burst of 500: ${TITLES[workload]}, ${mode}`,
    workload,
    mode,
    beside: [batch(rush, 500, TROUBLE_AT_MS)],
  });

export const CALMS = [
  calm({ name: 'cold', title: 'A cold start', mode: 'new', endMs: 2500 }),
  calm({
    name: 'pause',
    title: 'A pause of 1 s',
    disturb: (server) => setTimeout(TROUBLE_AT_MS).then(() => freeze(server, 1000)),
  }),
  calm({
    name: 'stall',
    title: 'One synchronous request of 1 s',
    beside: [batch(lasting('/stall/1000'), 1, TROUBLE_AT_MS)],
  }),
  calm({
    name: 'throttled',
    title: 'A CPU that stops for 50 ms in each 100',
    share: 0.35,
    async disturb(server) {
      await setTimeout(TROUBLE_AT_MS);
      for (let period = 0; period < 29; period++) {
        await freeze(server, 50);
        await setTimeout(50);
      }
    },
  }),
  burst('cpu', 'kept'),
  burst('cpu', 'new'),
  burst('pool', 'kept'),
  calm({
    name: 'slow',
    title: 'A dependency slows from 20 to 500 ms',
    workload: 'dependency',
    // It has no capacity of its own.
    loadedAs: 'pool',
    disturb: (server) => setTimeout(TROUBLE_AT_MS).then(() => server.call('slowDependency')),
  }),
  calm({
    name: 'polls',
    title: '400 long polls open within 2 s',
    workload: 'pool',
    endMs: 5000,
    beside: [batch(poll, 400, 500, 2500)],
  }),
  calm({
    name: 'streams',
    title: '150 event streams and 150 slow downloads',
    workload: 'pool',
    endMs: 4500,
    beside: ['/events', '/download'].map((path) => batch(lasting(path), 150, 500, 2000)),
  }),
];

export const CASES = [...SPIKES, ...TENANTS, ...CALMS];
