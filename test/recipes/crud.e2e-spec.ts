import { spawnSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, jest, test } from '@jest/globals';
import { transformSync } from 'esbuild';
import { ROOT } from '../support/docs.js';
import { send, statuses } from '../support/http.js';
import { freePort } from '../support/ports.js';
import { buildDir, recipe } from './support/page.js';
import { startServer } from './support/servers.js';

jest.setTimeout(120_000);

// Directly under the project, the package's name resolves to its build.
const file = join(buildDir(ROOT), 'crud-limits.js');
writeFileSync(file, transformSync(recipe('crud-limits.ts'), { loader: 'ts' }).code);

const argsOf = (port, bulkRoute) => [join(ROOT, 'test/recipes/crud-app.js'), `${port}`, file, bulkRoute];

async function start(bulkRoute) {
  const port = await freePort();
  await startServer(port, process.execPath, argsOf(port, bulkRoute), { stdio: 'inherit' });
  const call = (method, path, body) => send(port, path, { method, body });
  return { call, create: (rows) => call('POST', '/notes/bulk', { bulk: Array(rows).fill({ text: 'a' }) }) };
}

test.each([
  ['generated', 200],
  ['generated with routes', 80],
  ['override', 200],
  ['override with perRow', 80],
])(
  'five requests of 40 rows to the bulk route (%s) create %d, with a limit of 100',
  async (bulkRoute, rows) => {
    const { call, create } = await start(bulkRoute);
    await statuses(5, () => create(40));
    expect((await call('GET', '/notes')).body).toHaveLength(rows);
    expect((await call('GET', '/table')).body).toMatch(/POST +\/notes\/bulk .*writes/);
  },
);

test('a cost that an override has left behind throws at startup', () => {
  const { stderr } = spawnSync(process.execPath, argsOf(0, 'override with routes'), { timeout: 60_000 });
  expect(`${stderr}`).toMatch(/RateLimitConfigError: .*NotesController\.createManyBase/);
});

test('all generated writes share the budget, a malformed bulk costs one, and reads stay open', async () => {
  const { call, create } = await start('generated with routes');
  const writes = [
    ['POST', '/notes', { text: 'a' }],
    ['PUT', '/notes/1', { text: 'a' }],
    ['PATCH', '/notes/1', { text: 'a' }],
    ['DELETE', '/notes/1'],
  ];
  const writeAll = () => statuses(writes.length, (n) => call(...writes[n]));
  expect((await create(93)).status).toBe(201);
  for (const bulk of [[], { length: -5 }, 'text']) await call('POST', '/notes/bulk', { bulk });
  expect(await writeAll()).toEqual([201, 200, 200, 200]);
  expect(await writeAll()).toEqual([429, 429, 429, 429]);
  expect((await call('GET', '/notes')).status).toBe(200);
});
