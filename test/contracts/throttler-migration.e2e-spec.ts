import { afterEach, describe, expect, jest, test } from '@jest/globals';
import { ApolloDriver } from '@nestjs/apollo';
import { Catch, Controller, Get, Injectable, Scope, UseGuards } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { GqlExecutionContext, GraphQLModule, Query, Resolver } from '@nestjs/graphql';
import { RateLimit, RateLimitException, RateLimitModule, throttlerContract } from 'nestjs-scoped-rate-limit';
import { ADAPTERS, AuthGuard, moduleOf, startApp } from '../support/app.js';
import { controllerOf } from '../support/controllers.js';
import { importBlock } from '../support/docs.js';
import { repeat, statuses } from '../support/http.js';
import { useStores } from '../support/stores.js';
import { loadThrottler } from '../support/throttler.js';

const { SkipThrottle, Throttle, ThrottlerGuard, ThrottlerModule } = await loadThrottler();
const stores = useStores();
afterEach(() => void jest.restoreAllMocks());

const fromGuide = (name) => importBlock('docs/migrating-from-throttler.md', name);
const { rateLimit } = await fromGuide('like-throttler.ts');
const guideOptions = rateLimit.providers.find(({ useValue }) => useValue?.policies).useValue;

const globally = (useClass) => ({ provide: APP_GUARD, useClass });
const throttlerModule = (options) =>
  ThrottlerModule.forRoot({ throttlers: [{ ttl: 60_000, limit: 10 }], ...options });

/** The app before the migration. */
const before = ({
  adapter,
  options,
  setup,
  imports = [],
  providers = [globally(ThrottlerGuard)],
  controllers,
}) =>
  startApp({
    ...{ adapter, setup, limited: false },
    module: moduleOf({ imports: [throttlerModule(options), ...imports], providers, controllers }),
  });

/** The app after it: the guide's first example, with any `options` changed. */
const after = ({ adapter, options, setup, imports = [], providers, controllers }) => {
  const limits = options ? RateLimitModule.forRoot({ ...guideOptions, ...options }) : rateLimit;
  return startApp({
    adapter,
    setup,
    module: moduleOf({ imports: [limits, ...imports], providers, controllers }),
  });
};

const plain = () => [controllerOf({ 'GET /a': [] })];
const passesOf = async (count, call) => (await statuses(count, call)).filter((it) => it === 200).length;
const eleventh = async (call) => (await repeat(11, call))[10];

test.each(stores)(
  'with the %s store, a route with 5 an hour admits 5 of a client that waits out each block of a minute',
  async (_name, store) => {
    const throttler = await before({
      controllers: [controllerOf({ 'GET /a': [Throttle({ default: { limit: 5, ttl: 3_600_000 } })] })],
    });
    const limiter = await after({
      options: { store: store() },
      controllers: [controllerOf({ 'GET /a': [RateLimit({ ip: { limit: 5, windowMs: 3_600_000 } })] })],
    });
    let nowMs = Date.now();
    limiter.testing.advance(0);
    jest.spyOn(Date, 'now').mockImplementation(() => nowMs);
    async function untilRefused({ get }) {
      for (let passed = 0; passed <= 10; passed++) {
        const { status, headers } = await get('/a');
        if (status !== 200) return { passed, wait: headers['retry-after'] };
      }
    }

    const minutes = await repeat(61, async () => {
      const result = await untilRefused(limiter);
      expect(result).toEqual(await untilRefused(throttler));
      nowMs += 60_000;
      limiter.testing.advance(60_000);
      return result.passed;
    });
    expect(minutes).toEqual([5, ...Array(59).fill(0), 5]);
  },
);

describe.each(ADAPTERS)('on %s', (adapter) => {
  test("the guide's key limits users by id and anonymous clients by IP address, as getTracker did", async () => {
    class OptionalAuth {
      canActivate(context) {
        const request = context.switchToHttp().getRequest();
        const id = request.headers.authorization?.slice('Bearer '.length);
        if (id) request.user = { id };
        return true;
      }
    }
    const { by } = await fromGuide('user-or-ip.ts');
    const apps = [
      await before({
        ...{ adapter, controllers: plain(), providers: [globally(OptionalAuth), globally(ThrottlerGuard)] },
        options: { getTracker: (request) => request.user?.id ?? request.socket.remoteAddress },
      }),
      await after({
        ...{ adapter, controllers: plain(), providers: [globally(OptionalAuth)] },
        options: { policies: { ip: { ...guideOptions.policies.ip, by } } },
      }),
    ];
    const clients = [
      {},
      { from: '127.0.0.2' },
      { token: 'ann' },
      { token: 'ann', from: '127.0.0.3' },
      { token: 'bob' },
    ];
    for (const { get } of apps) {
      const passes = await repeat(clients.length, (index) => passesOf(12, () => get('/a', clients[index])));
      expect(passes).toEqual([10, 10, 10, 0, 10]);
    }
  });

  test("the guide's policies limit only the controllers that had the guard", async () => {
    const controllersWith = (decorator) => [
      controllerOf({ 'GET /a': [], 'GET /b': [] }, decorator),
      controllerOf({ 'GET /free': [UseGuards(AuthGuard)] }),
    ];
    const guarded = controllersWith(UseGuards(ThrottlerGuard));
    // Throttler tells handlers apart by their names.
    Object.defineProperty(guarded[0].prototype.route1, 'name', { value: 'b' });
    const { policies } = await fromGuide('some-controllers.ts');
    const apps = [
      await before({ adapter, providers: [], controllers: guarded }),
      await after({ adapter, options: { policies }, controllers: controllersWith(RateLimit('ip')) }),
    ];
    for (const { get, logs } of apps) {
      expect([await passesOf(12, () => get('/a')), await passesOf(12, () => get('/b'))]).toEqual([10, 10]);
      // More than the default `ip` and `token` policies would admit.
      expect(await passesOf(121, () => get('/free', { token: 'ok-ann' }))).toBe(121);
      expect(logs).toEqual([]);
    }
  });

  test("a catch-all filter wraps the 429 as it did, once the guide's filter forwards it", async () => {
    @Catch()
    class Envelope {
      constructor(private readonly http) {}
      catch(exception, host) {
        const { url } = host.switchToHttp().getRequest();
        const body = { url, error: exception.message, detail: exception.getResponse() };
        this.http.reply(host.switchToHttp().getResponse(), body, exception.getStatus());
      }
    }
    const { ForwardRefusals } = await fromGuide('forward-refusals.ts');
    async function refusalOf(start, filtersOf) {
      const setup = (app) => app.useGlobalFilters(...filtersOf(new Envelope(app.getHttpAdapter())));
      const { get } = await start({ adapter, controllers: plain(), setup });
      const { status, body, headers } = await eleventh(() => get('/a'));
      return { status, body, hasWait: 'retry-after' in headers };
    }

    const wrapped = await refusalOf(before, (catchAll) => [catchAll]);
    expect(wrapped).toMatchObject({ status: 429, body: { url: '/a' }, hasWait: true });
    expect((await refusalOf(after, (catchAll) => [catchAll])).body).toEqual({
      statusCode: 429,
      message: 'ThrottlerException: Too Many Requests',
    });
    expect(await refusalOf(after, (catchAll) => [catchAll, new ForwardRefusals(catchAll)])).toEqual(wrapped);
  });
});

test("a second policy by IP address limits the requests that a guard rejects ahead of the guide's key", async () => {
  const { by } = await fromGuide('user-or-ip.ts');
  const { get } = await after({
    controllers: [controllerOf({ 'GET /a': [UseGuards(AuthGuard)] })],
    options: { policies: { ip: { ...guideOptions.policies.ip, by }, all: { by: 'ip', limit: 12 } } },
  });
  expect(await statuses(13, () => get('/a'))).toEqual([...Array(12).fill(401), 429]);
});

describe('an errorMessage function', () => {
  test("gets a Refusal, which has the figures of throttler's second argument", async () => {
    const theirs = (_context, { limit, ttl }) => `${limit} in ${ttl}`;
    const ours = ({ decision }) => `${decision.limit} in ${decision.windowMs}`;
    for (const { get } of [
      await before({ controllers: plain(), options: { errorMessage: theirs } }),
      await after({ controllers: plain(), options: { contract: throttlerContract({ errorMessage: ours }) } }),
    ]) {
      expect((await eleventh(() => get('/a'))).body).toEqual({ statusCode: 429, message: '10 in 60000' });
    }
  });

  test('that read the context becomes an exception filter', async () => {
    const errorMessage = (host) => `Slow down, ${host.switchToHttp().getRequest().headers['x-name']}`;
    @Catch(RateLimitException)
    class SlowDown {
      catch(_exception, host) {
        host
          .switchToHttp()
          .getResponse()
          .status(429)
          .send({ statusCode: 429, message: errorMessage(host) });
      }
    }
    for (const { get } of [
      await before({ controllers: plain(), options: { errorMessage } }),
      await after({ controllers: plain(), setup: (app) => app.useGlobalFilters(new SlowDown()) }),
    ]) {
      const { status, body } = await eleventh(() => get('/a', { headers: { 'x-name': 'Ann' } }));
      expect([status, body]).toEqual([429, { statusCode: 429, message: 'Slow down, Ann' }]);
    }
  });
});

test("a GraphQL error has throttler's message where the guide says", async () => {
  @Resolver()
  class Greetings {
    @Query(() => String) hello() {
      return 'hello';
    }
  }
  class GqlThrottlerGuard extends ThrottlerGuard {
    getRequestResponse(context) {
      const { req } = GqlExecutionContext.create(context).getContext();
      return { req, res: req.res };
    }
  }
  async function errorOf(start, ...guards) {
    const imports = [GraphQLModule.forRoot({ driver: ApolloDriver, autoSchemaFile: true })];
    const { post } = await start({ imports, providers: [Greetings, ...guards] });
    return (await eleventh(() => post('/graphql', { body: { query: '{ hello }' } }))).body.errors[0];
  }

  const { message } = await errorOf(before, globally(GqlThrottlerGuard));
  expect(message).toBe('ThrottlerException: Too Many Requests');
  expect(await errorOf(after)).toMatchObject({
    message: 'Too Many Requests',
    extensions: { code: 'RATE_LIMITED', response: { message } },
  });
});

describe("a leftover decorator of throttler's", () => {
  const STRICT = { default: { limit: 1 } };
  const warning = (text, replacement) =>
    expect.stringMatching(
      `^warn: RL_THROTTLER_DECORATOR: ${text}, because .* Replace it with @${replacement}\\.$`,
    );

  test('is named in a warning at startup, on a method, a class or a base class', async () => {
    @Controller('users')
    class Users {
      @Get('a') @Throttle({ short: { ttl: 1000 }, long: { limit: 1 } }) login() {}
      @Get('b') @SkipThrottle() health() {}
      @Get('c') list() {}
    }
    @Throttle(STRICT)
    class Base {
      @Get('a') @SkipThrottle({ default: false }) find() {}
    }
    @Controller('orders')
    class Orders extends Base {
      @Get('b') list() {}
    }
    const { logs } = await after({ controllers: [Users, Orders] });
    expect(logs).toEqual([
      warning('@Throttle on Users.login has no effect', 'RateLimit'),
      warning('@SkipThrottle on Users.health has no effect', 'SkipRateLimit'),
      warning('@Throttle on Orders has no effect on Orders.list, Orders.find', 'RateLimit'),
      warning('@SkipThrottle on Orders.find has no effect', 'SkipRateLimit'),
    ]);
  });

  @Injectable({ scope: Scope.REQUEST })
  class ScopedGuard extends ThrottlerGuard {}

  test.each([
    ['globally', { providers: [globally(ThrottlerGuard)] }],
    [
      'globally, as a subclass for each request',
      { providers: [{ ...globally(ScopedGuard), scope: Scope.REQUEST }] },
    ],
    ['to the class', { onClass: [UseGuards(ThrottlerGuard)] }],
    ['to the method', { onMethod: [UseGuards(ThrottlerGuard)] }],
  ])('still works, with no warning, while the guard is bound %s', async (_name, binding) => {
    const { providers, onClass = [], onMethod = [] } = binding;
    const controllers = [controllerOf({ 'GET /a': [Throttle(STRICT), ...onMethod] }, ...onClass)];
    const { get, logs } = await after({ imports: [throttlerModule()], providers, controllers });
    expect([await statuses(2, () => get('/a')), logs]).toEqual([[200, 429], []]);
  });

  test('is named when the guard is bound only to another handler', async () => {
    const routes = { 'GET /a': [UseGuards(ThrottlerGuard)], 'GET /b': [] };
    const { logs } = await after({
      imports: [throttlerModule()],
      controllers: [controllerOf(routes, Throttle(STRICT))],
    });
    expect(logs).toEqual([
      warning('@Throttle on TestController has no effect on TestController.route1', 'RateLimit'),
    ]);
  });
});
