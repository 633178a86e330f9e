import { fork } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, mkdirSync, mkdtempSync, realpathSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { transformSync } from 'esbuild';
import { onTestEnd } from '../faults/support/cleanup.js';
import { codeBlocks, readPage, ROOT } from '../support/docs.js';
import { repeat, send } from '../support/http.js';

const [HOME, RIGHT] = ['203.0.113.1', 'her own password'];
const stranger = (n) => `198.51.100.${n + 1}`;
let home;

// A copy of the built package outside the checkout, where it finds Vendure's Nest.
beforeAll(() => {
  home = mkdtempSync(join(tmpdir(), 'rate-limit-vendure-'));
  for (const name of ['package.json', 'dist'])
    cpSync(join(ROOT, name), join(home, name), { recursive: true });
  cpSync(join(ROOT, 'test/vendure/app.cjs'), join(home, 'app.cjs'));
  symlinkSync(realpathSync(join(ROOT, 'test/vendure/node_modules')), join(home, 'node_modules'));
  mkdirSync(join(home, 'dist/node_modules'));
  for (const name of Object.keys(JSON.parse(readPage('package.json')).dependencies))
    symlinkSync(join(ROOT, 'node_modules', name), join(home, 'dist/node_modules', name));
});
afterAll(() => rmSync(home, { recursive: true, force: true }));

const FIELDS = [
  'login(username: $username, password: $password)',
  'authenticate(input: { native: { username: $username, password: $password } })',
];

/** Runs Vendure with what a block of a page exports. An attempt gives the type of its result, or its error. */
async function start(page, block, name) {
  const source = codeBlocks(page).find((it) => it.startsWith(`// ${block}\n`));
  const file = join(home, `${name}.cjs`);
  writeFileSync(file, transformSync(source, { loader: 'ts', format: 'cjs' }).code);
  const env = { ...process.env, VENDURE_DISABLE_TELEMETRY: 'true' };
  const child = fork(join(home, 'app.cjs'), [file, name], { cwd: home, env, execArgv: [] });
  const ended = once(child, 'exit');
  onTestEnd(() => child.kill('SIGKILL') && ended);
  const [port] = await Promise.race([once(child, 'message'), ended.then(() => [])]);
  if (port === undefined) throw new Error('Vendure ended.');

  return async (api, n, address, password) => {
    const query = `mutation ($username: String!, $password: String!) { result: ${FIELDS[n % 2]} { __typename } }`;
    const body = { query, variables: { username: 'ann', password } };
    const answer = await send(port, api, { method: 'POST', headers: { 'x-forwarded-for': address }, body });
    return answer.body.data?.result.__typename ?? answer.body.errors[0].extensions.code;
  };
}

const answers = (checked, refused) => [
  ...Array(checked).fill('InvalidCredentialsError'),
  ...Array(refused).fill('RATE_LIMITED'),
];

test("the guide's policies stop brute force on Vendure's login and authenticate, and let the owner in", async () => {
  const attempt = await start('docs/guides/protecting-logins.md', 'graphql-login.ts', 'policies');
  expect(await repeat(8, (n) => attempt('/admin-api', n, HOME, RIGHT))).toEqual(Array(8).fill('CurrentUser'));
  expect(await repeat(8, (n) => attempt('/admin-api', n, stranger(99), 'wrong'))).toEqual(answers(5, 3));
  expect(await repeat(60, (n) => attempt('/admin-api', n, stranger(n), 'wrong'))).toEqual(answers(45, 15));
  expect(await repeat(2, (n) => attempt('/admin-api', n, HOME, RIGHT))).toEqual(Array(2).fill('CurrentUser'));
}, 120_000);

test('the recipe for tenants keeps its shop and its admin apart', async () => {
  const attempt = await start('docs/recipes.md', 'tenant-login.ts', 'perEndpoint');
  expect(await attempt('/admin-api', 0, HOME, RIGHT)).toBe('CurrentUser');
  const spellings = ['/shop-api', '/SHOP-API', '/shop-api/admin-api'];
  expect(await repeat(60, (n) => attempt(spellings[n % 3], n, stranger(n), 'wrong'))).toEqual(
    answers(50, 10),
  );
  expect(await attempt('/shop-api', 0, HOME, 'wrong')).toBe('RATE_LIMITED');
  expect(await attempt('/Admin-API', 1, stranger(0), RIGHT)).toBe('CurrentUser');
}, 120_000);
