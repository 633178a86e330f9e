// From a seed to a workload, in the form that `requests.js` describes.
import { Random } from './random.js';

export const MAX_WAIT_MS = 5000;
const MAX_LATENCY_MS = 5000;
/** These keep a run short. */
const CALM_REQUESTS = 1200;
const EXTRA_REQUESTS = 2500;

const sum = (values) => values.reduce((total, value) => total + value, 0);

function routeOf(random, earlier) {
  const kind = random.pick(['cpu', 'wait', 'pool', 'pool', 'pool']);
  const latencyMs = kind === 'cpu' ? random.scaled(1, 50) : random.scaled(1, MAX_LATENCY_MS);
  const pools = earlier.filter((route) => route.kind === 'pool');
  const isShared = kind === 'pool' && pools.length > 0 && random.chance(0.5);
  const patienceMs = Math.max(random.scaled(1000, 20_000), latencyMs * random.between(3, 6));
  return {
    kind,
    resource: kind === 'cpu' ? 'cpu' : isShared ? random.pick(pools).resource : `${kind} ${earlier.length}`,
    latencyMs,
    spread: random.pick(['none', 'even', 'exponential']),
    cpuMs: kind !== 'cpu' && random.chance(0.25) ? random.scaled(0.2, 3) : 0,
    perSecond: random.scaled(3, 60),
    patienceMs,
    patientShare: random.chance(0.3) ? random.between(0.1, 0.9) : 0,
    priority: random.chance(0.15) ? random.pick(['critical', 'low']) : 'normal',
  };
}

/** How many connections, or cores, some routes keep busy in calm times. */
const demandOf = (routes) => sum(routes.map(({ perSecond, latencyMs }) => (perSecond * latencyMs) / 1000));

/** Scales the calm traffic to the length of the run, and sizes each pool for it. */
function resourcesOf(random, routes, endMs) {
  const scale = (chosen, factor) => chosen.forEach((route) => (route.perSecond *= Math.min(1, factor)));
  const users = (resource) => routes.filter((route) => route.resource === resource);
  scale(routes, CALM_REQUESTS / sum(routes.map(({ perSecond }) => (perSecond * endMs) / 1000)));
  scale(users('cpu'), 0.5 / demandOf(users('cpu')));
  const resources = {};
  for (const { kind, resource } of routes) {
    const demand = demandOf(users(resource));
    const size = { cpu: 1, wait: Infinity, pool: Math.ceil(demand / random.between(0.3, 0.7)) }[kind];
    resources[resource] ??= { size, use: demand / size };
  }
  return resources;
}

/** Extra traffic on some or all routes of a resource, which takes it to `times` its capacity if that can be run. */
function surgeOf(random, { routes, resources }, resource, span, times) {
  const users = routes.filter((route) => route.resource === resource);
  const chosen = random.chance(0.5) ? users : [random.pick(users)];
  const { size, use } = resources[resource];
  const wanted = size === Infinity ? 4 * times : (size * (times - use)) / demandOf(chosen);
  const calmRequests = (sum(chosen.map(({ perSecond }) => perSecond)) * (span.toMs - span.fromMs)) / 1000;
  const factor = Math.min(wanted, EXTRA_REQUESTS / calmRequests);
  const rampMs = random.chance(0.35) ? (span.toMs - span.fromMs) / 4 : 0;
  return chosen.map((route) => {
    const perSecond = factor * route.perSecond;
    return { type: 'surge', route: routes.indexOf(route), perSecond, rampMs, ...span };
  });
}

function disturbanceOf(random, workload, window) {
  const { routes, unitMs } = workload;
  const route = Math.floor(random.between(0, routes.length));
  const { resource } = routes[route];
  const fromMs = random.between(window.fromMs, window.toMs - unitMs);
  const lasting = (ms) => ({ fromMs, toMs: Math.min(window.toMs, fromMs + ms) });
  const span = lasting(unitMs * random.between(1, 10));
  return random.pick([
    () => surgeOf(random, workload, resource, span, random.scaled(0.9, 8)),
    () => surgeOf(random, workload, resource, span, random.scaled(0.9, 8)),
    () => ({ type: 'batches', route, size: random.scaled(20, 600), everyMs: Infinity, ...lasting(1) }),
    () => ({
      type: 'batches',
      route,
      size: random.scaled(5, 60),
      everyMs: unitMs * random.between(0.5, 2),
      ...span,
    }),
    () => ({ type: 'stall', resource, ...lasting(random.scaled(300, 6000)) }),
    () => ({
      type: 'slowdown',
      resource,
      factor: random.scaled(1.5, 30),
      rampMs: random.pick([0, 0, 3 * unitMs]),
      ...span,
    }),
    () => ({ type: 'job', chunkMs: random.scaled(5, 200), ...span }),
  ])();
}

/**
 * More work than one resource can do, to the end of the run. It comes from more traffic where that can be run, or else
 * from slowing the resource, as far as its routes stay in the range of latencies and useful to their clients.
 */
function overloadOf(random, workload, span) {
  const { routes, resources } = workload;
  const bounded = Object.keys(resources).filter((name) => resources[name].size < Infinity);
  if (bounded.length === 0) return [];
  const resource = random.pick(bounded);
  const { size, use } = resources[resource];
  const times = random.scaled(1.2, 5);
  const surges = random.chance(0.75) ? surgeOf(random, workload, resource, span, times) : [];
  const extra = demandOf(surges.map(({ route, perSecond }) => ({ ...routes[route], perSecond })));
  const room = routes.flatMap((it) =>
    it.resource === resource ? Math.min(MAX_LATENCY_MS, it.patienceMs / 3) / it.latencyMs : [],
  );
  const factor = Math.min(times / (use + extra / size), ...room);
  if (factor * (use + extra / size) < 1.1) return [];
  return factor < 1.01 ? surges : [...surges, { type: 'slowdown', resource, factor, rampMs: 0, ...span }];
}

/** Gives some workloads cache hits, rare long queries, cancellations, one heavy client or no kept connections. */
function withTraits(workload) {
  const random = new Random(-workload.seed);
  const sometimes = (value, otherwise) => (random.chance(0.15) ? value : otherwise);
  return {
    ...workload,
    routes: workload.routes.map((route) => ({
      ...route,
      spread: sometimes(random.pick(['cached', 'tail']), route.spread),
      cancelShare: sometimes(random.between(0.1, 0.7), 0),
    })),
    heavyShare: sometimes(random.between(0.2, 0.9), 0),
    closesConnections: sometimes(true, false),
  };
}

/** Two workloads in three have passing disturbances and a calm end. The third ends in a lasting overload. */
export function workloadOf(seed, random = new Random(seed)) {
  const routes = [];
  const count = random.pick([1, 1, 2, 2, 3, 4, 6]);
  while (routes.length < count) routes.push(routeOf(random, routes));
  const slowestMs = Math.max(...routes.map(({ latencyMs }) => latencyMs));
  const unitMs = Math.max(1000, slowestMs);
  const isLasting = seed % 3 === 0;
  const fromMs = unitMs * random.pick([0, 4, 4, 4, 4]);
  const window = { fromMs, toMs: fromMs + unitMs * (isLasting ? 40 : 12) };
  const judgedFromMs = isLasting ? window.toMs - 20 * unitMs : window.toMs + Math.max(5000, 10 * slowestMs);
  const endMs = isLasting ? window.toMs : judgedFromMs + 4 * unitMs;
  const workload = {
    seed,
    routes,
    unitMs,
    isLasting,
    judgedFromMs,
    endMs,
    resources: resourcesOf(random, routes, endMs),
  };
  const disturbances = isLasting
    ? overloadOf(random, workload, window)
    : Array.from({ length: random.pick([1, 1, 2, 3]) }, () => disturbanceOf(random, workload, window)).flat();
  return disturbances.length > 0 ? withTraits({ ...workload, disturbances }) : workloadOf(seed, random);
}
