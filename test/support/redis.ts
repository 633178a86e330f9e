import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll } from '@jest/globals';
import { Redis } from 'ioredis';
import { freePort } from './ports.js';

/**
 * Starts a real redis-server on a loopback port. It fails, rather than skips, if there is none to start.
 * `args` are more command-line options; `config` is the path of a configuration file, which Sentinel needs.
 */
export async function startRedis({ port, args = [], config, env } = {}) {
  port ??= await freePort();
  const dir = mkdtempSync(join(tmpdir(), 'rate-limit-redis-'));
  const base = ['--port', `${port}`, '--bind', '127.0.0.1', '--dir', dir, '--save', ''];
  const child = spawn('redis-server', [...(config ? [config] : []), ...base, ...args], {
    stdio: ['ignore', 'pipe', 'inherit'],
    env: { ...process.env, ...env },
  });
  let log = '';
  await new Promise((resolve, reject) => {
    child.on('error', (cause) =>
      reject(new Error('The tests need redis-server; see scripts/test.sh.', { cause })),
    );
    child.on('exit', () => reject(new Error(`redis-server ended:\n${log}`)));
    child.stdout.on('data', (chunk) => /Ready to accept|Sentinel ID/i.test((log += chunk)) && resolve());
  });

  const clients = [];
  return {
    port,
    url: `redis://127.0.0.1:${port}`,
    process: child,
    /** A client for looking at the server. It is closed with the server. */
    client(options) {
      const client = new Redis({ host: '127.0.0.1', port, ...options }).on('error', () => {});
      clients.push(client);
      return client;
    },
    async stop() {
      clients.forEach((client) => client.disconnect());
      if (child.exitCode === null && child.signalCode === null && child.kill('SIGKILL'))
        await once(child, 'exit');
      rmSync(dir, { recursive: true, force: true });
    },
  };
}

/** One server for the tests of a file or a `describe`. The result is filled in before the first of them. */
export function useRedis(options) {
  const redis = {};
  beforeAll(async () => Object.assign(redis, await startRedis(options)));
  afterAll(() => redis.stop?.());
  return redis;
}
