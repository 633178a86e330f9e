// A sample of the generated workloads over real sockets, to check the virtual clock's figures.
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { textOf } from '../../test/features/shedding/workloads/app.js';
import { workloadOf } from '../../test/features/shedding/workloads/generate.js';
import { isInTime } from '../../test/features/shedding/workloads/judge.js';
import { requestsOf } from '../../test/features/shedding/workloads/requests.js';
import { fixed, table } from '../support/figures.js';
import { startWorker } from '../support/processes.js';
import { FIRST_SEED, startSimulator } from './generated.js';

const SAMPLE = Number(process.env.SAMPLE ?? 6);
const LONGEST_MS = 45_000;
/** A workload is sampled if the app without a limit serves less than this share in time. */
const TROUBLED = 0.9;

/** Resolves to the status of the answer, or to nothing if the client gives up first. */
function send({ port, idle, closesConnections }, text, patienceMs) {
  const socket = idle.pop() ?? connect(port, '127.0.0.1').on('error', () => {});
  return new Promise((resolve) => {
    const timer = setTimeout(() => {
      socket.destroy();
      resolve(undefined);
    }, patienceMs);
    socket.once('data', (chunk) => {
      clearTimeout(timer);
      if (closesConnections) socket.destroy();
      else idle.push(socket);
      resolve(Number(chunk.latin1Slice(9, 12)));
    });
    socket.write(text);
  });
}

async function servedInTime(seed, capacity) {
  const server = startWorker(new URL('real-time-server.js', import.meta.url));
  const port = await server.call('listen', { seed, capacity });
  const workload = workloadOf(seed);
  const idle = [];
  const target = { port, idle, closesConnections: workload.closesConnections };
  await server.call('start');
  const startedAt = performance.now();
  const answers = await Promise.all(
    requestsOf(workload).map(async (request, index) => {
      await sleep(request.at);
      const status = await send(target, textOf(request, index), request.patienceMs);
      return { status, latencyMs: performance.now() - startedAt - request.at };
    }),
  );
  const results = await server.call('results');
  for (const socket of idle) socket.destroy();
  await server.stop();
  return answers.filter((answer, n) => isInTime({ ...answer, ...results[n] })).length;
}

export async function realtime() {
  const simulator = startSimulator();
  const rows = [];
  for (let seed = FIRST_SEED; rows.length < SAMPLE; seed++) {
    const workload = workloadOf(seed);
    if (workload.endMs > LONGEST_MS) continue;
    const [auto, none] = (await simulator.judge(seed)).total;
    if (none >= TROUBLED * requestsOf(workload).length) continue;
    const real = await Promise.all([servedInTime(seed, undefined), servedInTime(seed, 'auto')]);
    rows.push({
      Seed: `${seed}`,
      'Virtual clock': [none, auto].map((count) => fixed(count)).join('→'),
      'Real time': real.map((count) => fixed(count)).join('→'),
    });
  }
  await simulator.stop();
  return { text: table(rows) };
}
