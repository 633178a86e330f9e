import { describe, expect, test } from '@jest/globals';
import { Controller, Get, Injectable, Module, Scope, UseGuards } from '@nestjs/common';
import { LazyModuleLoader } from '@nestjs/core';
import { EventPattern, GrpcMethod, GrpcStreamMethod, MessagePattern } from '@nestjs/microservices';
import { WsAdapter } from '@nestjs/platform-ws';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import fc from 'fast-check';
import { RateLimit, RateLimitCost, SkipRateLimit } from 'nestjs-scoped-rate-limit';
import { ADAPTERS, configuring, moduleOf, startApp } from '../support/app.js';
import { budgetOf, controllerOf } from '../support/controllers.js';
import { statuses, until } from '../support/http.js';

const descriptorOf = (type, name) =>
  Object.getOwnPropertyDescriptor(type.prototype, name) ?? descriptorOf(Object.getPrototypeOf(type), name);

const decorate = (type, name, decorator) => decorator(type.prototype, name, descriptorOf(type, name));

const copy = (from, to, name) => Object.defineProperty(to.prototype, name, descriptorOf(from, name));

function plainController() {
  @Controller('cats')
  class Cats {
    @Get() find() {}
  }
  return Cats;
}

function limitedSource() {
  class Source {
    @Get() @RateLimit(2) find() {}
  }
  return Source;
}

function emptyController(base = class {}) {
  @Controller('cats')
  class Cats extends base {}
  return Cats;
}

const WAYS = {
  'a mixin copies the method': () => {
    const Cats = emptyController();
    copy(limitedSource(), Cats, 'find');
    return Cats;
  },
  "the TypeScript handbook's mixin copies the constructor too": () => {
    const [Source, Cats] = [limitedSource(), emptyController()];
    for (const name of Object.getOwnPropertyNames(Source.prototype)) copy(Source, Cats, name);
    return Cats;
  },
  'a mixin copies the method under another name': () => {
    const Cats = emptyController();
    Cats.prototype.list = limitedSource().prototype.find;
    return Cats;
  },
  'a mixin is an object': () => {
    const [mixin, Cats] = [{ find() {} }, emptyController()];
    Reflect.decorate([Get(), RateLimit(2)], mixin, 'find', Object.getOwnPropertyDescriptor(mixin, 'find'));
    Object.assign(Cats.prototype, mixin);
    return Cats;
  },
  'an inherited method is decorated': () => {
    const Cats = emptyController(plainController());
    decorate(Cats, 'find', RateLimit(2));
    return Cats;
  },
  'the decorator is given the class and a method': () => {
    const Cats = plainController();
    RateLimit(2)(Cats, 'find', descriptorOf(Cats, 'find'));
    return Cats;
  },
  'the decorator is given only the function': () => {
    const Cats = plainController();
    RateLimit(2)(Cats.prototype.find);
    return Cats;
  },
  'the controller is request-scoped': () => {
    @Controller({ path: 'cats', scope: Scope.REQUEST })
    class Cats extends limitedSource() {}
    return Cats;
  },
  'a constructor decorates its instance': () =>
    class extends plainController() {
      constructor() {
        super();
        RateLimit(2)(this, 'find', { value: this.find });
      }
    },
};

describe.each(ADAPTERS)('on %s, the limit holds when', (adapter) => {
  test.each(Object.entries(WAYS))('%s', async (_name, make) => {
    const { get, logs } = await startApp({ adapter, controllers: [make()] });
    expect([await statuses(3, () => get('/cats')), logs]).toEqual([[200, 200, 429], []]);
  });

  test('it is declared between create() and listen()', async () => {
    const Cats = plainController();
    const setup = () => decorate(Cats, 'find', RateLimit(2));
    const { get, logs } = await startApp({ adapter, controllers: [Cats], setup });
    expect([await statuses(3, () => get('/cats')), logs]).toEqual([[200, 200, 429], []]);
  });
});

test('what a subclass puts on an inherited method leaves its base class and its siblings alone', async () => {
  const Cats = plainController();
  @Controller('free')
  class Free extends Cats {}
  @Controller('dogs')
  class Dogs extends Cats {}
  decorate(Free, 'find', SkipRateLimit());
  const { get } = await startApp({ controllers: [Cats, Free, Dogs] });
  const budgets = [await get('/cats'), await get('/free'), await get('/dogs')].map(budgetOf);
  expect(budgets).toEqual(['119/120', undefined, '118/120']);
});

describe('in generated class hierarchies', () => {
  const NAMES = ['a', 'b'];
  const method = fc.record({
    how: fc.constantFrom('inherit', 'define', 'copy'),
    from: fc.nat(),
    isDecorated: fc.boolean(),
  });
  const classes = fc.array(
    fc.record({
      base: fc.option(fc.nat()),
      isDecorated: fc.constantFrom(false, false, true),
      scope: fc.constantFrom(Scope.DEFAULT, Scope.REQUEST),
      methods: fc.tuple(method, method),
    }),
    { minLength: 3, maxLength: 8 },
  );

  /**
   * Each decoration is a limit of its own size, and a guard that notes that size in `ran`. For each method, `nearest` is
   * the one that it has by its own class or by inheritance, and `hasAny` also counts those that a copy brought.
   */
  function build(plans, ran) {
    let limit = 200;
    function mark(apply) {
      const own = ++limit;
      for (const it of [RateLimit(own), UseGuards({ canActivate: () => ran.push(own) > 0 })]) apply(it);
      return own;
    }
    const built = [];
    for (const [index, plan] of plans.entries()) {
      const base = plan.base === null ? undefined : built[plan.base % index];
      const type = class extends (base?.type ?? class {}) {};
      const methods = plan.methods.map(({ how, from, isDecorated }, at) => {
        const [name, source] = [NAMES[at], built[from % index]];
        let got = { hasAny: false };
        if (how === 'inherit' && base) got = base.methods[at];
        else if (how === 'copy' && source) {
          copy(source.type, type, name);
          got = { hasAny: source.methods[at].hasAny };
        } else {
          type.prototype[name] = () => undefined;
          decorate(type, name, Get(name));
        }
        return isDecorated ? { hasAny: true, nearest: mark((it) => decorate(type, name, it)) } : got;
      });
      Controller({ path: `c${index}`, scope: plan.scope })(type);
      built.push({ type, methods, onClass: plan.isDecorated ? mark((it) => it(type)) : base?.onClass });
    }
    return built;
  }

  test('a route has a limit wherever one was declared for it, and only where a guard would hold', async () => {
    const holds = async (plans) => {
      const ran = [];
      const built = build(plans, ran);
      const { app, get } = await startApp({ controllers: built.map(({ type }) => type) });
      for (const [index, { methods, onClass }] of built.entries()) {
        for (const [at, { hasAny, nearest }] of methods.entries()) {
          ran.length = 0;
          const limit = Number((await get(`/c${index}/${NAMES[at]}`)).headers['x-ratelimit-limit']);
          expect(hasAny || onClass ? ran : [120, ...ran]).toContain(limit);
          if (nearest) expect(limit).toBe(nearest);
        }
      }
      await app.close();
    };
    await fc.assert(fc.asyncProperty(classes, holds), {
      seed: Number(process.env.PROPERTY_SEED ?? 1),
      numRuns: Number(process.env.PROPERTY_RUNS ?? 25),
    });
  });
});

describe('one warning at startup', () => {
  test('names the RPC handlers under a limit of their class', async () => {
    @Controller()
    @RateLimit(2)
    class Heroes {
      @Get('heroes') list() {}
      @GrpcMethod('Heroes') findOne() {}
      @GrpcStreamMethod('Heroes') findMany() {}
      @MessagePattern('sum') sum() {}
      @EventPattern('created') created() {}
      @MessagePattern('ping') @SkipRateLimit() ping() {}
    }
    const { get, logs } = await startApp({ controllers: [Heroes] });
    expect(logs).toEqual([
      expect.stringMatching(
        /^warn: RL_RPC_NOT_LIMITED: .*on Heroes .* so Heroes.findOne, Heroes.findMany, Heroes.sum, Heroes.created can be .*consume/,
      ),
    ]);
    expect(await statuses(3, () => get('/heroes'))).toEqual([200, 200, 429]);
  });

  test('names a method that is both a route and an RPC handler', async () => {
    const controllers = [controllerOf({ 'GET /a': [MessagePattern('a'), RateLimit(2)] })];
    expect((await startApp({ controllers })).logs).toEqual([
      expect.stringMatching(/so TestController.route0 can/),
    ]);
  });

  test('names an override that drops a limit, unless it has a decorator of its own', async () => {
    @Controller('cats')
    class Cats extends limitedSource() {
      @Get() override find() {}
    }
    @Controller('dogs')
    class Dogs extends limitedSource() {
      @Get() @RateLimit() override find() {}
    }
    expect((await startApp({ controllers: [Cats, Dogs] })).logs).toEqual([
      expect.stringMatching(
        /^warn: RL_DECORATOR_NOT_INHERITED: @RateLimit on Source.find does not apply to Cats.find.*Repeat/,
      ),
    ]);
  });

  test('names the routes of a class that is listed only as a provider', async () => {
    const Source = limitedSource();
    expect((await startApp({ providers: [Source] })).logs).toEqual([
      expect.stringMatching(
        /^warn: RL_MISPLACED_DECORATOR: @RateLimit on Source.find limits nothing.*controllers/,
      ),
    ]);
    expect((await startApp({ providers: [Source], controllers: [emptyController(Source)] })).logs).toEqual(
      [],
    );
  });

  describe('for a policy with no routes', () => {
    const logsOf = async (routes, table, options) => {
      const policies = { exports: { by: 'ip', limit: 2, routes } };
      return (await startApp({ options: { policies, ...options }, controllers: [controllerOf(table)] })).logs;
    };
    const named = [RateLimit('exports')];

    test('says that naming it changes nothing, with the fix', async () => {
      expect(await logsOf(undefined, { 'GET /a': named, 'GET /b': named, 'GET /c': [] })).toEqual([
        expect.stringMatching(
          /^warn: RL_DECORATOR_IGNORED: @RateLimit\('exports'\) on TestController.route0 .*routes: \{ include: \[\] \}/,
        ),
      ]);
    });

    test.each([
      ['it has the fix', { include: [] }, named],
      ['the decorator undoes its exclude', { exclude: ['/a'] }, named],
      ["the decorator undoes the module's", undefined, named, { routes: { exclude: ['/a'] } }],
      ['the decorator undoes a skip', undefined, [SkipRateLimit(), ...named]],
      ['the decorator keeps it beside an own budget', undefined, [RateLimit({ exports: 1 }), ...named]],
    ])('is not logged if %s', async (_name, routes, decorators, options = {}) => {
      expect(await logsOf(routes, { 'GET /a': decorators, 'GET /b': [] }, options)).toEqual([]);
    });
  });
});

test('costs for different policies on one method both hold', async () => {
  const policy = { by: 'ip', limit: 100, routes: { include: [] } };
  const { get, limiter, logs } = await startApp({
    options: { policies: { ai: policy, search: policy } },
    controllers: [controllerOf({ 'GET /a': [RateLimitCost({ ai: 30 }), RateLimitCost({ search: 2 })] })],
  });
  await get('/a');
  const left = async (name) => (await limiter.inspect(name, '127.0.0.1')).remaining;
  expect([await left('ai'), await left('search'), logs]).toEqual([70, 98, []]);
});

describe('startup fails for a limit on', () => {
  @RateLimit(1)
  @Module({})
  class Feature {}
  class Guard {
    @RateLimit(1) canActivate() {}
  }
  class Middleware {
    @RateLimit(1) use() {}
  }
  const scoped = (scope) => {
    @Injectable({ scope })
    class Mailer {
      @RateLimit(1) send() {}
    }
    return Mailer;
  };
  @Controller()
  class Field {
    @RateLimit(1) find = () => undefined;
  }
  @Controller()
  class Static {
    @RateLimit(1) static find() {}
  }

  test.each([
    ['a module', 'Feature', { imports: [Feature] }],
    ['a guard', 'Guard.canActivate', { controllers: [controllerOf({ 'GET /a': [UseGuards(Guard)] })] }],
    ['middleware', 'Middleware.use', { imports: [configuring((it) => it.apply(Middleware).forRoutes('a'))] }],
    ['a request-scoped provider', 'Mailer.send', { providers: [scoped(Scope.REQUEST)] }],
    ['a transient provider', 'Mailer.send', { providers: [scoped(Scope.TRANSIENT)] }],
    [
      "a factory's result",
      'Mailer.send',
      { providers: [{ provide: 'x', useFactory: () => new (scoped())() }] },
    ],
    ['a field', 'Field.find', { controllers: [Field] }],
    ['a static method', 'Static.find', { controllers: [Static] }],
  ])('%s', async (_name, place, metadata) => {
    await expect(startApp(metadata)).rejects.toThrow(`@RateLimit on ${place} cannot be enforced`);
  });

  test('but not for one on a controller that has no methods yet', async () => {
    expect((await startApp({ controllers: [controllerOf({}, RateLimit(1))] })).logs).toEqual([]);
  });
});

describe('a decorator that comes too late is reported once', () => {
  const late = (place, decorator = 'RateLimit') =>
    expect.stringMatching(
      new RegExp(`^warn: RL_DECORATOR_TOO_LATE: @${decorator} on ${place} has no effect`),
    );

  test.each(['onModuleInit', 'onApplicationBootstrap'])('in %s', async (hook) => {
    const Cats = plainController();
    const providers = [{ provide: 'x', useValue: { [hook]: () => decorate(Cats, 'find', RateLimit(2)) } }];
    expect((await startApp({ controllers: [Cats], providers })).logs).toEqual([late('Cats.find')]);
  });

  test("in a module's configure", async () => {
    const Cats = plainController();
    const imports = [configuring(() => RateLimit(2)(Cats))];
    expect((await startApp({ controllers: [Cats], imports })).logs).toEqual([late('Cats')]);
  });

  test('while the app runs, and not for classes of other apps or after it has closed', async () => {
    const Source = limitedSource();
    const Cats = emptyController(Source);
    const { app, logs } = await startApp({ controllers: [Cats] });
    decorate(plainController(), 'find', RateLimit(2));
    decorate(Source, 'find', RateLimitCost(2));
    await until(() => logs.length > 0);
    await app.close();
    RateLimit(2)(Cats);
    await new Promise(setImmediate);
    expect(logs).toEqual([late('Source.find', 'RateLimitCost')]);
  });

  test('on a gateway, between create() and listen()', async () => {
    @WebSocketGateway()
    class Chat {
      @SubscribeMessage('say') say() {}
    }
    const setup = (app) => {
      app.useWebSocketAdapter(new WsAdapter(app));
      decorate(Chat, 'say', RateLimit(2));
    };
    expect((await startApp({ providers: [Chat], setup })).logs).toEqual([late('Chat.say')]);
  });

  test('in a lazily loaded module', async () => {
    class Mailer {
      @RateLimit(1) send() {}
    }
    const lazy = moduleOf({ providers: [Mailer], controllers: [emptyController(limitedSource())] });
    const { app, logs } = await startApp();
    const load = () => app.get(LazyModuleLoader).load(() => lazy, { logger: false });
    await load();
    expect((await load()).get(Mailer)).toBeInstanceOf(Mailer);
    expect(logs).toEqual([late('Source.find'), late('Mailer.send')]);
  });
});
