import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { describe, expect, test } from '@jest/globals';
import { memoryStore } from 'nestjs-scoped-rate-limit';
import { ADAPTERS } from '../support/app.js';
import { send, statuses, until } from '../support/http.js';
import { configureNginx } from '../support/nginx.js';
import { freePort } from '../support/ports.js';
import { onTestEnd } from './support/cleanup.js';
import { logs } from './support/logs.js';
import { LIMIT, passing, serve } from './support/service.js';
import { tempDir } from './support/topologies.js';

const [, LOCATION] = /```nginx\n(.+?)```/s.exec(readFileSync('docs/callers.md', 'utf8'));

/** A real nginx with the `location` block of the docs, in front of the port `upstream`. Returns its own port. */
async function startNginx(upstream) {
  const port = await freePort();
  const server = `server { listen 127.0.0.1:${port}; ${LOCATION.replace(':3000', `:${upstream}`)} }`;
  const nginx = spawn('nginx', configureNginx(tempDir(), server), { stdio: 'inherit' });
  await once(nginx, 'spawn');
  const exited = once(nginx, 'exit');
  onTestEnd(() => (nginx.kill(), exited));
  await until(() => send(port, '/busy').catch(() => false));
  return port;
}

/** One more request than the limit, each with another forged address in front. */
const forging = (port, from) =>
  statuses(LIMIT + 1, (index) =>
    send(port, '/tight', { from, headers: { 'x-forwarded-for': `203.0.113.${index + 1}` } }),
  );

describe.each(ADAPTERS)('behind nginx on %s', (adapter) => {
  test.each([
    ['proxies: 1', { proxies: 1 }, 1, []],
    ['two of them in a row, and proxies: 2', { proxies: 2 }, 2, []],
    ['its address trusted', { trustProxy: '127.0.0.1' }, 1, []],
    ['two of them in a row, trusted', { trustProxy: '127.0.0.1' }, 2, []],
    ['every hop trusted', { trustProxy: true }, 1, [expect.stringContaining('trusts every proxy hop')]],
  ])('with %s, callers stay apart and cannot forge a bucket', async (_name, setting, hops, warnings) => {
    let { port } = await serve(memoryStore(), { adapter, ...setting });
    for (let hop = 0; hop < hops; hop++) port = await startNginx(port);
    expect(await forging(port, '127.0.0.2')).toEqual(passing(LIMIT, 1));
    expect(await forging(port, '127.0.0.3')).toEqual(passing(LIMIT, 1));
    expect(logs).toEqual(warnings);
  });

  test('with no proxy trusted, callers share one budget, and one warning names the fix', async () => {
    const port = await startNginx((await serve(memoryStore(), { adapter })).port);
    expect(await forging(port, '127.0.0.2')).toEqual(passing(LIMIT, 1));
    expect(await forging(port, '127.0.0.3')).toEqual(passing(0, LIMIT + 1));
    expect(logs).toEqual([expect.stringMatching(/^warn: .*proxies: 1/)]);
  });

  test('a caller that goes round the trusted proxy cannot forge a bucket', async () => {
    const { port } = await serve(memoryStore(), { adapter, trustProxy: '127.0.0.1' });
    expect(await forging(port, '127.0.0.2')).toEqual(passing(LIMIT, 1));
  });
});
