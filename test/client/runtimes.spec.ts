import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import express from 'express';
import { rateLimit } from 'express-rate-limit';
import { execFile, execFileSync } from 'node:child_process';
import {
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import { chromium } from 'playwright-core';
import ts from 'typescript';
import { listen, OK, RETRY_NOW, serve } from './support/servers.js';

const root = fileURLToPath(new URL('../..', import.meta.url));
let built;

/** Compiles the client alone, into a directory that holds nothing else but its one dependency. */
beforeAll(() => {
  built = mkdtempSync(join(tmpdir(), 'rate-limited-fetch-'));
  const source = join(root, 'lib/client');
  const compilerOptions = { target: 'ES2023', module: 'ES2022' };
  for (const file of readdirSync(source, { recursive: true }).filter((name) => name.endsWith('.ts'))) {
    const { outputText } = ts.transpileModule(readFileSync(join(source, file), 'utf8'), { compilerOptions });
    mkdirSync(dirname(join(built, file)), { recursive: true });
    // Workers have no import maps, so the dependency goes by URL.
    const code = outputText.replace("'structured-headers'", "'../structured-headers/dist/index.js'");
    writeFileSync(join(built, file.replace(/\.ts$/, '.js')), code);
  }
  symlinkSync(join(root, 'node_modules/structured-headers'), join(built, 'structured-headers'));
  writeFileSync(join(built, 'package.json'), '{ "type": "module" }');
});

afterAll(() => rmSync(built, { recursive: true }));

describe('in a Node process', () => {
  /** Resolves to what the script prints, once its process has ended unaided. */
  async function run(script) {
    const entry = JSON.stringify(pathToFileURL(join(built, 'index.js')));
    const code = `import { createRateLimitedFetch } from ${entry}; ${script}`;
    const flags = ['--expose-gc', '--input-type=module', '--eval', code];
    return (await promisify(execFile)(process.execPath, flags, { timeout: 25_000 })).stdout.trim();
  }

  it('keeps nothing alive once the calls have ended', async () => {
    const { url } = await serve(RETRY_NOW, [200, { ratelimit: '"a";r=0;t=100' }]);
    const printed = await run(`
      const client = createRateLimitedFetch({ baseDelayMs: 1 });
      await (await client('${url}')).text();
      await client('${url}', { signal: AbortSignal.timeout(20) }).catch((error) => console.log(error.name));`);
    expect(printed).toBe('TimeoutError');
  });

  it('keeps the last response readable through garbage collection', async () => {
    const { url } = await serve(RETRY_NOW);
    const printed = await run(`
      const error = await createRateLimitedFetch({ maxAttempts: 1 })('${url}').catch((error) => error);
      for (let round = 0; round < 5; round += 1) await new Promise((resolve) => setTimeout(resolve, 10, gc()));
      console.log(await error.lastResponse.text());`);
    expect(printed).toBe('later');
  });
});

describe('in Chromium', () => {
  let browser;

  beforeAll(async () => {
    browser = await chromium.launch({
      executablePath: execFileSync('sh', ['-c', 'command -v chromium'], { encoding: 'utf8' }).trim(),
      args: [
        '--disable-quic',
        '--disable-background-networking',
        '--disable-component-update',
        '--disable-sync',
      ],
    });
  }, 120_000);

  afterAll(() => browser?.close(), 60_000);

  /** Runs in the browser. It is a string because Jest would rewrite the `import()` of a function. */
  const scenario = `async (origin) => {
    const { createRateLimitedFetch, RetryGaveUpError } = await import(origin + '/client/index.js');
    const client = createRateLimitedFetch({ baseDelayMs: 1, generateIdempotencyKey: true });
    const init = { headers: { authorization: 'Bearer t' } };
    const paced = await Promise.all([1, 2, 3, 4].map(() => client(origin + '/paced', init)));

    const body = new FormData();
    body.set('a', 'content');
    const posted = await client(new Request(origin + '/flaky', { method: 'POST', body }));
    const error = await client(origin + '/down').catch((error) => error);
    const broken = await client(origin + '/broken').catch((error) => error);
    return {
      node: typeof process + ' ' + typeof Buffer,
      paced: paced.map(({ status }) => status),
      posted: await posted.text(),
      down: [error instanceof RetryGaveUpError, error.reason, error.refusal.message, await error.lastResponse.json()],
      broken: [broken.kind, broken.attempts],
    };
  }`;

  const inWorker = `(origin) => new Promise((resolve, reject) => {
    const worker = new Worker(origin + '/worker.js', { type: 'module' });
    worker.onmessage = ({ data }) => resolve(data);
    worker.onerror = ({ message }) => reject(new Error(message));
  })`;

  it.each([
    ['a page', scenario],
    ['a worker', inWorker],
  ])(
    'paces, retries and gives up in %s',
    async (_, script) => {
      const posts = [];
      let pacedRequests = 0;
      const limiter = rateLimit({ limit: 2, windowMs: 1000, standardHeaders: 'draft-8' });
      const app = express().set('etag', false).use('/client', express.static(built));
      app.get('/', (_, response) => response.send('<!doctype html>'));
      app.get('/worker.js', (_, response) =>
        response.type('js').send(`(${scenario})(origin).then(postMessage)`),
      );
      app.use(
        '/paced',
        (_, __, next) => next(void (pacedRequests += 1)),
        limiter,
        (_, response) => response.end(),
      );
      app.get('/down', (_, response) =>
        response.status(503).set('retry-after', '3600').json({ message: 'Down' }),
      );
      app.get('/broken', (request) => request.socket.destroy());
      app.post('/flaky', express.text({ type: '*/*' }), (request, response) => {
        const [status, headers, body] =
          posts.push([request.get('idempotency-key'), request.body]) > 1 ? OK : RETRY_NOW;
        response.status(status).set(headers).send(body);
      });
      const url = await listen(app);

      const page = await browser.newPage();
      await page.goto(url);
      expect(await page.evaluate(`(${script})('${url}')`)).toEqual({
        node: 'undefined undefined',
        paced: [200, 200, 200, 200],
        posted: 'ok',
        down: [true, 'max-wait', 'Down', { message: 'Down' }],
        broken: ['network', 5],
      });
      expect(pacedRequests).toBe(4);
      expect(posts).toEqual([[expect.any(String), expect.stringContaining('content')], posts[0]]);
    },
    60_000,
  );
});
