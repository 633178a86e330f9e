// The calls and bytes of a request. They are taken over a number of requests, so the machine's speed has no part in them.
import { fixed, table } from '../support/figures.js';

/** Enough for every caller to have its buckets, and for V8 to optimise the request path. */
const WARM_UP_REQUESTS = Number(process.env.WARM_UP ?? 20_000);
const REQUESTS = { bytes: 10_000, bytesByFunction: 5000, callsByFunction: 256 };
const CALL_WINDOWS = 5;
/** A GraphQL request takes several times as long as any other. */
const scaled = ({ setup }, count) => (setup.app.transport === 'graphql' ? count / 4 : count);

/** Less than this in a request is a timer's work, or an error of sampling. */
const MIN_CALLS = 0.05;
const MIN_BYTES = 16;

const sum = (totals) => totals.reduce((total, { amount }) => total + amount, 0);

export const warmUp = (server, times = 1) =>
  server.load(() => server.worker.call('awaitRequests', Math.ceil(scaled(server, times * WARM_UP_REQUESTS))));

/** The instrument's reading of each window, per request. */
async function perRequest(server, instrument, windows = 1) {
  const count = scaled(server, REQUESTS[instrument]);
  const { result } = await server.load(() => server.worker.call('measure', { instrument, count, windows }));
  return result.map((reading) => {
    if (typeof reading === 'number') return reading / count;
    for (const total of Object.values(reading)) total.amount /= count;
    return reading;
  });
}

/** What a warm server allocates for a request. */
export async function allocationsOf(server, { byFunction }) {
  const [bytes] = await perRequest(server, 'bytes');
  const [totals] = byFunction ? await perRequest(server, 'bytesByFunction') : [{}];
  return { bytes, byFunction: totals };
}

/**
 * The calls of the lowest window, in which no timer such as the store's sweep has run. Where requests wait, some cross
 * a window's edges, so it takes the median. It leaves the server slow, and so comes after all else.
 */
export async function callsOf(server) {
  const windows = await perRequest(server, 'callsByFunction', CALL_WINDOWS);
  windows.sort((a, b) => sum(Object.values(a)) - sum(Object.values(b)));
  const { store, options } = server.setup;
  const requestsWait = store !== 'memory' || options.capacity !== undefined;
  return windows[requestsWait ? (CALL_WINDOWS - 1) / 2 : 0];
}

const tens = (bytes) => fixed(10 * Math.round(bytes / 10));

/** `allocations` and `baseline` are those of the app with and without the limiter. */
export function workColumns({ calls, allocations, baseline }) {
  const totals = Object.values(calls);
  return {
    Calls: fixed(sum(totals)),
    'Bytes in the library': tens(sum(Object.values(allocations.byFunction).filter((it) => it.isLibrary))),
    'Bytes over no limiter': tens(allocations.bytes - baseline.bytes),
  };
}

/** The library's functions, and then those outside it that allocate more or less than with no limiter. */
export function listFunctions({ calls, allocations, baseline }) {
  const functions = Object.entries({ ...baseline.byFunction, ...allocations.byFunction, ...calls })
    .map(([name, { isLibrary }]) => ({
      name,
      isLibrary,
      calls: calls[name]?.amount ?? 0,
      bytes: (allocations.byFunction[name]?.amount ?? 0) - (baseline.byFunction[name]?.amount ?? 0),
    }))
    .sort((a, b) => b.bytes - a.bytes || b.calls - a.calls);

  const list = (heading, group) => {
    const total = fixed(group.reduce((bytes, it) => bytes + it.bytes, 0));
    const rows = group
      .filter((it) => it.calls >= MIN_CALLS || Math.abs(it.bytes) >= MIN_BYTES)
      .map((it) => ({
        Bytes: fixed(it.bytes).padStart(6),
        Calls: (it.isLibrary ? fixed(it.calls, 1) : '').padStart(5),
        Function: it.name,
      }));
    return `${heading}: ${total} bytes\n\n${rows.length > 0 ? table(rows) : ''}\n`;
  };
  const inside = functions.filter(({ isLibrary }) => isLibrary);
  const outside = functions.filter(({ isLibrary }) => !isLibrary);
  return `${list('In the library', inside)}\n${list('Elsewhere, over no limiter', outside)}`;
}
