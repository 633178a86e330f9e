// The requests of a workload, which are the same whichever limit the app has. A workload has:
//
//   routes        { resource, latencyMs, spread, cpuMs, perSecond, patienceMs, patientShare, cancelShare, priority }
//   resources     by name, { size }: the 'cpu', a pool of connections, or a dependency of infinite size
//   disturbances  { type, fromMs, toMs, … }: surge, batches, stall, slowdown, or job
//
// Another `hitShare` of a route's requests need no work. A route that `rejectsHits` answers those with a 400.
// `keptConnections` are open before the first request. With `closesConnections`, none is used twice. One client sends
// `heavyShare` of all requests.
import { Random } from './random.js';

const CLIENTS = 2000;
/** The patient among a route's clients wait this many times as long. */
const PATIENT = 4;
/** A client that cancels, as while its user types, does so within this time. */
const CANCEL_MS = [20, 400];

const SPREADS = {
  none: () => 1,
  even: (random) => random.between(0.7, 1.3),
  exponential: (random) => random.exponential(1),
  /** Four in ten are answered from a cache. */
  cached: (random) => (random.chance(0.4) ? 0 : 1 / 0.6),
  /** One in twenty does half of all the work. */
  tail: (random) => (random.chance(0.05) ? 10 : 10 / 19),
};

/** How far a disturbance has ramped up at some time, from 0 to 1. */
export const strengthOf = ({ fromMs, toMs, rampMs = 0 }, now) =>
  now < fromMs || now >= toMs ? 0 : Math.min(1, (now - fromMs + 1e-9) / rampMs);

function* poisson(random, surge) {
  const gapMs = () => random.exponential(1000 / surge.perSecond);
  for (let at = surge.fromMs + gapMs(); at < surge.toMs; at += gapMs())
    if (random.chance(strengthOf(surge, at))) yield at;
}

function* batches(random, { fromMs, toMs, everyMs, size }) {
  for (let at = fromMs; at < toMs; at += everyMs)
    for (let n = 0; n < size; n++) yield at + random.between(0, 10);
}

export function requestsOf({ seed = 1, routes, disturbances = [], endMs, heavyShare = 0 }) {
  const calm = routes.map(({ perSecond }, route) => ({
    type: 'surge',
    route,
    perSecond,
    fromMs: 0,
    toMs: endMs,
  }));
  const requests = [...calm, ...disturbances].flatMap((source, index) => {
    const arrivals = { surge: poisson, batches }[source.type];
    if (arrivals === undefined) return [];
    const random = new Random(100 * seed + index);
    const { latencyMs, spread = 'none', patienceMs, patientShare = 0 } = routes[source.route];
    return [...arrivals(random, source)].map((at) => ({
      at,
      route: source.route,
      client: source.client ?? Math.floor(random.between(1, CLIENTS)),
      workMs: latencyMs * SPREADS[spread](random),
      patienceMs: patienceMs * (random.chance(patientShare) ? PATIENT : 1),
    }));
  });
  const random = new Random(100 * seed - 1);
  for (const request of requests) {
    if (random.chance(heavyShare)) request.client = CLIENTS;
    const { cancelShare = 0, hitShare } = routes[request.route];
    if (hitShare !== undefined && random.chance(hitShare)) request.workMs = 0;
    request.cancels = random.chance(cancelShare);
    if (request.cancels) request.patienceMs = random.between(...CANCEL_MS);
  }
  return requests.sort((one, other) => one.at - other.at);
}
