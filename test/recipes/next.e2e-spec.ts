import { execFile } from 'node:child_process';
import { mkdirSync, realpathSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { beforeAll, expect, jest, test } from '@jest/globals';
import { ROOT } from '../support/docs.js';
import { repeat, send } from '../support/http.js';
import { freePort } from '../support/ports.js';
import { startWith } from './support/api.js';
import { buildDir, importRecipe, recipe } from './support/page.js';
import { startNginx, startServer } from './support/servers.js';

jest.setTimeout(300_000);

// Turbopack follows no link out of its root.
const root = dirname(realpathSync(join(ROOT, 'test/recipes/node_modules')));
const NEXT = join(root, 'node_modules/next/dist/bin/next');
const cwd = buildDir(root);
const env = {
  ...process.env,
  NODE_ENV: 'production',
  NEXT_TELEMETRY_DISABLED: '1',
  NEXT_IGNORE_INCORRECT_LOCKFILE: '1',
};

const pageThatCalls = (call) => `import { api } from '../../api.js';
  export const dynamic = 'force-dynamic';
  export default async function Page() {
    return <main>{(await ${call}).status}</main>;
  }`;

const FILES = {
  // With agentUpgrade, a build asks the registry for advisories.
  'next.config.mjs': `export default ${JSON.stringify({ turbopack: { root }, experimental: { agentUpgrade: false, cpus: 1 } })};`,
  'api.js': recipe('api.js'),
  'app/layout.js': 'export default ({ children }) => <html><body>{children}</body></html>;',
  'app/recipe/page.js': pageThatCalls("api('/items')"),
  'app/plain/page.js': pageThatCalls("fetch(process.env.API_URL + '/items')"),
};

beforeAll(async () => {
  for (const [name, text] of Object.entries(FILES)) {
    mkdirSync(dirname(join(cwd, name)), { recursive: true });
    writeFileSync(join(cwd, name), text);
  }
  await promisify(execFile)(process.execPath, [NEXT, 'build'], { cwd, env, timeout: 280_000 });
});

/** The API with a limit of two, and Next.js. The servers' network is 127.0.0.1, and visitors have its neighbours. */
async function start() {
  const { rateLimit } = await importRecipe('ssr-limits.ts', ['10.0.0.0/8', '127.0.0.1/32']);
  const api = await startWith(rateLimit);
  await api.limiter.setLimit('ip', 2);
  const port = await freePort();
  const args = [NEXT, 'start', '--hostname', '127.0.0.1', '--port', `${port}`];
  await startServer(port, process.execPath, args, { cwd, env: { ...env, API_URL: api.url } });
  return { api, next: port, ingress: await startNginx(port) };
}

/** The API's statuses in three rendered pages. */
const visit = (port, path, from, headersOf = () => ({})) =>
  repeat(3, async (n) => {
    const { body } = await send(port, path, { from, headers: headersOf(n) });
    return Number(/<main>(\d+)</.exec(body)?.[1]);
  });

test('visitors share one limit with a plain fetch, and have their own with the recipe', async () => {
  const { api, ingress } = await start();
  expect(await visit(ingress, '/plain', '127.0.0.2')).toEqual([200, 200, 429]);
  expect(await visit(ingress, '/plain', '127.0.0.3')).toEqual([429, 429, 429]);

  expect(await visit(ingress, '/recipe', '127.0.0.2')).toEqual([200, 200, 429]);
  expect(await visit(ingress, '/recipe', '127.0.0.3')).toEqual([200, 200, 429]);

  // A browser's own calls spend the same budget.
  const direct = (from) => api.get('/items', { from });
  expect([(await direct('127.0.0.2')).status, (await direct('127.0.0.4')).status]).toEqual([429, 200]);
});

test('a visitor can choose an IP address only if no proxy is in front of Next.js', async () => {
  const { next, ingress } = await start();
  const forged = (n) => ({ 'x-forwarded-for': `203.0.113.${n + 1}` });
  expect(await visit(ingress, '/recipe', '127.0.0.2', forged)).toEqual([200, 200, 429]);
  expect(await visit(next, '/recipe', '127.0.0.2', forged)).toEqual([200, 200, 200]);
});
