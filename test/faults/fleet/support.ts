import { fork } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { setTimeout } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { onTestEnd } from '../support/cleanup.js';

const SCRIPT = fileURLToPath(new URL('scripts/worker.js', import.meta.url));

/** Starts a process for each of the settings that scripts/worker.js describes, and sets them going together. */
export async function startProcesses(redis, ...settings) {
  const start = async (own, name) => {
    const env = { ...process.env, REDIS_URL: redis.url };
    const child = fork(SCRIPT, [JSON.stringify({ name, ...own })], { execArgv: [], env });
    const ended = once(child, 'exit');
    onTestEnd(() => (child.kill('SIGKILL'), ended));
    await Promise.race([
      once(child, 'message'),
      ended.then(() => Promise.reject(new Error('A worker ended.'))),
    ]);
    return child;
  };
  const children = await Promise.all(settings.map(start));
  for (const child of children) child.send('go');
  return children;
}

export const unitsOf = (arrivals) => arrivals.reduce((sum, { cost }) => sum + cost, 0);

/** Admits `limit` units in any span of `windowMs`. */
export const exactWindow =
  ({ limit, windowMs }) =>
  ({ at, cost }, admitted) =>
    unitsOf(admitted.filter((it) => it.at > at - windowMs)) + cost <= limit;

export function exactBucket({ limit, windowMs, burst }) {
  let [left, lastAt] = [burst, 0];
  return ({ at, cost }) => {
    [left, lastAt] = [Math.min(burst, left + ((at - lastAt) * limit) / windowMs), at];
    if (left < cost) return false;
    left -= cost;
    return true;
  };
}

/** An API that counts a call when it arrives, up to 100 ms after it left. A refusal asks for two seconds. */
export async function startUpstream(admits) {
  const [admitted, refused] = [[], []];
  const server = createServer(async (request, response) => {
    const leftAt = performance.now();
    await setTimeout(100 * Math.random());
    const [, from, cost] = request.url.split('/').map(Number);
    const arrival = { from, cost, leftAt, at: performance.now() };
    const isAdmitted = admits(arrival, admitted);
    (isAdmitted ? admitted : refused).push(arrival);
    response.writeHead(isAdmitted ? 200 : 429, isAdmitted ? {} : { 'retry-after': '2' }).end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestEnd(() => server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${server.address().port}`, admitted, refused };
}
