import { fork, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { Redis } from 'ioredis';

const SLOTS = 16_384;

const children = new Set();
process.on('exit', () => children.forEach((child) => child.kill('SIGKILL')));

/** Makes `child` end with this process. Returns the function that ends it sooner. */
export function track(child) {
  children.add(child.once('exit', () => children.delete(child)));
  return async () => void (children.has(child) && child.kill('SIGKILL') && (await once(child, 'exit')));
}

async function freePort() {
  const probe = createServer().listen(0, '127.0.0.1');
  await once(probe, 'listening');
  const { port } = probe.address();
  await once(probe.close(), 'close');
  return port;
}

/** A redis-server of the benchmark's own, on a free loopback port. */
export async function startRedis(moreArgs = []) {
  const port = await freePort();
  const args = ['--port', `${port}`, '--bind', '127.0.0.1', '--save', '', '--dir', tmpdir(), ...moreArgs];
  const kill = track(spawn('redis-server', args, { stdio: 'ignore' }));
  const admin = new Redis(port, '127.0.0.1').on('error', () => {});
  const info = async (pattern) =>
    [...(await admin.info('all')).matchAll(pattern)].reduce((sum, [, value]) => sum + Number(value), 0);
  await admin.ping();
  return {
    url: `redis://127.0.0.1:${port}`,
    port,
    admin,
    cpuSeconds: () => info(/^used_cpu_(?:sys|user):([\d.]+)/gm),
    scriptCalls: () => info(/^cmdstat_eval(?:sha)?:calls=(\d+)/gm),
    usedBytes: () => info(/^used_memory:(\d+)/gm),
    stop: () => (admin.disconnect(), kill()),
  };
}

/** A Cluster of `size` primaries, with the members of `startRedis` that make sense for it. */
export async function startCluster(size) {
  const dir = mkdtempSync(join(tmpdir(), 'rate-limit-bench-'));
  const share = Math.ceil(SLOTS / size);
  const nodes = [];
  for (let n = 0; n < size; n++) {
    const busPort = await freePort();
    const config = join(dir, `${n}.conf`);
    const node = await startRedis([
      '--cluster-enabled',
      'yes',
      '--cluster-port',
      `${busPort}`,
      '--cluster-config-file',
      config,
    ]);
    await node.admin.cluster('SET-CONFIG-EPOCH', n + 1);
    await node.admin.cluster('ADDSLOTSRANGE', n * share, Math.min(SLOTS, (n + 1) * share) - 1);
    for (const other of nodes) await other.admin.cluster('MEET', '127.0.0.1', node.port, busPort);
    nodes.push(node);
  }
  for (const { admin } of nodes)
    while (!(await admin.cluster('INFO')).includes('cluster_state:ok')) await setTimeout(100);

  const total = (name) => async () =>
    (await Promise.all(nodes.map((node) => node[name]()))).reduce((sum, value) => sum + value);
  return {
    url: nodes[0].url,
    nodes,
    cpuSeconds: total('cpuSeconds'),
    async stop() {
      for (const node of nodes) await node.stop();
      rmSync(dir, { recursive: true });
    },
  };
}

/**
 * Each contender gets a process of its own, so that none runs on code that V8 has tuned for another. V8 would shrink
 * the heap of one that waits for its turn, and then collect it several times as often as under steady load.
 */
export function startWorker(url, flags = []) {
  const execArgv = ['--expose-gc', '--no-memory-reducer', ...flags, ...process.execArgv];
  const child = fork(fileURLToPath(url), { execArgv });
  const ended = once(child, 'exit').then(() => [{ error: 'The worker ended.' }]);
  const ready = Promise.race([once(child, 'message'), ended]);
  return {
    stop: track(child),
    async call(name, input) {
      await ready;
      child.send({ name, input });
      const [{ result, error }] = await Promise.race([once(child, 'message'), ended]);
      if (error) throw new Error(`${name}: ${error}`);
      return result;
    },
  };
}

/**
 * Node 20's `process.nextTick` becomes five times slower, for good, after full collections that find no tick waiting.
 * A server comes to that sooner or later, and loses a tenth of its speed. This spares no contender by chance.
 */
async function slowNextTick() {
  for (let pass = 0; pass < 2; pass++) {
    for (let tick = 0; tick < 100; tick++) await new Promise((resolve) => process.nextTick(resolve));
    await setTimeout(1);
    for (let collection = 0; collection < 3; collection++) globalThis.gc();
  }
}

/** The CPU time that this process has used. */
export async function cpuMicros() {
  const { user, system } = process.cpuUsage();
  return user + system;
}

/** The worker's side: answers each call with the function of that name. */
export function serveCalls(functions) {
  process.on('disconnect', () => process.exit());
  process.on('message', ({ name, input }) =>
    functions[name](input).then(
      (result) => process.send({ result }),
      (error) => process.send({ error: error.stack ?? String(error) }),
    ),
  );
  void slowNextTick().then(() => process.send({}));
}
