// A job of five windows' worth of calls, 50 at a time, through each client and against each contract.
import got from 'got';
import ky from 'ky';
import { ietfContract, laravelContract, scopedContract } from 'nestjs-scoped-rate-limit';
import { createRateLimitedFetch } from 'nestjs-scoped-rate-limit/client';
import assert from 'node:assert/strict';
import { setTimeout } from 'node:timers/promises';
import { startServer } from './server.js';

export const JOB = { limit: 120, windowMs: 4000, windows: 5, concurrency: 50, handlerMs: 10, attempts: 5 };
export const OURS = 'This package';

const headers = { authorization: 'Bearer benchmark' };
const policy = (by, limit = JOB.limit) => ({ by, limit, windowMs: JOB.windowMs });
const policies = { ip: policy('ip'), token: policy('token') };

/** The client takes a number in a path for a parameter, and a name for another route. */
const byName = (index) => `n${index}`;

const SERVERS = [
  { name: 'scoped', contract: scopedContract(), policies },
  {
    name: 'scoped, lower token limit',
    contract: scopedContract(),
    policies: { ...policies, ip: policy('ip', 10 * JOB.limit) },
  },
  {
    name: 'scoped, three routes',
    contract: scopedContract(),
    policies,
    idOf: (index) => byName(index % 3),
  },
  { name: 'Laravel', contract: laravelContract(), policies: { api: policy('bearer') } },
  { name: 'IETF draft 11', contract: ietfContract({ draft: 11 }), policies },
  {
    name: 'IETF draft 11, 200 at a time',
    contract: ietfContract({ draft: 11 }),
    policies,
    concurrency: 200,
  },
  { name: 'IETF draft 12', contract: ietfContract({ draft: 12 }), policies },
  {
    name: 'IETF draft 12, a route for each call',
    contract: ietfContract({ draft: 12 }),
    policies,
    idOf: byName,
  },
];

/** Each client gets the same attempts and timeout, and honours Retry-After. The rest is its defaults. */
const CLIENTS = {
  [OURS]() {
    const client = createRateLimitedFetch({ maxAttempts: JOB.attempts, timeoutMs: 60_000 });
    return async (url) => (await client(url, { headers })).json();
  },
  ky() {
    const client = ky.create({ headers, retry: { limit: JOB.attempts - 1 }, timeout: 60_000 });
    return (url) => client(url).json();
  },
  got() {
    const client = got.extend({ headers, retry: { limit: JOB.attempts - 1 }, timeout: { request: 60_000 } });
    return (url) => client(url).json();
  },
};

async function measure({ name, idOf = String, concurrency = JOB.concurrency, ...options }, clientName) {
  const statuses = [];
  const server = await startServer(
    options,
    ({ params }) => setTimeout(JOB.handlerMs, { id: params.id }),
    (_request, response) => response.on('finish', () => statuses.push(response.statusCode)),
  );
  const call = CLIENTS[clientName]();
  const calls = JOB.windows * JOB.limit;
  let [next, completed] = [0, 0];

  async function work() {
    for (let index = next++; index < calls; index = next++) {
      const id = idOf(index);
      const body = await call(`${server.url}/${id}`).catch(() => undefined);
      if (body === undefined) continue;
      assert.deepEqual(body, { id }, `${clientName} got the wrong answer`);
      completed += 1;
    }
  }

  const start = performance.now();
  await Promise.all(Array.from({ length: concurrency }, work));
  const elapsedMs = performance.now() - start;
  await server.close();

  const refused = statuses.filter((status) => status === 429).length;
  assert.equal(
    statuses.length - refused,
    completed,
    'The server and the client disagree on what got through',
  );
  assert(
    elapsedMs >= (Math.ceil(completed / JOB.limit) - 1) * JOB.windowMs,
    'The server did not keep its limit',
  );

  console.error(`${name}, ${clientName}: ${completed} done, ${refused} refused, ${Math.round(elapsedMs)} ms`);
  return { client: clientName, calls, completed, refused, elapsedMs };
}

/** Six jobs run side by side, each against a server of its own: they spend their time waiting. */
export async function compareJobs() {
  const results = [];
  // The second three start half a window later, so that their bursts do not slow those of the first.
  const onServer = (server, at) =>
    Object.keys(CLIENTS).map((client) =>
      setTimeout((at * JOB.windowMs) / 2).then(() => measure(server, client)),
    );
  for (let first = 0; first < SERVERS.length; first += 2)
    results.push(...(await Promise.all(SERVERS.slice(first, first + 2).flatMap(onServer))));
  return results;
}
