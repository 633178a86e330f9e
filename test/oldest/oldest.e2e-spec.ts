import { execFileSync, fork } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, mkdtempSync, realpathSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, describe, expect, test } from '@jest/globals';
import { readPage, ROOT } from '../support/docs.js';
import { repeat, send, statuses, until } from '../support/http.js';
import { useRedis } from '../support/redis.js';

const manifest = JSON.parse(readPage('package.json'));
const redis = useRedis();
const stops = [];
let home;

// A copy of the built package outside the checkout, where it can find no other versions than this folder's.
beforeAll(() => {
  home = mkdtempSync(join(tmpdir(), 'rate-limit-oldest-'));
  for (const name of ['package.json', 'dist'])
    cpSync(join(ROOT, name), join(home, name), { recursive: true });
  cpSync(join(ROOT, 'test/oldest/app.js'), join(home, 'app.js'));
  symlinkSync(realpathSync(join(ROOT, 'test/oldest/node_modules')), join(home, 'node_modules'));
});
afterEach(() => Promise.all(stops.splice(0).map((stop) => stop())));
afterAll(() => rmSync(home, { recursive: true, force: true }));

async function startApp(settings) {
  const child = fork(join(home, 'app.js'), [JSON.stringify(settings)], { execArgv: [] });
  const ended = once(child, 'exit');
  stops.push(async () => {
    child.kill('SIGKILL');
    await ended;
  });
  async function answer() {
    const [message] = await Promise.race([once(child, 'message'), ended.then(() => [])]);
    if (message === undefined) throw new Error('The app ended.');
    return message.answer;
  }
  const port = await answer();
  return {
    get: (path, init) => send(port, path, init),
    ask(question) {
      child.send(question);
      return answer();
    },
  };
}

const ip = (limit) => ({ ip: { by: 'ip', limit } });
const [ann, bob] = [{ token: 'ok-ann' }, { token: 'ok-bob' }];

test('this folder has the oldest version that each range of the package allows', () => {
  const ranges = Object.entries({ ...manifest.dependencies, ...manifest.peerDependencies });
  const installed = (name) => JSON.parse(readPage(`test/oldest/node_modules/${name}/package.json`)).version;
  expect(ranges.map(([name]) => `${name} ${installed(name)}`)).toEqual(
    ranges.map(([name, range]) => `${name} ${/\d[\d.]*/.exec(range)[0]}`),
  );
});

test.each([
  ['module', 'await import'],
  ['commonjs', 'require'],
])('every entry point loads in a %s app', (type, load) => {
  const entries = Object.keys(manifest.exports).filter((entry) => !entry.endsWith('.json'));
  const code = entries.map((entry) => `${load}('${join(manifest.name, entry)}');`).join('');
  const args = ['--no-experimental-require-module', `--input-type=${type}`, '--eval', code];
  expect(() => execFileSync(process.execPath, args, { cwd: home })).not.toThrow();
});

describe.each(['express', 'fastify'])('on %s', (adapter) => {
  test("the gate refuses an address ahead of middleware, with the app's CORS headers, and metrics show it", async () => {
    const { get, ask } = await startApp({ adapter, policies: ip(2) });
    const headers = { origin: 'https://app.example' };
    const responses = await repeat(3, () => get('/mine', { headers, token: 'wrong' }));

    expect(responses.map(({ status }) => status)).toEqual([401, 401, 429]);
    expect(responses[2].headers).toMatchObject({
      'access-control-allow-origin': 'https://app.example',
      'retry-after': expect.any(String),
    });
    expect(await ask('middlewareCalls')).toBe(2);
    expect(await ask('decisions')).toMatchObject({ allowed: 2, refused: 1 });
    expect((await get('/open', { from: '127.0.0.2' })).status).toBe(200);
  });

  test('two processes share the limit of each token through Redis', async () => {
    await redis.client().flushall();
    const settings = { adapter, policies: { token: { by: 'token', limit: 3 } }, redisUrl: redis.url };
    const apps = [await startApp(settings), await startApp(settings)];

    expect(await statuses(5, (n) => apps[n % 2].get('/mine', ann))).toEqual([200, 200, 200, 429, 429]);
    expect((await apps[0].get('/mine', bob)).status).toBe(200);
  });

  test('a concurrent slot is held until its handler returns', async () => {
    const policies = { slots: { by: 'token', limit: 1, concurrent: true } };
    const { get, ask } = await startApp({ adapter, policies });
    const held = get('/held', ann);
    await until(() => ask('held'));

    expect([(await get('/mine', ann)).status, (await get('/mine', bob)).status]).toEqual([429, 200]);
    await ask('release');
    expect((await held).status).toBe(200);
    await until(async () => (await get('/mine', ann)).status === 200);
  });

  test('malformed URLs spend the budget of their address', async () => {
    const { get } = await startApp({ adapter, policies: ip(3) });
    const codes = await statuses(5, () => get('/open/%E0%A4%A'));
    expect(codes.map((status) => status === 429)).toEqual([false, false, false, true, true]);
  });
});
