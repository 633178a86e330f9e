import { describe, expect, test } from '@jest/globals';
import { UseGuards } from '@nestjs/common';
import { JwtService } from '@nestjs/jwt';
import { AuthGuard, PassportStrategy } from '@nestjs/passport';
import { fromNodeHeaders } from 'better-auth/node';
import { expressjwt } from 'express-jwt';
import session from 'express-session';
import { ExtractJwt, Strategy } from 'passport-jwt';
import { ADAPTERS, configuring, startApp } from '../support/app.js';
import { createAuth } from '../support/better-auth.js';
import { budgetOf, controllerOf } from '../support/controllers.js';
import { repeat, statuses } from '../support/http.js';

const policies = { token: { by: 'token', limit: 2 } };
const sign = (sub, jti) => new JwtService({ secret: 'secret' }).sign({ sub, jti: `${jti}` });
const LIMITED = [200, 200, 429];
const SAML = 'urn:oasis:names:tc:SAML:2.0:nameid-format';

describe.each(ADAPTERS)('on %s', (adapter) => {
  const start = (guards, rest, options) =>
    startApp({
      adapter,
      controllers: [controllerOf({ 'GET /a': [UseGuards(...guards)] })],
      options: { policies, ...options },
      ...rest,
    });
  const setting = (members) => ({
    canActivate: (context) => !!Object.assign(context.switchToHttp().getRequest(), members),
  });
  const using = (...middleware) => ({ setup: (app) => middleware.forEach((one) => app.use(one)) });

  /** Ann's three requests, each with the headers that `headersOf` gives, and then Bob's. */
  async function expectLimitedPerUser({ get, logs }, headersOf) {
    const as = async (user, n) => get('/a', { headers: await headersOf(user, n), from: `127.0.0.${n + 1}` });
    expect([await statuses(3, (n) => as('ann', n)), (await as('bob', 0)).status, logs]).toEqual([
      LIMITED,
      200,
      [],
    ]);
  }
  const bearerOf = (user, n) => ({ authorization: `Bearer ${sign(user, n)}` });

  test.each([
    [{ user: { credentialId: 'key', sub: 'other', id: 1 } }, 'key'],
    [{ user: { sub: 'me', id: 1 } }, 'me'],
    [{ user: { id: 0, userId: 1, user: { id: 2 } }, auth: { sub: 3 }, session: { userId: 4 } }, '0'],
    [{ user: { id: { toString: () => 'object-id' } } }, 'object-id'],
    [{ user: { userId: 7, username: 'john' } }, '7'],
    [{ user: { uid: 'u' } }, 'u'],
    [{ user: { _id: 'm' } }, 'm'],
    [{ user: { nameID: 'saml' } }, 'saml'],
    [{ user: { user: { id: 'inner' }, session: { id: 's' } } }, 'inner'],
    [{ user: 'a text' }, 'a text'],
    [{ auth: { payload: { sub: 'claim' } } }, 'claim'],
    [{ session: { id: 's', user: { id: 'held' } } }, 'held'],
    [{ session: { id: 's', passport: { user: 9 } } }, '9'],
    [{ user: { id: Buffer.from('text') } }, 'text'],
    [{ user: { nameID: 'saml', nameIDFormat: `${SAML}:persistent` } }, 'saml'],
  ])('the credential of %j is %s', async (members, subject) => {
    const { get, limiter, logs } = await start([setting(members)]);
    expect((await get('/a')).status).toBe(200);
    expect([(await limiter.inspect('token', subject)).remaining, logs]).toEqual([1, []]);
  });

  test("the JWT strategy of Nest's own guide is limited per user", async () => {
    class JwtStrategy extends PassportStrategy(Strategy) {
      constructor() {
        super({ jwtFromRequest: ExtractJwt.fromAuthHeaderAsBearerToken(), secretOrKey: 'secret' });
      }
      validate(payload) {
        return { userId: payload.sub, username: payload.username };
      }
    }
    await expectLimitedPerUser(await start([AuthGuard('jwt')], { providers: [JwtStrategy] }), bearerOf);
  });

  test('so is express-jwt', async () => {
    await expectLimitedPerUser(
      await start([], using(expressjwt({ secret: 'secret', algorithms: ['HS256'] }))),
      bearerOf,
    );
  });

  test('so is a user that a Nest middleware sets', async () => {
    const identify = (request, _response, next) => ((request.user = { id: request.headers.user }), next());
    const imports = [configuring((consumer) => consumer.apply(identify).forRoutes('a'))];
    await expectLimitedPerUser(await start([], { imports }), (user) => ({ user }));
  });

  test('so is express-session, over all sessions of a user, and a visitor is not', async () => {
    const logIn = (request, response, next) => {
      if (request.headers.user === undefined) return next();
      request.session.userId = request.headers.user;
      response.end();
    };
    const started = await start(
      [],
      using(session({ secret: 'secret', resave: false, saveUninitialized: true }), logIn),
    );
    const cookieOf = async (user) =>
      (await started.get('/a', { headers: { user } })).headers['set-cookie'][0];
    await expectLimitedPerUser(started, async (user) => ({ cookie: await cookieOf(user) }));
    expect(budgetOf(await started.get('/a'))).toBeUndefined();
  });

  test("so is better-auth's session", async () => {
    const auth = createAuth();
    const guard = {
      async canActivate(context) {
        const request = context.switchToHttp().getRequest();
        return !!(request.session = await auth.api.getSession({ headers: fromNodeHeaders(request.headers) }));
      },
    };
    await expectLimitedPerUser(await start([guard]), async (name, n) => {
      const body = { name, email: `${name}@example.com`, password: 'a long password' };
      const response = await auth.api[n === 0 ? 'signUpEmail' : 'signInEmail']({ body, asResponse: true });
      return { cookie: response.headers.getSetCookie()[0].split(';')[0] };
    });
  });

  test.each([
    { sessionId: 's', hash: 'hunter2' },
    { id: {} },
    true,
    { nameID: 'once', nameIDFormat: `${SAML}:transient` },
  ])(
    'a user of the unknown shape %j is counted by its Authorization value, or else its address',
    async (user) => {
      const { get, logs } = await start([setting({ user })]);
      const spellings = ['Bearer a', 'bearer  a', 'BEARER a b'];
      expect(
        await statuses(3, (n) =>
          get('/a', { headers: { authorization: spellings[n] }, from: `127.0.0.${n + 1}` }),
        ),
      ).toEqual(LIMITED);
      expect(await statuses(3, () => get('/a'))).toEqual(LIMITED);
      expect([
        (await get('/a', { token: 'b' })).status,
        (await get('/a', { from: '127.0.0.2' })).status,
      ]).toEqual([200, 200]);
      expect(logs).toEqual([
        expect.stringMatching(
          /^warn: RL_NO_USER_ID: request.user has no(?!.*(hunter2|=>|user\??\.\w)).*credential option/,
        ),
      ]);
    },
  );

  test("it comes from the app's function if it has one", async () => {
    const { get } = await start(
      [setting({ user: { apiKeyId: 7 } })],
      {},
      { credential: (request) => request.user?.apiKeyId },
    );
    expect(await statuses(3, (n) => get('/a', { token: `${n}` }))).toEqual(LIMITED);
  });

  test('it is not needed without a user, but an Authorization header that led to none gets one warning', async () => {
    const { get, logs } = await start([]);
    expect([await statuses(3, () => get('/a')), [...logs]]).toEqual([[200, 200, 200], []]);
    await repeat(2, () => get('/a', { token: 'secret' }));
    expect(logs).toEqual([expect.stringMatching(/^warn: (?!.*secret).*credential option/)]);
  });

  test('a limit function that both stages share is asked in each', async () => {
    const limit = (request) => request.user?.plan ?? 100;
    const { get } = await start(
      [setting({ user: { id: 1, plan: 2 } })],
      {},
      { policies: { ip: { by: 'ip', limit }, token: { by: 'token', limit } } },
    );
    expect((await repeat(3, () => get('/a'))).map(budgetOf)).toEqual(['99/100', '98/100', '0/2']);
  });

  test('a limit function that returns Infinity does not limit', async () => {
    const { get } = await start(
      [setting({ user: { id: 1 } })],
      {},
      { policies: { token: { by: 'token', limit: () => Infinity } } },
    );
    const response = await get('/a');
    expect([response.status, budgetOf(response)]).toEqual([200, undefined]);
  });
});
