import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { describe, expect, jest, test } from '@jest/globals';
import { BadRequestException, UnauthorizedException } from '@nestjs/common';
import { toNodeHandler } from 'better-auth/node';
import express from 'express';
import { loginPolicies, RateLimitMiddleware } from 'nestjs-scoped-rate-limit';
import { Engine } from '../../../lib/nest/engine.js';
import { ADAPTERS, startApp } from '../../support/app.js';
import { createAuth } from '../../support/better-auth.js';
import { controllerOf } from '../../support/controllers.js';
import { repeat, send, statuses, until } from '../../support/http.js';

const [ANN, EVE, HOME] = ['ann@example.com', 'eve@example.com', '203.0.113.1'];
const PATH = '/api/auth/sign-in/email';
const route = `POST ${PATH}`;
const controllers = [controllerOf({ [route]: [] })];
const stranger = (n) => `198.51.100.${n + 1}`;
const checked = (list) => list.filter((status) => status === 401).length;
const atOnce = (count, call) =>
  Promise.all(Array.from({ length: count }, async (_, n) => (await call(n)).status));
const NOT_EXACT = expect.stringMatching(
  /^warn: RL_LOGIN_ROUTE_AMBIGUOUS: loginPolicies 'login' .*the full path/,
);
const RIGHT = 'her own password';

const portOf = (app) => app.getHttpServer().address().port;

/** Paths and headers that better-auth takes for its sign-in. */
const DISGUISES = [
  ['/api/auth/other', { 'x-forwarded-proto': `http://127.0.0.1${PATH}?` }],
  ['/api/auth/other', { host: `127.0.0.1${PATH}#` }],
  ['/api/auth/other', { host: `127.0.0.1${PATH}?`.replaceAll('/', '\\') }],
  [`/api/auth/..${PATH}`, { host: '' }],
  ['/api/auth/sign-in//../email'],
  ['/api/auth/sign-in/a%2Fb/%2e%2E/email'],
  ['/api/auth/sign-in/a\\b/../email', { 'x-forwarded-proto': 'other' }],
];

/** The status of a wrong password. It is written to a socket, since Node's client fills in an empty host. */
async function guessBy(app, path, headers) {
  const body = JSON.stringify({ email: ANN, password: 'not her password' });
  const usual = { host: '127.0.0.1', connection: 'close', 'content-type': 'application/json' };
  const head = Object.entries({ ...usual, 'content-length': body.length, ...headers }).map((it) =>
    it.join(': '),
  );
  const socket = connect(portOf(app), '127.0.0.1');
  socket.write([`POST ${path} HTTP/1.1`, ...head, '', body].join('\r\n'));
  return Number((await text(socket)).split(' ')[1]);
}

const betterAuth = (auth = createAuth()) => {
  const handler = toNodeHandler(auth);
  return (request, response) => handler(request, response);
};

/** It reads a parsed body, as Auth.js and Passport do, and passes a right password on. */
const checkPassword = ({ body }, response, next) =>
  body.password === 'right' ? next() : response.writeHead(401).end();

describe.each(ADAPTERS)('on %s', (adapter) => {
  async function start(middlewareOf, { login, ...options }, rest) {
    const started = await startApp({
      adapter,
      options: { policies: loginPolicies({ route, field: 'email', ...login }), proxies: 1, ...options },
      setup: (app) => middlewareOf(app).forEach((middleware) => app.use(middleware)),
      ...rest,
    });
    const attempt = (address, email, password = 'not her password', query = '') =>
      started.post(PATH + query, { headers: { 'x-forwarded-for': address }, body: { email, password } });
    return { ...started, attempt };
  }

  describe.each([
    ['reads the body itself', () => [betterAuth()]],
    ['has the body parsed first', () => [express.json(), checkPassword]],
  ])('middleware that %s', (_name, middlewareOf) => {
    test('checks five guesses of an address, in turn, at once or with a decoy', async () => {
      const { attempt, logs } = await start(middlewareOf, { externalRoutes: [route] });
      const ways = [
        await statuses(8, () => attempt(stranger(0), ANN)),
        await atOnce(8, () => attempt(stranger(1), ANN)),
        await statuses(8, (n) => attempt(stranger(2), ANN, undefined, `?email=decoy${n}`)),
      ];
      expect([ways.map(checked), logs]).toEqual([[5, 5, 5], []]);
    });
  });

  test('a failure that middleware passes on as an error is never free', async () => {
    const failing = jest.fn((_request, _response, next) => next(new UnauthorizedException()));
    const login = { perAccount: { limit: 6 } };
    const { attempt } = await start(() => [express.json(), failing], { externalRoutes: [route], login });
    await repeat(24, (n) => attempt(stranger(n % 3), ANN));
    expect(failing).toHaveBeenCalledTimes(6);
  });

  test("with the gate behind the parsers, the account's budget holds and unlockLogin lets the owner in", async () => {
    const { attempt, logs, limiter } = await start(
      (app) => [express.json(), express.urlencoded(), app.get(RateLimitMiddleware).use, betterAuth()],
      { externalRoutes: [route], gate: 'manual', login: { perAccount: { limit: 8 } } },
    );
    expect(checked(await atOnce(12, (n) => attempt(stranger(n), ANN)))).toBe(8);
    expect(checked(await statuses(7, () => attempt(HOME, EVE)))).toBe(5);
    await limiter.unlockLogin(ANN, { headers: {}, socket: { remoteAddress: HOME } });
    expect([(await attempt(HOME, ANN)).status, logs]).toEqual([401, []]);
  });

  test.each([
    ['an external', { externalRoutes: [route] }, {}],
    ["a controller's", {}, { controllers }],
  ])(
    'on %s route, an attempt that names five accounts reaches no middleware',
    async (_name, options, rest) => {
      const { attempt } = await start(
        (app) => [express.json(), app.get(RateLimitMiddleware).use, checkPassword],
        { gate: 'manual', ...options },
        rest,
      );
      const naming = (n) => attempt(HOME, ANN, undefined, `?email=a&email=b&email=c${n ? '&email=d' : ''}`);
      expect(await statuses(2, naming)).toEqual([401, 429]);
    },
  );

  test('an account function gets the body that middleware has parsed', async () => {
    const login = { field: undefined, account: ({ body }) => body?.email, perAccount: { limit: 2 } };
    const { attempt } = await start(
      (app) => [express.json(), app.get(RateLimitMiddleware).use, checkPassword],
      { externalRoutes: [route], gate: 'manual', login },
    );
    expect(await statuses(3, (n) => attempt(stranger(n), ANN))).toEqual([401, 401, 429]);
  });

  test('an account function that throws fails the attempt ahead of middleware, except in shadow', async () => {
    const login = { field: undefined, account: ({ body }) => body.email.trim() };
    const { attempt, limiter } = await start(
      (app) => [express.json(), app.get(RateLimitMiddleware).use, checkPassword],
      { externalRoutes: [route], gate: 'manual', login },
    );
    expect(await statuses(2, (n) => attempt(HOME, [ANN, [ANN]][n]))).toEqual([401, 500]);
    await limiter.setEnforcement('shadow');
    expect((await attempt(HOME, [ANN])).status).toBe(401);
  });

  test('an account function gets the body though the gate is ahead of the parser', async () => {
    const login = { field: undefined, account: ({ body }) => String(body?.email), perAccount: { limit: 1 } };
    const { attempt, logs } = await start(() => [express.json(), checkPassword], {
      externalRoutes: [route],
      login,
    });
    const answers = await statuses(3, (n) => attempt(stranger(n), [ANN, EVE, ANN][n]));
    expect([answers, logs]).toEqual([[401, 401, 429], []]);
  });

  describe('behind the body parser', () => {
    async function begin(login, externalRoutes = [route], options = {}) {
      const auth = createAuth();
      for (const email of [ANN, EVE])
        await auth.api.signUpEmail({ body: { name: email, email, password: RIGHT } });
      const fallback = (request, response, next) =>
        request.originalUrl.startsWith('/api/auth/') ? next() : response.end();
      const started = await start(
        (app) => [express.json(), app.get(RateLimitMiddleware).use, fallback, betterAuth(auth)],
        { externalRoutes, gate: 'manual', login: { perAccount: { limit: 3 }, ...login }, ...options },
      );
      return { ...started, spendAccount: () => repeat(3, (n) => started.attempt(stranger(n), ANN)) };
    }
    const from = (headers) => ({ 'x-forwarded-for': HOME, ...headers });

    test("a login lets the owner in when strangers have spent her account's budget, with five guesses", async () => {
      const { attempt, spendAccount, logs } = await begin();
      expect((await attempt(HOME, ANN, RIGHT)).status).toBe(200);
      await spendAccount();
      expect(await statuses(2, (n) => attempt([stranger(9), HOME][n], ANN, RIGHT))).toEqual([429, 200]);
      expect([checked(await statuses(7, () => attempt(HOME, ANN))), logs]).toEqual([5, []]);
    });

    test('no 200 without her password makes an address known', async () => {
      const { attempt, post, spendAccount } = await begin();
      const body = { email: ANN };
      const answers = [
        await attempt(HOME, EVE, RIGHT),
        await attempt(HOME, EVE, RIGHT, `?email=${ANN}`),
        await post(PATH.toUpperCase(), { headers: from(), body }),
        await post(PATH, {
          headers: from({ 'x-forwarded-proto': 'http://127.0.0.1/api/auth/sign-out?' }),
          body,
        }),
      ];
      expect(answers.map(({ status }) => status)).toEqual([200, 200, 200, 400]);
      await spendAccount();
      expect((await attempt(HOME, ANN)).status).toBe(429);
    });

    test('a sign-in in disguise gets a 400, and reaches better-auth only in shadow or with enforcement off', async () => {
      const answers = {};
      for (const enforcement of ['on', 'shadow', 'off']) {
        const { app, logs } = await begin({}, [route], { enforcement });
        answers[enforcement] = await repeat(DISGUISES.length, (n) => guessBy(app, ...DISGUISES[n]));
        expect(logs).toEqual(enforcement === 'on' ? [] : [expect.stringContaining(`is '${enforcement}'`)]);
      }
      const all = (status) => DISGUISES.map(() => status);
      expect(answers).toEqual({ on: all(400), shadow: all(401), off: all(401) });
    });

    test('in shadow, a sign-out that is disguised as a sign-in makes nobody known', async () => {
      const { attempt, post, spendAccount, limiter } = await begin({}, [route], { enforcement: 'shadow' });
      const headers = from({ host: '127.0.0.1/api/auth/sign-out?' });
      expect((await post(PATH, { headers, body: { email: ANN } })).status).toBe(200);
      await limiter.setEnforcement('on');
      await spendAccount();
      expect((await attempt(HOME, ANN)).status).toBe(429);
    });

    test.each([
      ['POST /api/auth/*', 'POST /api/auth/*'],
      ['POST /api/auth/*', 'POST /api/auth/sign-out'],
      ['/api/auth/sign-out', '/api/auth/sign-out'],
    ])(
      'a success makes nobody known for the route %s at %s, and the start says so',
      async (pattern, external) => {
        const { post, logs, limiter } = await begin({ route: pattern }, [external]);
        const send = () => post('/api/auth/sign-out', { headers: from(), body: { email: ANN } });
        expect([...logs]).toEqual([NOT_EXACT]);
        expect((await send()).status).toBe(200);
        await repeat(3, () => limiter.consume('login-account', ANN));
        expect((await send()).status).toBe(429);
      },
    );

    test('the start names an exact route that a wildcard hides, and accepts one ahead of it', async () => {
      const routes = [route, 'POST /api/auth/sign-in/*'];
      expect((await begin({ route: routes }, routes)).logs).toEqual([]);
      expect((await begin({}, routes.toReversed())).logs).toEqual([expect.stringMatching(/List it before/)]);
    });
  });

  test.each(['GET', 'POST'])("a %s with a path for its host spends the address's budget", async (method) => {
    const options = { externalRoutes: [route], policies: { ip: { by: 'ip', limit: 2 } } };
    const { app } = await start(() => [], options);
    const ask = () => send(portOf(app), '/other', { method, headers: { 'x-forwarded-host': 'a/b' } });
    expect((await ask()).body.message).toBe('The host of the request is not valid.');
    expect(await statuses(2, ask)).toEqual([400, 429]);
  });

  test('valid hosts and protocols pass, as does anything in an app with no external routes', async () => {
    const answer = () => [(_request, response) => response.end()];
    const valid = {
      host: '[::1]:80',
      'x-forwarded-host': 'a.example:8443, b',
      'x-forwarded-proto': 'https, http',
    };
    const external = await start(answer, { externalRoutes: [route] });
    const plain = await start(answer, {}, { controllers });
    const answers = [
      await external.get('/a//b%2Fc..d?to=/../', { headers: valid }),
      await plain.get('/a', { headers: { host: 'a/b' } }),
    ];
    expect(answers.map(({ status }) => status)).toEqual([200, 200]);
  });

  test('Basic authentication in middleware lets the owner in, with no warning', async () => {
    const encode = (password) => `Basic ${btoa(`${ANN}:${password}`)}`;
    const check = ({ headers }, response) =>
      response.writeHead(headers.authorization === encode(RIGHT) ? 200 : 401).end();
    const login = { route: 'GET /admin', field: undefined, perAccount: { limit: 3 } };
    const { get, logs } = await start(() => [check], { externalRoutes: ['GET /admin'], login });
    const ask = (address, password) =>
      get('/admin', { headers: { 'x-forwarded-for': address, authorization: encode(password) } });
    await ask(HOME, RIGHT);
    expect(await statuses(4, (n) => ask(stranger(n), n))).toEqual([401, 401, 401, 429]);
    expect([(await ask(HOME, RIGHT)).status, logs]).toEqual([200, []]);
  });

  test.each([
    ['a new', stranger(0)],
    ['a known', HOME],
  ])(
    "before a controller's route, failures passed on as errors use up %s address's budget",
    async (_name, address) => {
      const failing = jest.fn((next) => next(new UnauthorizedException()));
      const inQuery = (request, response, next) =>
        request.originalUrl.includes('right')
          ? next()
          : express.json()(request, response, () => failing(next));
      const { attempt } = await start(
        () => [inQuery],
        { login: { perAddress: { limit: 7 } } },
        { controllers },
      );
      await attempt(HOME, EVE, '', '?right');
      await repeat(12, (n) => attempt(address, `user${n}`));
      expect(failing).toHaveBeenCalledTimes(7);
    },
  );

  test("before a controller's route, a guess counts against its account though middleware removes the header", async () => {
    const check = ({ headers }, response) => {
      delete headers.authorization;
      response.writeHead(401).end();
    };
    const login = { field: undefined, perAccount: { limit: 3 } };
    const { post } = await start(() => [check], { login }, { controllers });
    const guess = (n) =>
      post(PATH, {
        headers: { 'x-forwarded-for': stranger(n), authorization: `Basic ${btoa(`${ANN}:${n}`)}` },
      });
    expect(await statuses(4, guess)).toEqual([401, 401, 401, 429]);
  });

  class InvalidCredentials extends Error {
    status = 400;
    type = 'request.credentials.invalid';
    code = 'auth.failed';
  }

  test.each([UnauthorizedException, BadRequestException, InvalidCredentials, Error])(
    "middleware that reads the stream itself and fails with %p uses up a known address's budget",
    async (Failure) => {
      const failing = jest.fn((next) => next(new Failure()));
      const inQuery = (request, _response, next) =>
        request.originalUrl.includes('right') ? next() : request.resume().on('end', () => failing(next));
      const { attempt } = await start(
        () => [inQuery],
        { login: { perAddress: { limit: 7 } } },
        { controllers },
      );
      await attempt(HOME, EVE, '', '?right');
      await repeat(12, () => attempt(HOME, ANN));
      expect(failing).toHaveBeenCalledTimes(7);
    },
  );

  test("a neighbour's malformed and unfinished bodies do not hold the owner back", async () => {
    const open = new Set();
    const watch = ({ socket }, _response, next) => {
      open.add(socket);
      next();
    };
    const { attempt, post, app } = await start(
      () => [watch],
      { login: { perAddress: { limit: 7 } } },
      { controllers },
    );
    await attempt(HOME, ANN);
    const headers = { 'x-forwarded-for': HOME, 'content-type': 'application/json' };
    await repeat(10, () => post(PATH, { headers, body: '{' }));
    for (const odd of [
      { 'content-encoding': 'gzip' },
      { 'content-encoding': 'br' },
      { 'content-encoding': 'a' },
    ])
      await repeat(8, () => post(PATH, { headers: { ...headers, ...odd }, body: 'not compressed' }));
    await repeat(10, async () => {
      open.clear();
      const socket = connect(portOf(app), '127.0.0.1');
      const head = Object.entries({ ...headers, host: 'a', 'content-length': 9 }).map((it) => it.join(': '));
      socket.write([`${route} HTTP/1.1`, ...head, '', '{'].join('\r\n'));
      await until(() => open.size > 0);
      socket.destroy();
      await until(() => [...open][0].closed);
    });
    expect((await attempt(HOME, ANN)).status).toBe(201);
  });

  test("before a controller's route, an attacker's own login does not lift his address's limit", async () => {
    const login = { perAddress: { limit: 7 } };
    // Fastify cannot parse a body that middleware has read, so the right password comes in the query.
    const inQuery = (request, response, next) =>
      request.originalUrl.includes('right')
        ? next()
        : express.json()(request, response, () => response.writeHead(401).end());
    const { attempt, logs } = await start(() => [inQuery], { login }, { controllers });
    expect([(await attempt(HOME, EVE, '', '?right')).status, [...logs]]).toEqual([201, []]);
    expect([checked(await statuses(12, (n) => attempt(HOME, `user${n}`))), logs]).toEqual([7, []]);
  });
});

test('the store is asked once about an address that is new, and once about an account that the gate can see', async () => {
  const options = { policies: loginPolicies({ route, field: 'email' }) };
  const { app, post } = await startApp({ controllers, options });
  const peek = jest.spyOn(app.get(Engine).store, 'peek');
  await post(PATH, { body: { email: ANN } });
  expect(peek).toHaveBeenCalledTimes(1);
  await post(`${PATH}?email=${ANN}`);
  expect(peek).toHaveBeenCalledTimes(2);
});
