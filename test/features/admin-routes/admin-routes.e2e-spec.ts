import { setTimeout } from 'node:timers/promises';
import { beforeEach, describe, expect, it } from '@jest/globals';
import { Controller, Get, Post, Req, UnauthorizedException, UseGuards } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { WsAdapter } from '@nestjs/platform-ws';
import { minutes, RateLimit, RateLimitAdmin, redisStore, SkipRateLimit } from 'nestjs-scoped-rate-limit';
import { ADAPTERS, startApp } from '../../support/app.js';
import { repeat, until } from '../../support/http.js';
import { startRedis, useRedis } from '../../support/redis.js';

const redis = useRedis();
beforeEach(() => redis.client().flushall());

const RIGHT = { headers: { 'x-key': 'right' } };
const WRONG = { headers: { 'x-key': 'wrong' } };

const tally = (responses) =>
  responses.reduce((counts, { status }) => ({ ...counts, [status]: (counts[status] ?? 0) + 1 }), {});
const atOnce = (count, call) => Promise.all(Array.from({ length: count }, (_, index) => call(index)));

/** An app whose key is checked in one `place`, as slowly as a database would. `checked` counts those checks. */
async function start({ place = 'guard', setup, ...app } = {}) {
  const checked = { count: 0 };
  async function isRight({ headers }) {
    checked.count++;
    await setTimeout(2);
    return headers['x-key'] === 'right';
  }
  const guardAt = (where) => ({
    canActivate: (context) => place !== where || isRight(context.switchToHttp().getRequest()),
  });

  @Controller('admin')
  @RateLimitAdmin()
  @UseGuards(guardAt('guard'))
  class AdminController {
    @Get()
    async show(@Req() request) {
      if (place === 'handler' && !(await isRight(request))) throw new UnauthorizedException();
    }
  }

  @Controller()
  class OtherController {
    @Get('public')
    show() {}

    @Post('one')
    @RateLimitAdmin()
    @UseGuards(guardAt('guard'))
    one() {}
  }

  const redirect = async (request, response, next) =>
    (await isRight(request)) ? next() : response.writeHead(302, { location: '/login' }).end();
  const api = await startApp({
    ...app,
    controllers: [AdminController, OtherController],
    providers: [{ provide: APP_GUARD, useValue: guardAt('global guard') }],
    setup(it) {
      if (place === 'middleware') it.use(redirect);
      setup?.(it);
    },
  });
  return { ...api, checked };
}

const onRedis = (url = redis.url) => ({ store: redisStore(url, { timeoutMs: 10_000 }) });

describe.each(ADAPTERS)('an admin route on %s', (adapter) => {
  it.each(['guard', 'global guard', 'middleware', 'handler'])(
    'lets a %s check 20 of 60 concurrent guesses, and then not even the right key',
    async (place) => {
      const api = await start({ adapter, place });

      expect(tally(await atOnce(60, () => api.get('/admin', WRONG)))[429]).toBe(40);
      expect((await api.get('/admin', RIGHT)).status).toBe(429);
      expect(api.checked.count).toBe(20);
      expect((await api.get('/admin', { ...RIGHT, from: '127.0.0.2' })).status).toBe(200);
    },
  );

  it('has one budget for every spelling of its path and method, and for all admin routes', async () => {
    const api = await start({ adapter, place: 'global guard', options: { enforcement: 'off' } });
    await repeat(20, () => api.post('/one', WRONG));

    for (const path of ['/admin', '/admin/', '/ADMIN', '/%61dmin', '/admin?a=b', '//admin'])
      for (const method of ['GET', 'HEAD'])
        expect([404, 429]).toContain((await api.get(path, { ...WRONG, method })).status);
    expect(api.checked.count).toBe(20);
  });
});

describe.each([
  ['memory', () => ({})],
  ['Redis', onRedis],
])('counting in %s', (_, storeOptions) => {
  it('charges nothing for requests that authenticate, however many come at once', async () => {
    const api = await start({ options: { ...storeOptions(), policies: { ip: { by: 'ip', limit: 1 } } } });

    expect(tally(await atOnce(45, () => api.get('/admin', RIGHT)))).toEqual({ 200: 45 });
    expect(tally(await repeat(21, () => api.get('/admin', WRONG)))).toEqual({ 403: 20, 429: 1 });
    expect((await api.get('/public')).status).toBe(200);
  });

  it('gives no failures back for a success, and tells the true wait', async () => {
    const api = await start({ options: storeOptions() });
    api.testing.advance(0);
    await repeat(19, () => api.get('/admin', WRONG));
    await api.get('/admin', RIGHT);
    await api.get('/admin', WRONG);
    const { status, headers, body } = await api.get('/admin', RIGHT);

    expect([status, headers['retry-after'], body.detail.limit]).toEqual([429, '300', 20]);
    api.testing.advance(minutes(5));
    expect((await api.get('/admin', RIGHT)).status).toBe(200);
  });

  it("leaves half of the budget when another site's page sends requests that fail", async () => {
    const api = await start({ options: storeOptions() });
    const forged = { headers: { 'sec-fetch-site': 'cross-site' } };

    expect(tally(await repeat(25, () => api.get('/admin', forged)))).toEqual({ 403: 10, 429: 15 });
    expect((await api.get('/admin', RIGHT)).status).toBe(200);
    expect(tally(await repeat(11, () => api.get('/admin', WRONG)))).toEqual({ 403: 10, 429: 1 });
  });

  it.each(['shadow', 'off'])("limits guesses with enforcement '%s'", async (enforcement) => {
    const api = await start({ options: { ...storeOptions(), enforcement } });

    expect(tally(await repeat(22, () => api.get('/admin', WRONG)))).toEqual({ 403: 20, 429: 2 });
  });
});

it('shares the budget between processes', async () => {
  const apps = await repeat(2, () => start({ options: onRedis() }));

  expect(tally(await atOnce(50, (index) => apps[index % 2].get('/admin', WRONG)))).toEqual({
    403: 20,
    429: 30,
  });
});

it.each(['local', 'allow', 'reject'])(
  "is reachable, and limits guesses, while the store is down under '%s'",
  async (onStoreFailure) => {
    const own = await startRedis();
    const api = await start({ options: { store: redisStore(own.url), onStoreFailure } }).finally(own.stop);
    await until(async () => (await api.limiter.checkStore()).status === 'down');

    expect(tally(await repeat(25, () => api.get('/admin', RIGHT)))).toEqual({ 200: 25 });
    expect(tally(await atOnce(30, () => api.get('/admin', WRONG)))).toEqual({ 403: 20, 429: 10 });
  },
);

it('reports its refusals in events and in the log', async () => {
  const api = await start();
  const events = [];
  api.limiter.events$.subscribe((event) => events.push(event));
  await repeat(21, () => api.get('/admin', WRONG));

  expect(events).toMatchObject([
    { type: 'refused', route: 'GET /admin', decision: { policy: 'admin-auth', subject: '127.0.0.1' } },
  ]);
  expect(api.summaries[0]).toContain("429 on GET /admin (policy 'admin-auth')");
});

it('counts clients behind a proxy apart, and leaves the allowlist alone', async () => {
  const api = await start({ options: { proxies: 1, allowlist: ['192.0.2.3'] } });
  const guesses = async (ip) =>
    tally(await repeat(21, () => api.get('/admin', { headers: { 'x-forwarded-for': ip } })));

  expect(await guesses('192.0.2.1')).toEqual({ 403: 20, 429: 1 });
  expect(await guesses('192.0.2.2')).toEqual({ 403: 20, 429: 1 });
  expect(await guesses('192.0.2.3')).toEqual({ 403: 21 });
});

it('counts the IP address that middleware sets, and not the proxy that it came through', async () => {
  const api = await start({
    options: { clientAddress: (request) => request.realIp.trim() },
    setup: (app) => app.use((request, _, next) => next(void (request.realIp = request.headers['x-ip']))),
  });
  const guesses = async (ip) => tally(await repeat(21, () => api.get('/admin', { headers: { 'x-ip': ip } })));

  expect(await guesses('192.0.2.1')).toEqual({ 403: 20, 429: 1 });
  expect(await guesses('192.0.2.2')).toEqual({ 403: 20, 429: 1 });
  // Without the header the function throws.
  expect((await api.get('/admin', RIGHT)).status).toBe(200);
});

it('limits guesses in the guard if the gate is never mounted', async () => {
  const api = await start({ options: { gate: 'manual' } });

  expect(tally(await atOnce(30, () => api.get('/admin', WRONG)))).toEqual({ 403: 20, 429: 10 });
});

it('holds on a method that is inherited, or that a mixin has copied', async () => {
  class Source {
    @Get()
    @RateLimitAdmin()
    @UseGuards({ canActivate: () => false })
    show() {}
  }
  @Controller('inherited')
  class Heir extends Source {}
  @Controller('copied')
  class Copy {}
  Object.assign(Copy.prototype, { show: Source.prototype.show });
  const api = await startApp({ controllers: [Heir, Copy] });

  expect(tally(await repeat(22, (index) => api.get(index % 2 ? '/inherited' : '/copied')))).toEqual({
    403: 20,
    429: 2,
  });
});

it('is listed by routeTable() with the limits that it really has', async () => {
  @Controller()
  @RateLimitAdmin()
  @UseGuards({ canActivate: (context) => context.switchToHttp().getRequest().headers['x-key'] === 'right' })
  class Office {
    @Get('plain') plain() {}
    @Get('excluded') excluded() {}
    @Get('skipped') @SkipRateLimit() skipped() {}
    @Get('limited') @RateLimit(30) limited() {}
  }
  const api = await startApp({ controllers: [Office], options: { routes: { exclude: ['/excluded'] } } });
  const failures = 'admin-auth: 20 failed authentications per 300 s';
  const exempt = `${failures}; otherwise exempt: @RateLimitAdmin on Office`;

  expect(api.limiter.routeTable().split('\n')).toEqual([
    `GET /plain     ${exempt}`,
    `GET /excluded  ${exempt}`,
    `GET /skipped   ${exempt}`,
    `GET /limited   ${failures}; ip: 30 per 60 s (own budget)`,
  ]);
  for (const [index, path] of ['/plain', '/excluded', '/skipped', '/limited'].entries()) {
    const send = (init, from) => api.get(path, { ...init, from: `127.0.${from}.${index + 1}` });
    expect(tally(await repeat(21, () => send(WRONG, 1)))).toEqual({ 403: 20, 429: 1 });
    expect(tally(await repeat(31, () => send(RIGHT, 2)))[200]).toBe(path === '/limited' ? 30 : 31);
  }
});

it('throws at startup on a handler that is no HTTP route', async () => {
  @WebSocketGateway()
  class Chat {
    @SubscribeMessage('say')
    @RateLimitAdmin()
    say() {}
  }
  const setup = (app) => app.useWebSocketAdapter(new WsAdapter(app));

  await expect(startApp({ providers: [Chat], setup })).rejects.toThrow(
    /@RateLimitAdmin works on HTTP routes/,
  );
});
