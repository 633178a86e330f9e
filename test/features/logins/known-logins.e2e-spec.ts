import { randomUUID } from 'node:crypto';
import { describe, expect, test } from '@jest/globals';
import { ApolloDriver } from '@nestjs/apollo';
import {
  Body,
  Controller,
  Get,
  HttpException,
  Post,
  Req,
  Res,
  UnauthorizedException,
  UseFilters,
  UseGuards,
  UseInterceptors,
  Version,
  VersioningType,
} from '@nestjs/common';
import {
  Args,
  Field,
  GraphQLModule,
  InputType,
  Mutation,
  ObjectType,
  Query,
  Resolver,
} from '@nestjs/graphql';
import { MercuriusDriver } from '@nestjs/mercurius';
import { NoFilesInterceptor } from '@nestjs/platform-express';
import { days, loginPolicies, minutes, redisStore } from 'nestjs-scoped-rate-limit';
import { ADAPTERS, startApp } from '../../support/app.js';
import { controllerOf } from '../../support/controllers.js';
import { importBlock } from '../../support/docs.js';
import { repeat, statuses, until } from '../../support/http.js';
import { useRedis } from '../../support/redis.js';
import { useStores } from '../../support/stores.js';

const GUIDE = 'docs/guides/protecting-logins.md';
const { PasswordController, Passwords } = await importBlock(GUIDE, 'password.controller.ts');
const stores = useStores();
const redis = useRedis();
const [ANN, EVE, HOME] = ['ann@example.com', 'eve@example.com', '203.0.113.1'];
const stranger = (n) => `198.51.100.${n + 1}`;
const from = (address, headers) => ({ headers: { 'x-forwarded-for': address, ...headers } });
const count = (list, value) => list.filter((it) => it === value).length;
const basic = (user, password) => ({
  authorization: `Basic ${Buffer.from(`${user}:${password}`).toString('base64')}`,
});

const held = [];

@Controller('auth')
class Auth {
  @Post('login') async login(@Body() { password }) {
    if (password.startsWith('slow ')) await new Promise((resume) => held.push(resume));
    if (password === 'busy') throw new HttpException('Try again later.', 503);
    if (!password.endsWith('right')) throw new UnauthorizedException();
  }
  @Post('multipart') @UseInterceptors(NoFilesInterceptor()) multipart(@Body() body) {
    return this.login(body);
  }
  @Post('guarded')
  @UseGuards({ canActivate: (context) => context.getArgByIndex(0).body.password === 'right' })
  guarded() {}
  @Post('form') form(@Body() { password }, @Res() response) {
    const raw = response.raw ?? response;
    raw
      .setHeader('Location', password === 'right' ? '/home' : '/login')
      .writeHead(302)
      .end();
  }
  @Post('upload') upload() {}
  @Get('elsewhere')
  @UseGuards({ canActivate: (context) => new Promise(() => context.getArgByIndex(1).redirect('/provider')) })
  elsewhere() {}
  @Get('basic') basic(@Req() { headers }, @Res({ passthrough: true }) response) {
    if (headers.authorization === basic(ANN, 'right').authorization) return;
    (response.raw ?? response).setHeader('WWW-Authenticate', 'Basic realm="api"');
    throw new UnauthorizedException();
  }
}

async function start(own = { field: 'email' }, { store, ...rest } = {}) {
  const started = await startApp({
    controllers: [Auth, PasswordController],
    providers: [{ provide: Passwords, useValue: { reset: async () => ' Ann@example.com' } }],
    options: { policies: loginPolicies({ route: 'POST /auth/login', ...own }), proxies: 1, store },
    ...rest,
  });
  started.testing.advance(0);
  const attempt = (address, email, password = 'wrong', query = '') =>
    started.post(`/auth/login${query}`, { ...from(address), body: { email, password } });
  return {
    ...started,
    attempt,
    logIn: async (address, email = ANN) => (await attempt(address, email, 'right')).status,
    spendAccount: (email = ANN) => repeat(50, (n) => attempt(stranger(n), email)),
  };
}

describe.each(stores)('with the %s store', (_name, store) => {
  describe.each(ADAPTERS)('on %s', (adapter) => {
    const begin = (own) => start(own, { adapter, store: store() });

    test('the owner logs in from where she has before, whatever strangers and neighbours have spent', async () => {
      const { attempt, logIn, spendAccount, testing, post } = await begin();
      await logIn(HOME);
      testing.advance(days(29));
      await spendAccount();
      await repeat(6, () => post('/auth/login', { ...from(HOME), body: '{' }));
      expect((await statuses(31, (n) => attempt(HOME, `user${n}`))).at(-1)).toBe(429);
      expect([await logIn(stranger(99)), await logIn(HOME, ' ANN@example.com')]).toEqual([429, 201]);
      expect(await statuses(6, () => attempt(HOME, ANN))).toEqual([401, 401, 401, 401, 401, 429]);
    });

    test("the guide's password reset lets her in at once, and nobody else", async () => {
      const { attempt, logIn, spendAccount, post } = await begin();
      await repeat(5, () => attempt(HOME, ANN));
      await spendAccount();
      expect(await logIn(HOME)).toBe(429);
      await post('/auth/reset', { ...from(HOME), body: {} });
      expect([await logIn(HOME), await logIn(stranger(99))]).toEqual([201, 429]);
    });

    test('attempts under way cause a wait of a second, and failures one of minutes', async () => {
      const { attempt, logIn } = await begin();
      for (const password of ['slow right', 'slow wrong']) {
        const five = Array.from({ length: 5 }, () => attempt(HOME, ANN, password));
        await until(() => held.length === 5);
        expect((await attempt(HOME, ANN, 'right')).headers['retry-after']).toBe('1');
        for (const resume of held.splice(0)) resume();
        await Promise.all(five);
        if (password === 'slow right') expect(await logIn(HOME)).toBe(201);
      }
      expect((await attempt(HOME, ANN, 'right')).headers['retry-after']).toBe('900');
    });
  });

  const begin = (own) => start(own, { store: store() });

  test('of eight right logins at once, five pass and three are told to wait a second', async () => {
    const { attempt } = await begin();
    const answered = [];
    const eight = Array.from({ length: 8 }, async () =>
      answered.push(await attempt(HOME, ANN, 'slow right')),
    );
    await until(() => held.length + answered.length === 8);
    for (const resume of held.splice(0)) resume();
    await Promise.all(eight);
    expect(answered.map(({ status, headers }) => headers['retry-after'] ?? status)).toEqual([
      ...Array(3).fill('1'),
      ...Array(5).fill(201),
    ]);
  });

  test('an address is known for 30 days after its last login', async () => {
    const { logIn, spendAccount, testing } = await begin();
    await logIn(HOME);
    await logIn('203.0.113.2');
    testing.advance(days(20));
    await logIn(HOME);
    testing.advance(days(10) + minutes(45));
    await spendAccount();
    expect([await logIn(HOME), await logIn('203.0.113.2')]).toEqual([201, 429]);
  });

  test("an attacker's successes gain him nothing against another account", async () => {
    const { attempt, logIn, spendAccount } = await begin();
    const address = '192.0.2.1';
    await logIn(address, EVE);
    await logIn(address, 'ａnn@example.com');
    await attempt(address, EVE, 'right', `?email=${ANN}`);
    await attempt(address, [ANN, EVE], 'right');
    await spendAccount();
    expect((await attempt(address, ANN)).status).toBe(429);
    expect(count(await statuses(35, (n) => attempt(address, `user${n}`)), 401)).toBe(30);
  });

  test('where every attempt counts, nobody becomes known', async () => {
    const { logIn, spendAccount } = await begin({ field: 'email', countIf: () => true });
    await logIn(HOME);
    await spendAccount();
    expect(await logIn(HOME)).toBe(429);
  });

  test('at most 100 addresses become known for an account', async () => {
    const { logIn, spendAccount } = await begin();
    await repeat(101, (n) => logIn(`192.0.2.${n}`));
    await spendAccount();
    expect([await logIn('192.0.2.99'), await logIn('192.0.2.100')]).toEqual([201, 429]);
  });
});

test('one process knows whom another has seen, by hashes that expire, and what it has counted', async () => {
  const prefix = randomUUID();
  const store = () => redisStore(redis.url, { prefix, timeoutMs: 5000 });
  const [one, other] = [
    await start(undefined, { store: store() }),
    await start(undefined, { store: store() }),
  ];
  const guess = (address, email) => one.attempt(address, email);

  await one.logIn(HOME);
  await repeat(50, (n) => guess(stranger(n % 10), ANN));
  await repeat(30, (n) => guess('192.0.2.1', `user${n}`));
  const refusers = await repeat(3, async (n) => {
    const attempts = [
      [stranger(0), ANN],
      [stranger(99), ANN],
      ['192.0.2.1', EVE],
    ];
    const events = [];
    const listening = other.limiter.events$.subscribe(({ decision }) => events.push(decision.policy));
    await other.attempt(...attempts[n]);
    listening.unsubscribe();
    return events;
  });
  expect(refusers).toEqual([['login', 'login-account'], ['login-account'], ['login-address']]);
  expect(await other.logIn(HOME)).toBe(201);

  const keys = await redis.client().keys(`${prefix}*@known`);
  expect([keys.length, keys.filter((key) => key.includes(HOME) || key.includes(ANN))]).toEqual([2, []]);
  for (const key of keys) expect(await redis.client().pttl(key)).toBeGreaterThan(days(29));
});

describe.each(ADAPTERS)('on %s', (adapter) => {
  test('Basic authentication needs no option, and its challenge is no failure', async () => {
    const { get } = await start({ route: 'GET /auth/basic' }, { adapter });
    const dance = (n) => get('/auth/basic', from(HOME, n % 2 ? basic(ANN, 'right') : {}));
    expect(await statuses(14, dance)).toEqual(Array(7).fill([401, 200]).flat());
    const guesses = await statuses(100, (n) =>
      get(`/auth/basic?username=decoy${n}`, from(stranger(n), basic(ANN, n))),
    );
    expect([count(guesses, 401), (await dance(1)).status]).toEqual([50, 200]);
  });

  test('Basic authentication that is middleware sees no more guesses than a guard would', async () => {
    const setup = (app) => app.use((_request, response) => response.writeHead(401).end());
    const { get } = await start({ route: 'GET /auth/basic' }, { adapter, setup });
    const guesses = await Promise.all(
      Array.from({ length: 60 }, (_, n) => get('/auth/basic', from(stranger(n), basic(ANN, n)))),
    );
    expect(guesses.filter(({ status }) => status === 401)).toHaveLength(50);
  });

  test("what an account function makes of a body that is not parsed yet is nobody's budget", async () => {
    const account = ({ body }) => `${body?.tenant}:${body?.email}`;
    const { post, logIn, logs } = await start({ account, perAccount: { limit: 3 } }, { adapter });
    await logIn(HOME);
    await repeat(3, (n) => post('/auth/login', { ...from(stranger(n)), body: { password: 'wrong' } }));
    expect((await post('/auth/login', { ...from(stranger(9)), body: '{' })).status).toBe(400);
    expect([await logIn(HOME), await logIn(stranger(9)), logs]).toEqual([201, 201, []]);
  });

  test('countIf can tell a failure by where it redirects', async () => {
    const countIf = (_status, { response }) => response.getHeader('location') !== '/home';
    const { post } = await start({ route: 'POST /auth/form', countIf }, { adapter });
    const submit = (password) => post('/auth/form', { body: { username: ANN, password } });
    expect(await statuses(12, (n) => submit(n < 6 ? 'right' : 'wrong'))).toEqual([
      ...Array(11).fill(302),
      429,
    ]);
  });
});

test.each([
  ['another scheme that has the word', (value) => `X${value}`],
  ['a tab among the credentials', (value) => `${value.slice(0, 10)}\t${value.slice(10)}`],
])(
  "Basic authentication with %s, which passport-http takes, spends the account's budget",
  async (_name, spell) => {
    const { get } = await start({ route: 'GET /auth/basic', perAccount: { limit: 2 } });
    await repeat(2, (n) => get('/auth/basic', from(stranger(n), basic(ANN, n))));
    const authorization = spell(basic(ANN, 'wrong').authorization);
    expect((await get('/auth/basic', from(stranger(2), { authorization }))).status).toBe(429);
  },
);

test.each([
  ['login', 200],
  ['login', 302],
  ['guarded', 200],
  ['guarded', 302],
])(
  "a wrong password at %s counts, and makes nobody known, though a filter's answer is %i",
  async (path, status) => {
    const filter = { catch: (_error, host) => host.getArgByIndex(1).writeHead(status).end() };
    const { post } = await start(
      { route: `POST /auth/${path}`, field: 'email', perAccount: { limit: 3 } },
      { setup: (app) => app.useGlobalFilters(filter) },
    );
    const attempt = (address, password) =>
      post(`/auth/${path}`, { ...from(address), body: { email: ANN, password } });
    expect(await statuses(6, () => attempt(HOME, 'right'))).toEqual(Array(6).fill(201));
    expect(await statuses(4, () => attempt(stranger(0), 'wrong'))).toEqual([status, status, status, 429]);
    expect((await attempt(HOME, 'right')).status).toBe(201);
  },
);

test("a guard's redirect to a third party names no account, and is no failure", async () => {
  const { get } = await start({ route: '/auth/*' });
  expect(await statuses(6, () => get('/auth/elsewhere', from(HOME)))).toEqual(Array(6).fill(302));
});

test('an error that is no wrong password makes nobody known, though a filter answers 200', async () => {
  const filter = { catch: (_error, host) => host.getArgByIndex(1).end() };
  const { attempt, logIn } = await start(
    { field: 'email', perAccount: { limit: 3 } },
    { setup: (app) => app.useGlobalFilters(filter) },
  );
  await attempt(stranger(9), ANN, 'busy');
  await repeat(3, (n) => attempt(stranger(n), ANN));
  expect(await logIn(stranger(9))).toBe(429);
});

test('strangers do not hold back what an owner uploads with Basic credentials from a known address', async () => {
  const { url, get } = await start({ route: '/auth/*', perAccount: { limit: 3 } });
  await get('/auth/basic', from(HOME, basic(ANN, 'right')));
  await repeat(3, (n) => get('/auth/basic', from(stranger(n), basic(ANN, 'wrong'))));
  const body = new FormData();
  body.set('file', 'text');
  const upload = async (address) =>
    (await fetch(`${url}/auth/upload`, { method: 'POST', body, ...from(address, basic(ANN, 'right')) }))
      .status;
  expect([await upload(HOME), await upload(stranger(9))]).toEqual([201, 429]);
});

test("an account of one's own in the query buys no further guesses by a multipart form", async () => {
  const { url, logIn } = await start({ route: 'POST /auth/*', field: 'email' });
  await repeat(6, (n) => logIn(stranger(0), `own${n}`));
  const body = new FormData();
  body.set('email', ANN);
  body.set('password', 'wrong');
  const guess = (n) =>
    fetch(`${url}/auth/multipart?email=own${n}`, { method: 'POST', body, ...from(stranger(0)) });
  expect(await statuses(6, guess)).toEqual([401, 401, 401, 401, 401, 429]);
});

test('with the default field too, a multipart form does not make the account in its query known', async () => {
  const { url, post } = await start({ route: 'POST /auth/*', perAccount: { limit: 3 } });
  const body = new FormData();
  body.set('username', EVE);
  body.set('password', 'right');
  const submitted = await fetch(`${url}/auth/multipart?username=${ANN}`, {
    method: 'POST',
    body,
    ...from(HOME),
  });
  const guess = () => post('/auth/login', { ...from(HOME), body: { username: ANN, password: 'wrong' } });
  expect([submitted.status, ...(await statuses(4, guess))]).toEqual([201, 401, 401, 401, 429]);
});

test('a multipart form counts against its account whatever the query names', async () => {
  const { url, attempt } = await start({ route: 'POST /auth/*', field: 'email', perAccount: { limit: 3 } });
  const submit = (named, email, password) => {
    const body = new FormData();
    body.set('email', email);
    body.set('password', password);
    return fetch(`${url}/auth/multipart?email=${named}`, { method: 'POST', body, ...from(stranger(9)) });
  };
  expect((await submit(ANN, EVE, 'right')).status).toBe(201);
  await repeat(3, (n) => attempt(stranger(n), ANN));
  expect((await attempt(stranger(9), ANN)).status).toBe(429);
  expect((await submit('decoy', ANN, 'wrong')).status).toBe(429);
  expect(await statuses(4, (n) => submit(`decoy${n}`, EVE, 'wrong'))).toEqual([401, 401, 401, 429]);
});

test("with a field, a client's Basic credentials are no account", async () => {
  const { post } = await start({ field: 'email', perAccount: { limit: 2 } });
  const attempt = (n) =>
    post('/auth/login', {
      ...from(stranger(n), basic('client', 's')),
      body: { email: `user${n}`, password: 'x' },
    });
  expect(await statuses(3, attempt)).toEqual([401, 401, 401]);
});

test('account makes one account of all spellings of a phone number', async () => {
  const { attempt } = await start({
    account: ({ body }) => String(body?.email).replace(/\D/g, ''),
    perAccount: { limit: 2 },
  });
  const spellings = ['+55 (11) 5555-0100', '55.11.5555.0100', '551155550100'];
  expect(await statuses(3, (n) => attempt(stranger(n), spellings[n]))).toEqual([401, 401, 429]);
});

test('the routes of a login handler that a pattern leaves open are named at the start', async () => {
  const controllers = [controllerOf({ 'POST /auth/login': [Version(['1', '2'])] })];
  const setup = (app) => app.enableVersioning({ type: VersioningType.URI });
  const logsOf = async (route) => (await start({ route }, { controllers, setup })).logs;
  expect(await logsOf('POST /v1/auth/login')).toEqual([
    expect.stringMatching(
      /^warn: RL_ROUTE_NOT_LIMITED: loginPolicies 'login' covers POST \/v1\/auth\/login, but not POST \/v2\/auth\/login/,
    ),
  ]);
  expect(await logsOf('POST /*/auth/login')).toEqual([]);
  const forAll = await start({}, { controllers: [controllerOf({ 'ALL /auth/login': [] })] });
  expect(forAll.logs).toEqual([expect.stringMatching(/but not ALL \/auth\/login/)]);
});

test('unlockLogin names what it lacks', async () => {
  const { limiter } = await start();
  await expect(limiter.unlockLogin(ANN, {})).rejects.toThrow('@Req()');
  await expect(limiter.unlockLogin(ANN, { headers: {}, socket: {} }, { name: 'reset' })).rejects.toThrow(
    "'login'",
  );
});

@InputType()
class Credentials {
  @Field(() => String) email;
  @Field(() => String) password;
}

@ObjectType()
class LoginResult {
  @Field(() => String, { nullable: true }) errorCode;
}

@Resolver()
class AuthResolver {
  @Query(() => String, { nullable: true }) broken() {
    throw new Error('broken');
  }
  @Mutation(() => LoginResult, { nullable: true })
  @UseFilters({
    catch: (error) => (error instanceof UnauthorizedException ? { errorCode: 'THROWN' } : error),
  })
  login(
    @Args('email', { type: () => String, nullable: true }) email,
    @Args('password', { type: () => String, nullable: true }) password,
    @Args('input', { type: () => Credentials, nullable: true }) input,
  ) {
    if (password === 'thrown') throw new UnauthorizedException();
    return {
      errorCode: (email ?? input.email) && (password ?? input.password) === 'right' ? undefined : 'WRONG',
    };
  }
}

test.each([
  ['Apollo', 'express', ApolloDriver],
  ['Mercurius', 'fastify', MercuriusDriver],
])(
  'on %s, a mutation with a countIf gets fifty guesses however they are sent, and its owner gets in',
  async (_name, adapter, driver) => {
    const countIf = (_status, { result }) => !result || Boolean(result.errorCode);
    const policies = loginPolicies({ route: 'Mutation.login', field: 'email', countIf });
    const { post } = await startApp({
      adapter,
      imports: [GraphQLModule.forRoot({ driver, autoSchemaFile: true })],
      providers: [AuthResolver],
      options: { policies, proxies: 1 },
    });
    const ask = async (address, query, variables) =>
      (await post('/graphql', { ...from(address), body: { query, variables } })).body;
    const ways = (password) => [
      [`mutation { login(email: "${ANN}", password: "${password}") { errorCode } }`],
      [
        'mutation ($a: String, $b: String) { login(email: $a, password: $b) { errorCode } }',
        { a: ANN, b: password },
      ],
      [
        'mutation ($a: Credentials) { login: login(input: $a) { errorCode } }',
        { a: { email: ANN, password } },
      ],
    ];
    await repeat(40, () => ask(HOME, '{ broken }'));
    expect(await repeat(6, () => ask(HOME, ...ways('right')[0]))).toEqual(
      Array(6).fill({ data: { login: { errorCode: null } } }),
    );
    const guesses = await repeat(100, (n) => ask(stranger(n), ...ways(n % 2 ? 'wrong' : 'thrown')[n % 3]));
    expect(guesses.filter(({ data }) => data.login !== null)).toHaveLength(50);
    expect((await ask(HOME, ...ways('right')[1])).data.login).toEqual({ errorCode: null });
  },
);
