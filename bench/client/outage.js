// 500 senders, each with one webhook, find the receiver down and come back when it tells them to.
import { createRateLimitedFetch, RetryGaveUpError } from 'nestjs-scoped-rate-limit/client';
import assert from 'node:assert/strict';
import { setTimeout } from 'node:timers/promises';
import { startServer } from './server.js';

export const OUTAGE = { senders: 500, outageMs: 8000, maxInFlight: 25, handlerMs: 200, resendAfterMs: 2000 };
const MAX_ROUNDS = 10;

const SCENARIOS = [
  { name: 'No jitter', clientJitter: false, serverJitter: false },
  { name: 'Client jitter', clientJitter: true, serverJitter: false },
  { name: 'Client and server jitter', clientJitter: true, serverJitter: true },
];

/** The limiter always jitters the wait of a 503. This makes it send `seconds`, as a server without jitter would. */
function fixRetryAfter(response, seconds) {
  const writeHead = response.writeHead.bind(response);
  response.writeHead = (...args) => {
    if (response.statusCode === 503) response.setHeader('Retry-After', seconds);
    return writeHead(...args);
  };
}

/** Sends one event until it is accepted. Giving up leaves it with the sender, to be resent under the same key. */
async function deliver(client, url, id) {
  for (let gaveUp = 0; gaveUp < MAX_ROUNDS; gaveUp += 1) {
    try {
      const response = await client(url, { method: 'POST', headers: { 'idempotency-key': id }, body: id });
      assert.deepEqual(await response.json(), { id });
      return;
    } catch (error) {
      if (!(error instanceof RetryGaveUpError)) throw error;
      assert.equal(error.idempotencyKey, id);
      await setTimeout(Math.max(OUTAGE.resendAfterMs, error.retryAfterMs ?? 0));
    }
  }
  throw new Error(`Event ${id} did not get through in ${MAX_ROUNDS} rounds.`);
}

async function measure({ name, clientJitter, serverJitter }) {
  const arrivals = [];
  const received = [];
  let down = true;

  const server = await startServer(
    {
      // All the senders have the loopback address, so its limit is put out of the way.
      policies: { ip: { by: 'ip', limit: 1_000_000 } },
      capacity: { maxInFlight: OUTAGE.maxInFlight },
    },
    async ({ headers }) => {
      const id = headers['idempotency-key'];
      received.push(id);
      return setTimeout(OUTAGE.handlerMs, { id });
    },
    (_request, response) => {
      arrivals.push(performance.now());
      if (!serverJitter) fixRetryAfter(response, down ? OUTAGE.outageMs / 1000 : 1);
    },
  );

  server.limiter.setMaintenance(true, { retryAfterMs: OUTAGE.outageMs });
  const start = performance.now();
  const recovery = setTimeout(OUTAGE.outageMs).then(() => server.limiter.setMaintenance((down = false)));

  const ids = Array.from({ length: OUTAGE.senders }, (_, index) => `event-${index}`);
  const client = () => createRateLimitedFetch({ random: clientJitter ? Math.random : () => 0 });
  await Promise.all(ids.map((id) => deliver(client(), `${server.url}/webhooks`, id)));
  const elapsedMs = performance.now() - start;
  await recovery;
  await server.close();
  assert.deepEqual(received.toSorted(), ids.toSorted(), 'Each event must be handled exactly once');
  assert.ok(arrivals.length > ids.length, 'The refused requests must be counted too');

  const perSecond = Array(Math.ceil(elapsedMs / 1000)).fill(0);
  for (const at of arrivals) perSecond[Math.floor((at - start) / 1000)] += 1;
  return {
    name,
    perSecond,
    peak: Math.max(...perSecond.slice(OUTAGE.outageMs / 1000)),
    requests: arrivals.length,
    drainMs: elapsedMs - OUTAGE.outageMs,
  };
}

export async function compareOutages() {
  const results = [];
  for (const scenario of SCENARIOS) {
    console.error(`Outage: ${scenario.name}`);
    results.push(await measure(scenario));
  }
  return results;
}
