import { once } from 'node:events';
import { Agent, request } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterEach, describe, expect, jest, test } from '@jest/globals';
import serverless from 'serverless-http';
import { ADAPTERS, startApp } from '../support/app.js';
import { controllerOf, ipLimit } from '../support/controllers.js';
import { readPage } from '../support/docs.js';
import { repeat, statuses } from '../support/http.js';

const controllers = [controllerOf({ 'GET /a': [] })];
const forwarded = (chain, headers) => ({ headers: { 'x-forwarded-for': chain, ...headers } });
afterEach(() => void jest.restoreAllMocks());

/** What each line of the docs' table appends to `X-Forwarded-For` for a caller. */
const APPENDED = {
  nginx: (caller) => caller,
  'AWS Application Load Balancer': (caller) => caller,
  'Only Cloudflare or CloudFront': (caller) => caller,
  'ALB, then': (caller, n) => `${caller}, 10.0.0.${n}`,
  'Azure Application Gateway': (caller, n) => `${caller}:${50_000 + n}`,
  "Google's load balancer": (caller) => `${caller},34.120.0.1`,
  'CloudFront or Cloudflare': (caller, n) => `${caller}, 130.176.0.${n}`,
  'Front Door': (caller, n) => `${caller}, 147.243.0.${n}:${50_000 + n}`,
  Render: (caller, n) => `${caller}, 172.71.0.${n}, 10.19.6.53`,
};
const DOCUMENTED = [...readPage('docs/callers.md').matchAll(/^\| (.+?) +\| `proxies: (\d)`/gm)].map((it) =>
  it.slice(1),
);

const HOSTINGS = [
  ['Heroku', { DYNO: 'web.1' }, (caller) => [caller]],
  ['Fly', { FLY_APP_NAME: 'api' }, (caller) => [`${caller}, 66.241.124.1`, { 'fly-client-ip': caller }]],
  ['Vercel', { VERCEL: '1', VERCEL_REGION: 'iad1' }, (caller) => [caller]],
  ['Railway', { RAILWAY_REPLICA_ID: 'a1' }, (caller) => [`${caller}, 152.233.33.1`, { 'x-real-ip': caller }]],
];

/** One caller forges a new address on each of three calls, and then another calls. */
async function expectApart(statusOf) {
  const calls = [1, 1, 1, 2].map((caller, n) => [`9.9.9.${n}`, `203.0.113.${caller}`, n]);
  expect(await repeat(4, (n) => statusOf(...calls[n]))).toEqual([200, 200, 429, 200]);
}

describe.each(ADAPTERS)('on %s', (adapter) => {
  const start = (options, rest) =>
    startApp({ adapter, controllers, options: { ...ipLimit(2), ...options }, ...rest });
  const onPlatform = (env) => jest.replaceProperty(process, 'env', { ...process.env, ...env });

  test.each(DOCUMENTED)("the docs' line for %s, proxies: %s, keeps callers apart", async (name, proxies) => {
    const [, append] = Object.entries(APPENDED).find(([known]) => name.startsWith(known));
    const { get, logs } = await start({ proxies });
    await expectApart(
      async (forged, caller, n) => (await get('/a', forwarded(`${forged}, ${append(caller, n)}`))).status,
    );
    expect(logs).toEqual([]);
  });

  describe('on one connection', () => {
    async function startKeptAlive(rest) {
      const { port } = await start({}, rest);
      const agent = new Agent({ keepAlive: true, maxSockets: 1 });
      return async (...all) => {
        const statuses = await repeat(all.length, async (n) => {
          const [response] = await once(
            request({ host: '127.0.0.1', port, path: '/a', agent, headers: all[n] }).end(),
            'response',
          );
          return response.resume().statusCode;
        });
        agent.destroy();
        return statuses;
      };
    }
    const via = (chain, more) => forwarded(chain, more).headers;

    test("a proxy's callers stay apart, and a forged entry is still passed over", async () => {
      const send = await startKeptAlive({ trustProxy: '127.0.0.1' });
      const [ann, bob] = ['203.0.113.1', '203.0.113.2'];
      expect(
        await send(via(ann), via(ann), via(bob), via(`${bob}, ${ann}`), via('nonsense'), {}, {}),
      ).toEqual([200, 200, 200, 429, 200, 200, 429]);
    });

    test('a stranger who first names itself is not believed afterwards', async () => {
      const send = await startKeptAlive({ trustProxy: '10.0.0.1' });
      expect(await send(via('127.0.0.1'), via('9.9.9.1'), via('9.9.9.2'))).toEqual([200, 200, 429]);
    });

    if (adapter === 'express')
      test("a getter of the app's for request.ip is asked each time", async () => {
        const get = function () {
          return this.headers['x-real-ip'] ?? this.socket.remoteAddress;
        };
        const setup = (app) =>
          void Object.defineProperty(app.getHttpAdapter().getInstance().request, 'ip', { get });
        const send = await startKeptAlive({ setup });
        const calls = ['203.0.113.1', '9.9.9.1', '9.9.9.2'].map((it) =>
          via(it, { 'x-real-ip': '203.0.113.1' }),
        );
        expect(await send(...calls)).toEqual([200, 200, 429]);
      });
  });

  test.each([[['127.0.0.1', '10.0.0.0/8']], ['127.0.0.1, 10.0.0.0/8']])(
    'the list %j is believed from its members only',
    async (proxies) => {
      const { get } = await start({ proxies });
      await expectApart(
        async (forged, caller, n) => (await get('/a', forwarded(`${forged}, ${caller}, 10.0.0.${n}`))).status,
      );
      expect(await statuses(3, (n) => get('/a', { from: '127.0.0.2', ...forwarded(`9.9.9.${n}`) }))).toEqual([
        200, 200, 429,
      ]);
    },
  );

  test.each([true, 2, '127.0.0.1,203.0.113.0/24'])(
    "proxies beats the framework's setting %j",
    async (trustProxy) => {
      const { get, logs } = await start({ proxies: 1 }, { trustProxy });
      await expectApart(
        async (forged, caller) => (await get('/a', forwarded(`${forged}, ${caller}`))).status,
      );
      expect(logs).toEqual([]);
    },
  );

  describe.each(HOSTINGS)('on %s', (_name, env, append) => {
    const through = (get) => async (forged, caller) => {
      const [appended, headers] = append(caller);
      return (await get('/a', forwarded(`${forged}, ${appended}`, headers))).status;
    };

    test.each([undefined, true])('callers are apart with the trust setting %j', async (trustProxy) => {
      onPlatform(env);
      const { get, logs } = await start({}, { trustProxy });
      await expectApart(through(get));
      expect(logs).toEqual([]);
    });

    test("the app's own setting wins", async () => {
      onPlatform(env);
      const { get } = await start({ proxies: 0 });
      expect(await repeat(3, (n) => through(get)('9.9.9.9', `203.0.113.${n}`))).toEqual([200, 200, 429]);
    });
  });

  test.each([1, ['10.0.0.0/8']].map((it) => [it]))(
    'behind a Unix socket, proxies: %j is right',
    async (proxies) => {
      const socketPath = join(tmpdir(), `rate-limit-${process.pid}-${Math.random()}.sock`);
      await start(
        { proxies },
        { listen: (app) => app.listen(adapter === 'fastify' ? { path: socketPath } : socketPath) },
      );
      await expectApart(
        (forged, caller) =>
          new Promise((resolve, reject) => {
            const options = { socketPath, path: '/a', agent: false, ...forwarded(`${forged}, ${caller}`) };
            request(options, (response) => resolve(response.resume().statusCode))
              .on('error', reject)
              .end();
          }),
      );
    },
  );

  test('in Lambda behind a load balancer, proxies: 1 is right', async () => {
    const { app } = await start({ proxies: 1 }, { listen: (app) => app.init() });
    const instance = app.getHttpAdapter().getInstance();
    await instance.ready?.();
    const handler = serverless(
      adapter === 'fastify' ? (...args) => instance.routing(...args) : (...args) => instance(...args),
    );
    const event = { httpMethod: 'GET', path: '/a', requestContext: { elb: {} }, body: '' };
    await expectApart(
      async (forged, caller) =>
        (await handler({ ...event, ...forwarded(`${forged}, ${caller}`) }, {})).statusCode,
    );
  });

  test.each([
    [
      'a load balancer past the trusted ones',
      { trustProxy: '127.0.0.1' },
      (caller) => forwarded(`${caller}, 34.120.0.1`),
      '34.120.0.1',
      'proxies: 2',
    ],
    ['a peer that nobody named', {}, (caller) => forwarded(caller), '127.0.0.1', 'proxies: 1'],
    [
      'a proxy that sends X-Real-IP',
      {},
      (caller) => ({ headers: { 'x-real-ip': caller } }),
      '127.0.0.1',
      "clientAddress: (request) => request.headers['x-real-ip']",
    ],
    [
      'a proxy that sends Forwarded',
      {},
      (caller) => ({ headers: { forwarded: `for=9.9.9.9, for="${caller}";proto=https` } }),
      '127.0.0.1',
      expect.stringMatching(/^clientAddress/),
    ],
  ])(
    'many callers refused under %s are reported once, with a setting that works',
    async (_name, rest, through, address, setting) => {
      const { get, logs, limiter } = await start({}, rest);
      const events = [];
      limiter.events$.subscribe((event) => event.type === 'unnamed-proxy' && events.push(event));
      await repeat(10, () => get('/a', through('203.0.113.0')));
      expect(events).toEqual([]);
      await repeat(20, (n) => get('/a', through(`203.0.113.${n}`)));
      expect(events).toEqual([{ type: 'unnamed-proxy', address, setting }]);
      expect(logs.filter((line) => line.startsWith('error'))).toEqual([
        expect.stringContaining(`${address}. If that is your proxy, set ${events[0].setting}`),
      ]);

      const mended = await start(new Function(`return { ${events[0].setting} }`)(), rest);
      await expectApart(async (_forged, caller) => (await mended.get('/a', through(caller))).status);
    },
  );

  describe('the advice', () => {
    const advised = (logs) => logs.map((line) => /set (proxies: \d+)/.exec(line)[1]);
    /** Caller `n` through one of six edges. */
    const onRender = (n) => APPENDED.Render(`203.0.113.${n}`, n % 6);
    const onFirebase = (n) => `203.0.113.${n}, 35.219.200.${n % 6}, 192.178.13.${n % 2}`;
    const CLOUD_RUN = { K_SERVICE: 'api', K_REVISION: 'api-1' };

    test.each([
      ['no setting', {}, {}, 2],
      ['every hop trusted', {}, { trustProxy: true }, 2],
      ['proxies: 1', { proxies: 1 }, {}, 1],
      ['proxies: 2', { proxies: 2 }, {}, 1],
      ['proxies: 3', { proxies: 3 }, {}, 0],
    ])('on Render with %s is proxies: 3 and nothing else', async (_name, options, rest, lines) => {
      const { get, logs } = await start(options, rest);
      await repeat(24, (n) => get('/a', forwarded(onRender(n))));
      expect(advised(logs)).toEqual(Array(lines).fill('proxies: 3'));
    });

    test('passes over the entries that some callers write themselves', async () => {
      const { get, logs } = await start({ proxies: 1 });
      await repeat(24, (n) => get('/a', forwarded(`${n % 3 ? `9.9.9.${n}, ` : ''}${onRender(n)}`)));
      expect(advised(logs)).toEqual(['proxies: 3']);
    });

    test('is corrected if the first caller wrote one, and is never raised', async () => {
      const { get, logs } = await start({ policies: ipLimit(9).policies });
      const written = ['9.9.9.9, ', '', '9.9.9.8, 9.9.9.9, ', ''];
      await repeat(4, (n) => get('/a', forwarded(written[n] + onRender(n))));
      expect(advised(logs)).toEqual(['proxies: 4', 'proxies: 3']);
    });

    test("for a proxy that sends only X-Real-IP is not to believe a caller's X-Forwarded-For", async () => {
      const { get, logs } = await start();
      const written = (n) => (n % 2 ? { 'x-forwarded-for': `9.9.9.${n}` } : {});
      await repeat(24, (n) => get('/a', { headers: { 'x-real-ip': `203.0.113.${n}`, ...written(n) } }));
      expect(logs.map((line) => /set (\w+):/.exec(line)[1])).toEqual(['clientAddress', 'clientAddress']);
    });

    test('is not given where refused callers show that the setting is right', async () => {
      const { get, logs } = await start({ proxies: 1, ...ipLimit(0) });
      await repeat(16, (n) => get('/a', forwarded(`${n % 4 ? `9.9.9.${n}, ` : ''}203.0.113.${n}`)));
      expect(logs).toEqual([]);
    });

    test('comes with the first request on Firebase App Hosting, and keeps callers apart', async () => {
      onPlatform({ ...CLOUD_RUN, FIREBASE_CONFIG: '{}' });
      const { get, logs } = await start();
      await get('/a', forwarded(onFirebase(1)));
      expect(advised(logs)).toEqual(['proxies: 3']);

      const mended = await start({ proxies: 3 });
      const through = (forged, caller) => forwarded(`${forged}, ${caller}, 35.219.200.1, 192.178.13.1`);
      await expectApart(async (...call) => (await mended.get('/a', through(...call))).status);
    });

    test.each([undefined, true])(
      'is not needed on Cloud Run, with the trust setting %j',
      async (trustProxy) => {
        onPlatform(CLOUD_RUN);
        const { get, logs } = await start({}, { trustProxy });
        expect(await statuses(5, (n) => get('/a', forwarded(`203.0.113.${n}`)))).toEqual(Array(5).fill(200));
        expect(logs).toEqual([]);

        await expectApart(
          async (forged, caller) => (await get('/a', forwarded(`${forged}, ${caller}0`))).status,
        );
        expect(logs).toEqual([expect.stringMatching(/^warn: .*Firebase.* set proxies: \['127.0.0.1'\]/)]);
      },
    );

    test('is withdrawn on Cloud Run if it came from a forged entry', async () => {
      onPlatform(CLOUD_RUN);
      const { get, logs } = await start();
      for (const chain of ['9.9.9.9, 203.0.113.1', '203.0.113.2']) await get('/a', forwarded(chain));
      expect(logs).toEqual([
        expect.stringContaining('proxies: 2'),
        expect.stringMatching(/Instead, set proxies: \[/),
      ]);
    });

    test('is given on Railway with a TCP proxy, where X-Real-IP is not trusted', async () => {
      onPlatform({ RAILWAY_REPLICA_ID: 'a1', RAILWAY_TCP_PROXY_PORT: '11105' });
      const { get, logs } = await start();
      const forging = (n) => get('/a', { headers: { 'x-real-ip': `9.9.9.${n}` } });
      expect([await statuses(3, forging), logs.length]).toEqual([[200, 200, 429], 1]);
    });

    test('is a list where browsers and a rendering server come through one proxy', async () => {
      const rendered = (visitor) => forwarded(`${visitor}, 10.0.0.7`);
      const { get, logs, limiter } = await start({ proxies: 1 });
      const events = [];
      limiter.events$.subscribe((event) => event.type === 'unnamed-proxy' && events.push(event));
      await get('/a', forwarded('198.51.100.1'));
      await repeat(12, (n) => get('/a', rendered(`203.0.113.${n}`)));
      const setting = "proxies: ['127.0.0.1', '10.0.0.7']";
      expect(events).toEqual([{ type: 'unnamed-proxy', address: '10.0.0.7', setting }]);
      expect(logs).toEqual([expect.stringContaining(`If that is your proxy, set ${setting}`)]);

      for (const way of [
        (forged, caller) => forwarded(`${forged}, ${caller}`),
        (_, caller) => rendered(caller),
      ]) {
        const mended = await start(new Function(`return { ${setting} }`)());
        await expectApart(async (...call) => (await mended.get('/a', way(...call))).status);
      }
    });

    test('is given for an edge before a platform that is believed', async () => {
      onPlatform({ DYNO: 'web.1' });
      const { get, logs } = await start();
      await repeat(12, (n) => get('/a', forwarded(onFirebase(n))));
      expect(advised(logs)).toEqual(['proxies: 3']);
    });
  });

  test('an allowlist that covers the proxy exempts only its own requests', async () => {
    const { get, logs } = await start({ allowlist: ['127.0.0.1'] });
    expect(await statuses(3, () => get('/a', forwarded('203.0.113.1')))).toEqual([200, 200, 429]);
    expect((await get('/a')).status).toBe(200);
    expect(logs).toContainEqual(
      expect.stringMatching(/^warn: RL_PROXY_ALLOWLISTED: The allowlist covers.*proxies: 1/),
    );
  });
});
