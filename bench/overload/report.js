// A run as one line, and the saved results as tables.
import { ADAPTERS } from '../support/only.js';
import { fixed, median, spread, table } from '../support/figures.js';
import { CALMS, SPIKE, SPIKES, TENANTS } from './cases.js';
import { saved } from './results.js';

/** A generator that sent one call in a hundred later than this has fallen behind. */
const MAX_LATE_MS = 25;
/** A failure this close to the end of a run leaves the recovery unproven. */
const MIN_RECOVERED_MS = 200;

const HEADINGS = {
  none: 'No limiter',
  maxInFlight: '`maxInFlight`',
  'under-pressure': 'under-pressure',
  auto: "`'auto'`",
};

const fellBehind = ({ lateMs }) => lateMs > MAX_LATE_MS;

function recovery(ms) {
  const longest = SPIKE.endMs - SPIKE.toMs - MIN_RECOVERED_MS;
  return ms > longest ? `>${longest}` : fixed(ms);
}

/** Rounds down, so that 100 means all. */
const percent = (value, digits = 0) => fixed(Math.floor(value * 10 ** digits) / 10 ** digits, digits);

export function lineOf(name, result) {
  const part = (label, value, show) => (value === undefined ? [] : `${label} ${show(value)}`);
  const share = (value) => `${percent(value, 1)}%`;
  const ms = (value) => `${fixed(value)} ms`;
  const figures = [
    part('goodput', result.goodput, share),
    part('critical', result.critical, share),
    part('light', result.light, share),
    part('p99', result.p99Ms, ms),
    part('recovery', result.recoveryMs, (value) => `${recovery(value)} ms`),
    `503s ${result.refused}/${result.sent}`,
    `timeouts ${result.timeouts}`,
    result.errors > 0 ? `broken connections ${result.errors}` : [],
    result.storeFailures > 0 ? `store failures ${result.storeFailures}` : [],
    `late ${ms(result.lateMs)}${fellBehind(result) ? ' (THE GENERATOR FELL BEHIND)' : ''}`,
  ];
  return `${name.padEnd(46)} ${figures.flat().join(', ')}`;
}

export function timelineText(timeline) {
  const columns = {
    ms: (step) => step.fromMs,
    sent: (step) => step.sent,
    '200s': (step) => step.served,
    '503s': (step) => step.refused,
    timeouts: (step) => step.timeouts,
    critical: (step) => `${step.criticalServed}/${step.criticalSent}`,
    'p99 ms': (step) => step.p99Ms?.toFixed() ?? '',
    goodput: (step) => `${fixed(step.goodput)}%`,
    'late ms': (step) => step.lateMs?.toFixed() ?? '',
  };
  const rows = timeline.map((step) => Object.values(columns).map((read) => read(step)));
  return [Object.keys(columns), ...rows]
    .map((cells) => cells.map((cell) => `${cell}`.padStart(9)).join(''))
    .join('\n');
}

export const adaptersOf = ({ isOnEveryAdapter }, limiter) =>
  isOnEveryAdapter && limiter === 'auto' ? ADAPTERS : ['Fastify'];

function cell({ name }, limiter, show, adapter = 'Fastify') {
  const result = saved([limiter, adapter, name]);
  return result ? `${show(result)}${fellBehind(result) ? '†' : ''}` : '';
}

const byLimiter = (scenario, show) =>
  Object.fromEntries(
    Object.keys(HEADINGS).map((limiter) => [HEADINGS[limiter], cell(scenario, limiter, show)]),
  );

function spikeRow(scenario) {
  const shares = ({ goodput, critical }) => `${percent(goodput)}/${percent(critical)}`;
  const others = ADAPTERS.filter((adapter) => adapter !== 'Fastify');
  return {
    'Goodput/critical, %': scenario.title,
    ...byLimiter(scenario, shares),
    ...Object.fromEntries(
      others.map((adapter) => [`On ${adapter}`, cell(scenario, 'auto', shares, adapter)]),
    ),
    'p99/recovery, ms': cell(
      scenario,
      'auto',
      (it) => `${it.p99Ms?.toFixed() ?? '–'}/${recovery(it.recoveryMs)}`,
    ),
  };
}

function calmText() {
  const resultsOf = (limiter) => CALMS.flatMap(({ name }) => saved([limiter, 'Fastify', name]) ?? []);
  const failedBy = (limiter) =>
    fixed(resultsOf(limiter).reduce((sum, it) => sum + it.refused + it.timeouts + it.errors, 0));
  return (
    `In ${resultsOf('auto').length} disturbances without overload, such as pauses and bursts, \`'auto'\` failed ` +
    `${failedBy('auto')} requests and under-pressure ${failedBy('under-pressure')}.`
  );
}

export function costText({ defaultMicros, overDefault, overMaxInFlight }) {
  const times = (byPair) => spread(byPair.flat(), 2, byPair.map(median));
  return (
    `With \`'auto'\`, a request that does not queue takes ${times(overDefault)} times the default's ` +
    `${fixed(defaultMicros)} µs of CPU, and ${times(overMaxInFlight)} times that of \`maxInFlight\`.`
  );
}

export function tables() {
  const light = (scenario, limiter) => cell(scenario, limiter, (result) => percent(result.light));
  const tenants = TENANTS.map((scenario) => ({
    'Light clients served in time, %': scenario.title,
    "`'auto'`": light(scenario, 'auto'),
    'The three others': scenario.peers.map((limiter) => light(scenario, limiter)).join('/'),
  }));
  const all = [SPIKES.map(spikeRow), tenants].map(table);
  if (all.join().includes('†'))
    all.push(`† The load generator sent over 1% of the requests more than ${MAX_LATE_MS} ms late.`);
  const cost = saved(['auto', 'Fastify', 'cost']);
  return [...all, calmText(), ...(cost ? [costText(cost)] : [])].join('\n\n');
}
