// Measures one workload against the property that docs/capacity.md states.
import { MAX_WAIT_MS } from './generate.js';
import { requestsOf } from './requests.js';

const PRIORITIES = ['critical', 'normal', 'low'];
/** The fixed limits that are tried, as multiples of the requests in flight that keep every resource busy. */
const SWEEP = [0.7, 1, 1.5, 2.5];

export const isInTime = ({ status, latencyMs, ownMs }) => status === 200 && latencyMs - ownMs <= MAX_WAIT_MS;
const isShed = ({ status }) => status === 503;

function busyOf({ routes, resources, disturbances }) {
  const isDisturbed = (name) =>
    disturbances.some((it) => (it.resource ?? routes[it.route]?.resource) === name);
  const demandOf = (name) =>
    routes.reduce((sum, it) => sum + (it.resource === name ? (it.perSecond * it.latencyMs) / 1000 : 0), 0);
  const needs = Object.entries(resources).map(([name, { size }]) =>
    isDisturbed(name) && size < Infinity ? size : demandOf(name),
  );
  return needs.reduce((sum, need) => sum + need, 0);
}

/**
 * `run(workload, requests, capacity)` gives the results of one run. Each measure is a pair: how many requests 'auto'
 * has served in time, and how many the app that it is compared with has.
 */
export async function judge(workload, run) {
  const { seed, routes, isLasting, judgedFromMs } = workload;
  const requests = requestsOf(workload);
  const count = (results, test, which = () => true) =>
    results.filter((it, n) => test(it) && which(requests[n])).length;
  const isJudged = ({ at }) => at >= judgedFromMs;
  const fixed = (times) =>
    run(workload, requests, { maxInFlight: Math.ceil(times * busyOf(workload)), maxWaitMs: MAX_WAIT_MS });
  const none = await run(workload, requests, undefined);
  const auto = await run(workload, requests, 'auto');
  const versusNone = (which) => [count(auto, isInTime, which), count(none, isInTime, which)];
  const highest = Math.min(...routes.map(({ priority }) => PRIORITIES.indexOf(priority)));
  const report = {
    seed,
    total: versusNone(),
    routes: routes.flatMap(({ priority }, n) =>
      priority === PRIORITIES[highest] ? [versusNone(({ route }) => route === n)] : [],
    ),
    needlesslyShed: none.every((it, n) => isInTime(it) || requests[n].cancels) ? count(auto, isShed) : 0,
  };

  if (isLasting) {
    let best = 0;
    for (const times of SWEEP) best = Math.max(best, count(await fixed(times), isInTime, isJudged));
    return { ...report, versusFixed: [count(auto, isInTime, isJudged), best] };
  }
  const calm = { ...workload, disturbances: [] };
  const undisturbed = (await run(calm, requests.filter(isJudged), undefined)).filter(isInTime).length;
  return { ...report, afterwards: [count(auto, isInTime, isJudged), undisturbed] };
}

const shareOf = ([own, other]) => (other === 0 ? 1 : own / other);

/** The parts of the property. Each gives a report's figure, if it applies to that workload, and the least that passes. */
export const PARTS = {
  total: { least: 0.98, figureOf: ({ total }) => shareOf(total) },
  route: { least: 0.98, figureOf: ({ routes }) => Math.min(...routes.map(shareOf)) },
  needless: { least: 1, figureOf: ({ needlesslyShed, total }) => 1 - needlesslyShed / Math.max(1, total[1]) },
  fixed: { least: 0.85, figureOf: ({ versusFixed }) => versusFixed && shareOf(versusFixed) },
  recovery: { least: 0.98, figureOf: ({ afterwards }) => afterwards && shareOf(afterwards) },
};

export const missesOf = (report) =>
  Object.keys(PARTS).filter((name) => PARTS[name].figureOf(report) < PARTS[name].least);
