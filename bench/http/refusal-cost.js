// What one refused request costs the server's process, however large it is.
import assert from 'node:assert/strict';
import { connect } from 'node:net';
import { alternate, column, fixed, grid, median } from '../support/figures.js';
import { startWorker } from '../support/processes.js';

const ROUNDS = Number(process.env.ROUNDS ?? 5);

/** Sends a whole POST on a connection of its own, and hangs up on the answer's status, as curl does. */
const post = (port, path, body) =>
  new Promise((resolve, reject) => {
    const socket = connect(port, '127.0.0.1').on('error', reject);
    socket.once('data', (data) => {
      socket.destroy();
      resolve(Number(data.toString('latin1', 9, 12)));
    });
    socket.cork();
    socket.write(`POST ${path} HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\n`);
    socket.write(`Content-Length: ${body.length}\r\n\r\n`);
    socket.write(body);
    socket.uncork();
  });

const documentOf = (fields) =>
  Buffer.from(
    JSON.stringify({ query: `{${Array.from({ length: fields }, (_, n) => `a${n}:ping`).join(' ')}}` }),
  );

const upload = { path: '/upload', limit: 1, count: 150, status: 429 };
const graphql = { path: '/graphql', count: 40, status: 200, adapter: 'Express' };
const oversize = { ...graphql, count: 5, limit: 1_000_000, body: documentOf(5000) };

/** The entries of a group take turns. */
const GROUPS = [
  ...['Fastify', 'Express', 'Node'].map((adapter) => [
    { ...upload, adapter, column: adapter, name: 'Empty body', body: Buffer.alloc(0) },
    { ...upload, adapter, column: adapter, name: '10 MB body', body: Buffer.alloc(10_000_000, ' ') },
  ]),
  [
    { ...graphql, column: '100 fields', name: 'Admitted', limit: 100_000, body: documentOf(100) },
    { ...graphql, column: '100 fields', name: 'Refused', limit: 1, body: documentOf(100) },
  ],
  [
    { ...oversize, column: '5,000 fields', name: 'Admitted', maxGraphqlFields: 5000 },
    { ...oversize, column: '5,000 fields', name: 'Refused', status: 400 },
  ],
];

async function measure({ worker, port, path, body, count, status }) {
  const before = await worker.call('cpuMicros');
  for (let n = 0; n < count; n++) assert.equal(await post(port, path, body), status);
  return { micros: ((await worker.call('cpuMicros')) - before) / count };
}

export async function refusals() {
  for (const entries of GROUPS) {
    for (const entry of entries) {
      entry.worker = startWorker(new URL('refusal-server.js', import.meta.url));
      const { adapter, limit, maxGraphqlFields, path, body } = entry;
      entry.port = await entry.worker.call('start', {
        adapter,
        limit,
        maxGraphqlFields,
        hasGraphql: path === '/graphql',
      });
      await post(entry.port, path, path === '/graphql' ? body : Buffer.from('{}'));
      await measure(entry);
    }
    await alternate(entries, ROUNDS, measure);
    for (const { worker } of entries) await worker.stop();
  }
  const cellsOf = (path) =>
    GROUPS.flat()
      .filter((entry) => entry.path === path)
      .map((it) => ({
        row: it.name,
        column: it.column,
        text: fixed(median(column(it, 'micros')) / 1000, 1),
      }));
  return {
    text: `${grid('Refused POST', cellsOf(upload.path))}\n\n${grid('GraphQL', cellsOf(graphql.path))}`,
  };
}
