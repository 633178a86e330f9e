import { describe, expect, test } from '@jest/globals';
import { ietfContract, redisStore } from 'nestjs-scoped-rate-limit';
import { ADAPTERS, startApp } from '../support/app.js';
import { authenticated, budgetOf, controllerOf, ipLimit } from '../support/controllers.js';
import { repeat, statuses } from '../support/http.js';
import { useRedis } from '../support/redis.js';

const redis = useRedis();
const open = [controllerOf({ 'GET /a': [], 'POST /a': [] })];
const guarded = [controllerOf({ 'GET /a': [authenticated()] })];
const forwarded = (chain) => ({ headers: { 'x-forwarded-for': chain } });

describe.each(ADAPTERS)('on %s', (adapter) => {
  describe('the address', () => {
    const start = (trustProxy, options) =>
      startApp({ adapter, trustProxy, controllers: open, options: { ...ipLimit(2), ...options } });

    test('with no proxy trusted, a forwarded one is ignored, with one warning that names the fix', async () => {
      const { get, logs } = await start();
      expect(await statuses(3, (n) => get('/a', forwarded(`9.9.9.${n}`)))).toEqual([200, 200, 429]);
      expect((await get('/a', { from: '127.0.0.2' })).status).toBe(200);
      expect(logs).toEqual([expect.stringMatching(/^warn: .*proxies: 1/)]);
    });

    test.each([
      ['one proxy', '127.0.0.1', 0],
      ['every hop', true, 1],
      ['every hop by a range', '0.0.0.0/1,128.0.0.0/1', 1],
    ])(
      'with %s trusted, a forged entry is no new bucket and real clients stay apart',
      async (_name, trust, warnings) => {
        const { get, logs } = await start(trust);
        expect(await statuses(3, (n) => get('/a', forwarded(`9.9.9.${n}, 203.0.113.1`)))).toEqual([
          200, 200, 429,
        ]);
        expect((await get('/a', forwarded('9.9.9.0, 203.0.113.2'))).status).toBe(200);
        expect(logs).toHaveLength(warnings);
      },
    );

    test('with every hop trusted, a caller who connects from the internet cannot name one', async () => {
      const setup = (app) =>
        app
          .getHttpServer()
          .on('connection', (socket) => Object.defineProperty(socket, 'remoteAddress', { value: '9.9.9.9' }));
      const { get } = await startApp({
        adapter,
        trustProxy: true,
        controllers: open,
        options: ipLimit(2),
        setup,
      });
      expect(await statuses(3, (n) => get('/a', forwarded(`8.8.8.${n}`)))).toEqual([200, 200, 429]);
    });

    test('is believed only from the trusted peer, whichever peer came first', async () => {
      const { get } = await start('127.0.0.1');
      await get('/a', forwarded('203.0.113.1'));
      expect(await statuses(3, (n) => get('/a', { from: '127.0.0.2', ...forwarded(`9.9.9.${n}`) }))).toEqual([
        200, 200, 429,
      ]);
      expect(await statuses(3, (n) => get('/a', forwarded(`9.9.9.${n}`)))).toEqual([200, 200, 200]);
    });

    test('behind two trusted proxies it is the one before them', async () => {
      const { get, limiter } = await start('127.0.0.1,10.0.0.0/8');
      await get('/a', forwarded('9.9.9.9, 203.0.113.1, 10.0.0.1'));
      expect((await limiter.inspect('ip', '203.0.113.1')).remaining).toBe(1);
    });

    test.each([
      ['spellings of one IPv4 address', ['203.0.113.7', '::ffff:cb00:7107', '203.0.113.7:99']],
      ['addresses in one /56', ['2001:db8:0:100::1', '2001:DB8:0:1ff::2', '[2001:db8:0:1ab::3]:1']],
      ['texts that are no address', ['junk', '{other}', 'x'.repeat(4000)]],
    ])('%s share a bucket', async (_name, addresses) => {
      const { get } = await start('127.0.0.1');
      expect(await statuses(3, (n) => get('/a', forwarded(addresses[n])))).toEqual([200, 200, 429]);
    });

    test('ipv6Prefix sets the size of a group', async () => {
      const { get } = await start('127.0.0.1', { ipv6Prefix: '64' });
      expect(await statuses(3, (n) => get('/a', forwarded(`2001:db8:0:${n}::1`)))).toEqual([200, 200, 200]);
    });

    test('clientAddress replaces it, and the peer stands in where that gives none', async () => {
      const { get, logs } = await start(undefined, {
        clientAddress: (request) => request.headers['x-real-ip'],
      });
      const from = (address) => get('/a', { headers: { 'x-real-ip': address } });
      expect(await statuses(3, (n) => from(`9.9.9.${n}`))).toEqual([200, 200, 200]);
      expect(await statuses(3, (n) => (n === 1 ? from('junk') : get('/a')))).toEqual([200, 200, 429]);
      expect(logs).toEqual([]);
    });

    test('on the allowlist is exempt from every policy, and its neighbour is not', async () => {
      const policies = { ip: { by: 'ip', limit: 0 }, token: { by: 'token', limit: 0 } };
      const options = { policies, allowlist: ['10.1.0.0/16', '2001:db8::1'] };
      const { get } = await startApp({ adapter, trustProxy: '127.0.0.1', controllers: guarded, options });
      const addresses = ['10.1.2.3', '::ffff:10.1.0.1', '2001:db8::1', '2001:db8::2', '10.1.2.3, 9.9.9.9'];
      expect(await statuses(5, (n) => get('/a', { token: 'ok-a', ...forwarded(addresses[n]) }))).toEqual([
        200, 200, 200, 429, 429,
      ]);
    });
  });

  test('a bearer value is counted before validation, however Bearer is spelt', async () => {
    const { get } = await startApp({
      adapter,
      controllers: guarded,
      options: { policies: { api: { by: 'bearer', limit: 3 } } },
    });
    const sent = ['Bearer junk', 'bearer junk', 'BEARER \t junk', 'Bearer junk more', 'Bearer JUNK'];
    expect(await statuses(5, (n) => get('/a', { headers: { authorization: sent[n] } }))).toEqual([
      401, 401, 401, 429, 401,
    ]);
    expect(budgetOf(await get('/a'))).toBeUndefined();
  });

  test("an app's own key counts in either stage, and a body cannot dodge it by its type", async () => {
    const policies = {
      email: { by: { stage: 'before-auth', key: (request) => request.body?.email }, limit: 1 },
      tenant: { by: { stage: 'after-auth', key: (request) => request.user?.sub.split('.')[0] }, limit: 1 },
    };
    const controllers = [controllerOf({ 'POST /login': [], 'GET /a': [authenticated()] })];
    const { get, post } = await startApp({ adapter, controllers, options: { policies } });
    const emails = ['a@x', ['a@x'], 'b@x', undefined, undefined, { a: 1 }, { toString: 1 }];
    expect(await statuses(7, (n) => post('/login', { body: { email: emails[n] } }))).toEqual([
      201, 429, 201, 201, 201, 201, 429,
    ]);
    await get('/a', { token: 'ok-acme.ann' });
    expect((await get('/a', { token: 'ok-acme.bob' })).body.detail.scope).toBe('tenant');
  });

  describe('in Redis', () => {
    async function start(options) {
      const admin = redis.client();
      await admin.flushall();
      const store = redisStore(redis.url, { timeoutMs: 5000 });
      const started = await startApp({ adapter, controllers: guarded, options: { store, ...options } });
      return {
        ...started,
        keys: async () => (await admin.keys('*')).filter((key) => !key.includes('@probe')),
      };
    }

    test('twenty invalid tokens leave one address bucket and no token bucket', async () => {
      const { get, keys } = await start();
      await repeat(20, (n) => get('/a', { token: `junk${n}` }));
      expect(await keys()).toEqual(['rl:1:c:{127.0.0.1}:ip']);
    });

    test('no secret reaches a key, a header, an event or a log, and keys stay short', async () => {
      const secret = `ok-hunter2${'{x}'.repeat(2000)}`;
      const policies = { api: { by: 'bearer', limit: 2 }, token: { by: 'token', limit: 1, per: 'url' } };
      const { get, keys, logs, limiter } = await start({ policies, contract: ietfContract({ pk: true }) });
      const events = [];
      limiter.events$.subscribe((event) => events.push(event));
      const responses = await repeat(3, () => get('/a', { token: secret }));
      expect(events).toHaveLength(2);
      expect(JSON.stringify([responses, events, logs, await keys()])).not.toContain('hunter2');
      expect((await keys()).map((key) => key.length <= 60)).toEqual([true, true]);
    });

    test('names and subjects that would join into one text stay apart', async () => {
      const by = { stage: 'before-auth', key: () => undefined };
      const names = ['a', 'a:b', 'a%3Ab', 'a}:{b', 'A'];
      const { limiter, keys } = await start({
        policies: Object.fromEntries(names.map((name) => [name, { by, limit: 1 }])),
      });
      for (const name of names)
        for (const subject of ['c', 'b:c', 'c ']) await limiter.consume(name, subject);
      expect(await keys()).toHaveLength(15);
    });
  });
});

test.each([
  [
    'a getter',
    (app) => {
      const { request } = app.getHttpAdapter().getInstance();
      const get = function () {
        return this.headers['x-client'] ?? this.ips[0];
      };
      Object.defineProperty(request, 'ip', { get });
    },
  ],
  [
    'a middleware',
    (app) =>
      app.use((request, _response, next) => {
        if (request.headers['x-client'])
          Object.defineProperty(request, 'ip', { value: request.headers['x-client'] });
        next();
      }),
  ],
])('an app that replaces request.ip with %s is counted by its own value', async (_name, setup) => {
  const { get } = await startApp({ trustProxy: '127.0.0.1', controllers: open, options: ipLimit(2), setup });
  await get('/a', forwarded('203.0.113.1'));
  const headers = (n) => ({ 'x-forwarded-for': `9.9.9.${n}`, 'x-client': '203.0.113.2' });
  expect(await statuses(3, (n) => get('/a', { headers: headers(n) }))).toEqual([200, 200, 429]);
});
