import { describe, expect, test } from '@jest/globals';
import {
  Controller,
  Get,
  Inject,
  Injectable,
  Post,
  Scope,
  UnauthorizedException,
  Version,
  VersioningType,
} from '@nestjs/common';
import { Test } from '@nestjs/testing';
import {
  RateLimit,
  RateLimitCost,
  RateLimitMiddleware,
  RateLimitModule,
  SkipRateLimit,
} from 'nestjs-scoped-rate-limit';
import { adapterOf, ADAPTERS, configuring, ROUTING_LAST, startApp } from '../../support/app.js';
import { budgetOf, controllerOf, ipLimit } from '../../support/controllers.js';
import { repeat, send, statuses, until } from '../../support/http.js';
import { useStores } from '../../support/stores.js';

const stores = useStores();
const plain = [
  controllerOf({ 'GET /a': [], 'POST /a': [], 'GET /users/:id': [], 'GET /health': [SkipRateLimit()] }),
];
const controllers = [...plain, controllerOf({ 'POST /login': [RateLimit(2)] })];
const REFUSED_THIRD = [401, 401, 429, 429];
const MALFORMED = { body: '{"a":' };

/** Middleware that answers 401 unless the bearer value is `ok`, and counts its runs. */
function verifier() {
  const verify = (request, response, next) => {
    verify.runs++;
    if (request.headers.authorization === 'Bearer ok') return next();
    response.statusCode = 401;
    response.end();
  };
  return Object.assign(verify, { runs: 0 });
}

const AUTHENTICATIONS = {
  'app.use()': (verify) => ({ controllers, setup: (app) => app.use(verify) }),
  'a Nest middleware that answers': (verify) => ({
    controllers,
    imports: [configuring((consumer) => consumer.apply(verify).forRoutes(...controllers))],
  }),
  'a Nest middleware that throws': (verify) => {
    const throwing = () => {
      verify.runs++;
      throw new UnauthorizedException();
    };
    return { controllers, imports: [configuring((consumer) => consumer.apply(throwing).forRoutes('a'))] };
  },
  'a request-scoped provider': (verify) => {
    @Injectable({ scope: Scope.REQUEST })
    class Session {
      constructor() {
        verify.runs++;
        throw new UnauthorizedException();
      }
    }
    @Controller()
    class Scoped {
      constructor(@Inject(Session) readonly session) {}
      @Get('a') a() {}
    }
    return { controllers: [Scoped], providers: [Session] };
  },
};

describe.each(ADAPTERS)('on %s', (adapter) => {
  describe.each(stores)('with the %s store', (_name, store) => {
    const start = (options, rest) =>
      startApp({ adapter, controllers: plain, options: { store: store(), ...options }, ...rest });

    describe.each(Object.entries(AUTHENTICATIONS))('authentication as %s', (_name, place) => {
      test.each([
        ['a fixed limit', 2],
        ['a computed limit', () => 2],
      ])('stops being asked at %s', async (_name, limit) => {
        const verify = verifier();
        const { get } = await start(ipLimit(limit), place(verify));
        expect([await statuses(4, () => get('/a')), verify.runs]).toEqual([REFUSED_THIRD, 2]);
        expect((await get('/a', { from: '127.0.0.2' })).status).toBe(401);
      });
    });

    test("middleware's own answer shows the budget, and a request is charged once", async () => {
      const { get } = await start(ipLimit(5), { setup: (app) => app.use(verifier()) });
      const responses = await repeat(3, (n) => get('/a', { token: n === 1 ? 'ok' : 'junk' }));
      expect(responses.map((it) => [it.status, budgetOf(it)])).toEqual([
        [401, '4/5'],
        [200, '3/5'],
        [401, '2/5'],
      ]);
    });

    test("the gate's charge goes back when the guard refuses the rest of the stage", async () => {
      const email = { by: { stage: 'before-auth', key: (request) => request.body?.email }, limit: 1 };
      const { post, limiter } = await start({ policies: { ...ipLimit(5).policies, email } });
      expect(await statuses(3, () => post('/a', { body: { email: 'ann' } }))).toEqual([201, 429, 429]);
      expect((await limiter.inspect('ip', '127.0.0.1')).remaining).toBe(4);
    });

    test('a key that a late charge found exhausted does not shut out the other keys of its address', async () => {
      const key = { by: { stage: 'before-auth', key: (request) => request.headers['x-key'] }, limit: 2 };
      const verify = verifier();
      const { get } = await start({ policies: { key } }, { setup: (app) => app.use(verify) });
      const withKey = (value, token) => get('/a', { token, headers: { 'x-key': value } });
      expect([await statuses(4, () => withKey('stolen')), verify.runs]).toEqual([REFUSED_THIRD, 2]);
      expect((await withKey('mine', 'ok')).status).toBe(200);
    });

    test('a caller whom a late charge found exhausted passes after a reset or the window, charged once', async () => {
      const { get, limiter, testing } = await start(
        ipLimit(() => 2),
        { setup: (app) => app.use(verifier()) },
      );
      testing.advance(0);
      for (const lift of [() => limiter.reset('ip', '127.0.0.1'), () => testing.advance(60_000)]) {
        expect((await statuses(3, () => get('/a'))).at(-1)).toBe(429);
        await lift();
        expect(budgetOf(await get('/a', { token: 'ok' }))).toBe('1/2');
      }
    });

    test('a caller whom a late charge found paused passes once the pause is over, however often it asks', async () => {
      const options = ipLimit(() => 2);
      const { get, limiter, testing } = await start(options, { setup: (app) => app.use(verifier()) });
      testing.advance(0);
      await limiter.setLimit('ip', 0, { expiresInMs: 2000 });
      await until(async () => (await get('/a')).status === 429);
      testing.advance(1000);
      expect((await get('/a', { token: 'ok' })).headers['retry-after']).toBe('1');
      testing.advance(1000);
      expect((await get('/a', { token: 'ok' })).status).toBe(200);
    });

    test.each([
      ['a window', 0, {}],
      ['a quota', 1, { period: 'month' }],
    ])(
      'a computed limit of %s that has been raised holds within a minute, however often its caller asks',
      async (_name, low, terms) => {
        let limit = low;
        const options = ipLimit(() => limit, terms);
        const { get, testing } = await start(options, { setup: (app) => app.use(verifier()) });
        testing.advance(0);
        await until(async () => (await get('/a')).status === 429);
        limit = 100;
        const retry = () => (testing.advance(20_000), get('/a', { token: 'ok' }));
        expect((await statuses(3, retry)).at(-1)).toBe(200);
      },
    );

    test('a limit that was set and is cleared holds nobody at the gate any longer', async () => {
      const options = ipLimit(() => 100);
      const { get, limiter, testing } = await start(options, { setup: (app) => app.use(verifier()) });
      testing.advance(0);
      await limiter.setLimit('ip', 0);
      await until(async () => (await get('/a')).status === 429);
      await limiter.clearLimit('ip');
      expect((await get('/a', { token: 'ok' })).status).toBe(200);
    });

    test('countIf settles a request that middleware answers', async () => {
      const options = ipLimit(2, { countIf: (status) => status === 401 });
      const { get } = await start(options, { setup: (app) => app.use(verifier()) });
      expect(await statuses(3, () => get('/a', { token: 'ok' }))).toEqual([200, 200, 200]);
      expect(await statuses(4, () => get('/a'))).toEqual(REFUSED_THIRD);
    });
  });

  const start = (options, rest) => startApp({ adapter, controllers: plain, options, ...rest });

  test('the bearer policy, per URL too, maintenance and shedding come before middleware', async () => {
    const verify = verifier();
    const held = [];
    const setup = (app) =>
      app.use((request, response, next) =>
        request.url === '/a' ? held.push(next) : verify(request, response, next),
      );
    const policies = { api: { by: 'bearer', limit: 2, per: 'url' } };
    const { get, limiter } = await start({ policies, capacity: { maxInFlight: 1 } }, { setup });
    expect(await statuses(4, () => get('/users/1', { token: 'junk' }))).toEqual(REFUSED_THIRD);
    expect((await get('/users/2', { token: 'junk' })).status).toBe(401);

    limiter.setMaintenance(true);
    expect((await get('/users/3')).status).toBe(503);
    limiter.setMaintenance(false);
    const slow = get('/a');
    await until(() => held.length === 1);
    expect([(await get('/users/3')).status, verify.runs]).toEqual([503, 3]);
    held[0]();
    expect((await slow).status).toBe(200);
  });

  test('an address that middleware has rewritten changes nothing for the next callers', async () => {
    const verify = verifier();
    const rewrite = (request, _response, next) => {
      request.headers['x-forwarded-for'] = request.headers['x-rewrite'] ?? request.headers['x-forwarded-for'];
      next();
    };
    const { get } = await start(
      { ...ipLimit(2), proxies: 1 },
      { setup: (app) => app.use(rewrite).use(verify) },
    );
    await get('/a', {
      token: 'ok',
      headers: { 'x-forwarded-for': '203.0.113.1', 'x-rewrite': '203.0.113.2' },
    });
    for (const address of ['203.0.113.3', '203.0.113.1']) {
      const guess = () => get('/a', { token: 'junk', headers: { 'x-forwarded-for': address } });
      const responses = await Promise.all(Array.from({ length: 8 }, guess));
      expect(responses.map(({ status }) => status).sort()).toEqual([401, 401, ...Array(6).fill(429)]);
    }
  });

  test('a pattern for GET limits the HEAD requests of a handler for all methods', async () => {
    const options = ipLimit(2, { routes: { include: ['GET /x'] } });
    const { get } = await start(options, { controllers: [controllerOf({ 'ALL /x': [] })] });
    const methods = ['HEAD', 'GET', 'HEAD', 'POST'];
    expect(await statuses(4, (n) => get('/x', { method: methods[n] }))).toEqual([200, 200, 429, 200]);
  });

  test('a preflight is free unless it is used to try a credential', async () => {
    const { get } = await start(ipLimit(2), { setup: (app) => app.use(verifier()) });
    const headers = { 'access-control-request-method': 'GET', 'x-api-key': 'guess' };
    expect(await statuses(4, () => get('/a', { method: 'OPTIONS', headers }))).toEqual(REFUSED_THIRD);
  });

  test('a testing module gets the gate with its adapter', async () => {
    const imports = [RateLimitModule.forRoot(ipLimit(2))];
    const module = await Test.createTestingModule({ imports, controllers }).compile();
    const app = module.createNestApplication(adapterOf(adapter), { logger: false }).use(verifier());
    const { port } = (await app.listen(0, '127.0.0.1')).address();
    expect(await statuses(4, () => send(port, '/a')).finally(() => app.close())).toEqual(REFUSED_THIRD);
  });

  test("the gate's refusals are logged at once and then in sums, and never one by one", async () => {
    const { get, app, summaries } = await start(ipLimit(0));
    await repeat(30, (n) => get(n % 3 ? '/a' : '/users/1'));
    expect(summaries).toEqual([
      "Refused 1 request: 1 x 429 on GET /users/:id (policy 'ip').",
      "Refused 1 request by policy 'ip': 1 x 127.0.0.1 (0 per minute).",
    ]);
    await app.close();
    expect(summaries.slice(2)).toEqual([
      "Refused 29 requests: 20 x 429 on GET /a (policy 'ip'), 9 x 429 on GET /users/:id (policy 'ip').",
      "Refused 29 requests by policy 'ip': 29 x 127.0.0.1 (0 per minute).",
    ]);
  });

  describe("with gate: 'manual'", () => {
    const options = { ...ipLimit(2), gate: 'manual' };
    const loggerOf = (seen) => (_request, response, next) => {
      response.on('finish', () => seen.push(response.statusCode));
      next();
    };

    test.each([
      [
        'app.use()',
        (log, verify) => ({ setup: (app) => app.use(log).use(app.get(RateLimitMiddleware).use).use(verify) }),
      ],
      [
        'a module',
        (log, verify) => ({
          imports: [configuring((it) => it.apply(log, RateLimitMiddleware, verify).forRoutes('{*all}'))],
        }),
      ],
    ])('it runs where %s mounts it', async (_name, mount) => {
      const [seen, verify] = [[], verifier()];
      const { post } = await start(
        { ...options, ...ipLimit(9) },
        { controllers, ...mount(loggerOf(seen), verify) },
      );
      expect(await statuses(4, () => post('/login'))).toEqual(REFUSED_THIRD);
      await until(() => seen.length === 4);
      expect([seen, verify.runs]).toEqual([REFUSED_THIRD, 2]);
    });

    test('and never mounted, the guard does the work', async () => {
      const { get } = await start(options);
      expect(await statuses(4, (n) => get(n % 2 ? '/a' : '/nowhere'))).toEqual([404, 200, 429, 429]);
    });
  });

  describe('where a function reads what middleware sets', () => {
    const sets = (app) =>
      app.use((request, _response, next) => {
        request.client = { address: request.headers['x-client'], plan: request.headers['x-plan'] };
        next();
      });
    const clientOf = (request) => (request.raw ?? request).client;

    test.each([
      ['throws', (request) => clientOf(request).address],
      ['gives nothing', (request) => clientOf(request)?.address],
      ['falls back on the peer', (request) => clientOf(request)?.address ?? request.ip],
    ])('a clientAddress that %s at the gate is asked again', async (_name, clientAddress) => {
      const { get, post, logs } = await start({ ...ipLimit(2), clientAddress }, { setup: sets });
      const from = (n) => ({ headers: { 'x-client': `203.0.113.${n}` } });
      expect(await statuses(3, () => get('/a', from(1)))).toEqual([200, 200, 429]);
      await repeat(3, () => post('/a', MALFORMED));
      expect(budgetOf(await get('/a', from(2)))).toBe('1/2');
      expect(logs).toEqual([expect.stringMatching(/^warn: RL_IP_SET_BY_MIDDLEWARE: .*gate: 'manual'/)]);
    });

    test.each([
      ['throws', (request) => clientOf(request).plan === 'internal'],
      ['says no', (request) => clientOf(request)?.plan === 'internal'],
      ['says yes', (request) => clientOf(request)?.plan !== 'free'],
    ])('a skip that %s at the gate is asked again', async (_name, skip) => {
      const { get } = await start({ ...ipLimit(2), skip }, { setup: sets });
      const on = (plan) => get('/a', { headers: { 'x-plan': plan } });
      expect((await repeat(3, () => on('internal'))).map(budgetOf)).toEqual([
        undefined,
        undefined,
        undefined,
      ]);
      expect(await statuses(3, () => on('free'))).toEqual([200, 200, 429]);
    });

    test('a bearer value that it moves into the header is counted', async () => {
      const setup = (app) =>
        app.use((request, _response, next) => ((request.headers.authorization = 'Bearer a'), next()));
      const { get } = await start({ policies: { api: { by: 'bearer', limit: 2 } } }, { setup });
      expect(await statuses(3, () => get('/a'))).toEqual([200, 200, 429]);
    });
  });

  describe('a function that fails', () => {
    const broken = () => JSON.parse('{');

    test('as a cost is charged one unit, and a cost of 0 is free', async () => {
      const routes = { 'POST /a': [RateLimitCost((request) => request.body.items.length)] };
      const { post } = await start(ipLimit(5), { controllers: [controllerOf(routes)] });
      expect(await statuses(6, () => post('/a', { body: { items: [] } }))).toEqual(Array(6).fill(201));
      expect(await statuses(7, () => post('/a', { body: {} }))).toEqual([500, 500, 500, 500, 500, 429, 429]);
    });

    test.each([
      ['skip', { ...ipLimit(2), skip: broken }],
      ['clientAddress', { ...ipLimit(2), clientAddress: broken }],
      ['credential', { policies: { token: { by: 'token', limit: 2 } }, credential: broken }],
      ['a key', { policies: { own: { by: { stage: 'before-auth', key: broken }, limit: 2 } } }],
    ])('as %s is charged to the address', async (_name, options) => {
      const { get } = await start(options);
      expect(await statuses(3, () => get('/a'))).toEqual([500, 500, 429]);
      expect((await get('/a', { from: '127.0.0.2' })).status).toBe(500);
    });

    test('as a limit is held to the highest that it has given', async () => {
      const { get } = await start(ipLimit(async (request) => request.query.limit ?? broken()));
      await repeat(2, (n) => get(`/a?limit=${3 - n}`, { from: '127.0.0.2' }));
      expect(await statuses(4, () => get('/a'))).toEqual([500, 500, 500, 429]);
    });
  });

  describe('with versions picked by a header', () => {
    @Controller()
    class Versions {
      @Post('exempt') @Version('1') @SkipRateLimit() old() {}
      @Post('exempt') @Version('2') current() {}
      @Post('both') @Version('1') one() {}
      @Post('both') @Version('2') two() {}
      @Post('only') @Version('1') @SkipRateLimit() only() {}
    }
    const version = (number, init) => ({ headers: { version: `${number}` }, ...init });
    const versioned = (options, middleware = []) =>
      start(options, {
        controllers: [Versions],
        setup(app) {
          app.enableVersioning({ type: VersioningType.HEADER, header: 'version' });
          for (const one of middleware) app.use(one);
        },
      });

    test('an exempt version stays free, and frees neither the other nor a 404', async () => {
      const { post } = await versioned(ipLimit(3));
      expect(await statuses(4, () => post('/exempt', version(1)))).toEqual([201, 201, 201, 201]);
      expect((await post('/only', version(2))).status).toBe(404);
      expect(await statuses(3, () => post('/exempt', version(2, MALFORMED)))).toEqual([400, 400, 429]);
    });

    test('the gate takes the budget that they share', async () => {
      const { post } = await versioned(ipLimit(2), [verifier()]);
      const responses = await Promise.all([1, 2, 1, 2].map((number) => post('/both', version(number))));
      expect(responses.map(({ status }) => status).sort()).toEqual(REFUSED_THIRD);
    });

    test('per route, each is a bucket of its own, which the route table names', async () => {
      const { post, limiter } = await versioned(ipLimit(1, { per: 'route' }));
      expect(await statuses(4, (n) => post('/both', version(n < 2 ? 1 : 2)))).toEqual([201, 429, 201, 429]);
      expect(limiter.routeTable()).toContain('POST /both (version 2)');
      await limiter.reset('ip', '127.0.0.1', { route: 'POST /both (version 2)' });
      expect(await statuses(2, (n) => post('/both', version(n + 1)))).toEqual([429, 201]);
    });
  });

  test('per route, each version picked by a media type is a bucket of its own', async () => {
    const versions = ['1', '2'].map((number) => controllerOf({ 'GET /a': [Version(number)] }));
    const setup = (app) => app.enableVersioning({ type: VersioningType.MEDIA_TYPE, key: 'v=' });
    const { get } = await start(ipLimit(1, { per: 'route' }), { controllers: versions, setup });
    const accept = (n) => ({ headers: { accept: `application/json;v=${n < 2 ? 1 : 2}` } });
    expect(await statuses(4, (n) => get('/a', accept(n)))).toEqual([200, 429, 200, 429]);
  });

  test('a handler that is replaced, metadata and all, keeps both of its limits', async () => {
    @Controller({ scope: Scope.REQUEST })
    class Replaced {
      constructor() {
        this.own = () => 'replaced';
      }
      @Get('own') @RateLimit({ ip: 3, token: 1 }) own() {}
    }
    const { get } = await start({ credential: () => 'ann' }, { controllers: [Replaced] });
    const responses = await repeat(4, () => get('/own'));
    expect(responses.map(({ body }) => body.detail?.scope ?? body)).toEqual([
      'replaced',
      'token',
      'token',
      'ip',
    ]);
  });
});

describe.each(ROUTING_LAST)('on %s', (adapter) => {
  test('per route, each host is a bucket of its own', async () => {
    const hosts = ['a.test', 'b.test'].map((host) => {
      @Controller({ host })
      class Hosted {
        @Get('a') a() {}
      }
      return Hosted;
    });
    const { get } = await startApp({ adapter, controllers: hosts, options: ipLimit(1, { per: 'route' }) });
    const at = (n) => get('/a', { headers: { host: n < 2 ? 'a.test' : 'b.test' } });
    expect(await statuses(4, at)).toEqual([200, 429, 200, 429]);
  });

  describe('a middleware that rewrites the URL', () => {
    const start = (...middleware) =>
      startApp({
        adapter,
        controllers,
        options: { ...ipLimit(9), routes: { include: ['/a', '/login'] } },
        setup(app) {
          app.use((request, _response, next) => {
            const [method, url] = request.headers['x-rewrite']?.split(' ') ?? [request.method, request.url];
            Object.assign(request, { method, url });
            next();
          });
          for (const one of middleware) app.use(one);
        },
      });
    const to = (target) => ({ headers: { 'x-rewrite': target } });

    test.each(['/a', '/health', '/alias'])(
      'from %s spends the budget of where it leads, and no other',
      async (path) => {
        const { get, limiter } = await start();
        expect(await statuses(3, () => get(path, to('POST /login')))).toEqual([201, 201, 429]);
        expect((await limiter.inspect('ip', '127.0.0.1')).remaining).toBe(9);
      },
    );

    test.each(['/a', '/health', '/alias'])(
      'from %s does so for authentication that is middleware too',
      async (path) => {
        const verify = verifier();
        const { get } = await start(verify);
        expect([await statuses(4, () => get(path, to('POST /login'))), verify.runs]).toEqual([
          REFUSED_THIRD,
          2,
        ]);
      },
    );

    test('to an exempt route is free, and shows no budget', async () => {
      const { get, limiter } = await start();
      expect(budgetOf(await get('/a', to('GET /health')))).toBeUndefined();
      expect((await limiter.inspect('ip', '127.0.0.1')).remaining).toBe(9);
    });
  });

  test("the gate follows the router's order, not that of a middleware's paths", async () => {
    const users = controllerOf({ 'GET /users/me': [RateLimit(2)], 'GET /users/:id': [] });
    const imports = [
      configuring((consumer) => consumer.apply(verifier()).forRoutes({ path: 'users/:id', method: 0 })),
    ];
    const { get } = await startApp({ adapter, controllers: [users], imports });
    expect((await repeat(2, (n) => get(n ? '/users/me' : '/users/7'))).map(budgetOf)).toEqual([
      '119/120',
      '1/2',
    ]);
  });
});
