// What `traffic` costs a process and Redis. `overhead` has what it costs a request.
import assert from 'node:assert/strict';
import { setTimeout } from 'node:timers/promises';
import { fixed, table } from '../support/figures.js';
import { startCluster, startRedis, startWorker } from '../support/processes.js';

const ROUNDS = Number(process.env.ROUNDS ?? 21);
const CLIENTS = Number(process.env.CLIENTS ?? 1_000_000);
/** Longer than a process waits to publish. */
const QUIET_MS = 11_000;

async function startFilled(settings, clients) {
  const worker = startWorker(new URL('worker.js', import.meta.url));
  await worker.call('start', settings);
  return { worker, bytes: await worker.call('fill', clients) };
}

async function memoryBytes() {
  const filled = [];
  for (const traffic of [true, false]) filled.push(await startFilled({ traffic, refusedEvery: 2 }, CLIENTS));
  for (const { worker } of filled) await worker.stop();
  return filled[0].bytes - filled[1].bytes;
}

async function timeReads(name, server) {
  const admins = (server.nodes ?? [server]).map(({ admin }) => admin);
  const onAll = (command) => Promise.all(admins.map(command));
  // A refused client has no counter.
  const { worker } = await startFilled({ redisUrl: server.url, refusedEvery: 11 }, 1.1 * CLIENTS);
  const keys = (await onAll((admin) => admin.dbsize())).reduce((sum, count) => sum + count);
  assert.ok(keys >= CLIENTS, `${name} has only ${keys} keys.`);

  await onAll((admin) => admin.config('SET', 'slowlog-log-slower-than', 0, 'slowlog-max-len', 100_000));
  const times = [];
  for (let round = 0; round < ROUNDS; round++) times.push(await worker.call('read'));
  const logged = (await onAll((admin) => admin.slowlog('GET', -1))).flat();
  const micros = logged.filter(([, , , args]) => args.join().includes('@traffic')).map(([, , time]) => time);
  assert.ok(micros.length > 0, `${name} has logged no command of traffic().`);
  const row = {
    '`traffic()`, ms': name,
    Slowest: fixed(Math.max(...times), 1),
    'Longest command': fixed(Math.max(...micros) / 1000, 1),
  };
  return { server, worker, onAll, row };
}

async function idleCommands({ worker, onAll }) {
  await worker.call('arrive');
  await setTimeout(QUIET_MS);
  await onAll((admin) => admin.slowlog('RESET'));
  await setTimeout(QUIET_MS);
  // The log has its own reset.
  return (await onAll((admin) => admin.slowlog('LEN'))).reduce((sum, length) => sum + length - 1, 0);
}

export async function traffic() {
  const bytes = await memoryBytes();
  const runs = [
    await timeReads('Redis', await startRedis()),
    await timeReads('Cluster', await startCluster(3)),
  ];
  const idle = Math.max(...(await Promise.all(runs.map(idleCommands))));
  for (const { worker, server } of runs) {
    await worker.stop();
    await server.stop();
  }
  const sentences = [
    `With ${fixed(CLIENTS)} distinct clients, \`traffic\` takes ${fixed(bytes / 1000)} KB per policy.`,
    `An idle process sends Redis ${idle} commands.`,
  ];
  return { text: `${table(runs.map(({ row }) => row))}\n\n${sentences.join('\n')}` };
}
