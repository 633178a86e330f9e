import { once } from 'node:events';
import { afterEach, describe, expect, jest, test } from '@jest/globals';
import { ApolloDriver } from '@nestjs/apollo';
import { UnauthorizedException, UseGuards } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  Args,
  Field,
  GqlExecutionContext,
  GraphQLModule,
  GraphQLSchemaHost,
  Mutation,
  ObjectType,
  Query,
  ResolveField,
  Resolver,
  Subscription,
} from '@nestjs/graphql';
import { MercuriusDriver } from '@nestjs/mercurius';
import { graphql as execute, parse } from 'graphql';
import { createClient } from 'graphql-ws';
import { timeout } from 'rxjs';
import { WebSocket } from 'ws';
import { RateLimit, RateLimitModule, SkipRateLimit } from 'nestjs-scoped-rate-limit';
import { ADAPTERS, moduleOf, NEST, startApp } from '../../support/app.js';
import { budgetOf, controllerOf, ipLimit } from '../../support/controllers.js';
import { repeat, statuses, until } from '../../support/http.js';
import { useStores } from '../../support/stores.js';

const stores = useStores();

const auth = {
  canActivate(context) {
    const { req } = GqlExecutionContext.create(context).getContext();
    if (!req.headers.authorization) throw new UnauthorizedException();
    req.user = { sub: req.headers.authorization };
    return true;
  },
};

/** The functions that end the resolvers under way. */
const running = [];

@ObjectType()
class Order {
  @Field(() => String) id = '1';
}

@Resolver(() => Order)
class OrdersResolver {
  @Query(() => [Order]) orders() {
    return [new Order(), new Order()];
  }
  @ResolveField(() => String) total() {
    return '9';
  }
  @Query(() => String, { nullable: true }) @UseGuards(auth) me() {
    return 'me';
  }
  @Query(() => String) @SkipRateLimit() ping() {
    return 'pong';
  }
  @Mutation(() => String, { name: 'login', nullable: true }) @RateLimit(2) signIn() {
    return 'token';
  }
  @Query(() => String, { nullable: true }) check(@Args('password', { type: () => String }) password) {
    if (password !== 'right') throw new UnauthorizedException();
    return 'right';
  }
  @Subscription(() => String) @RateLimit(2) async *limited() {
    yield { limited: 'event' };
  }
  @Query(() => String, { nullable: true }) slow() {
    return new Promise((resolve) => running.push(resolve));
  }
  @Subscription(() => String) @RateLimit() async *lasting() {
    yield { lasting: 'event' };
    await new Promise((resolve) => running.push(resolve));
  }
  @Subscription(() => String) async *free() {
    yield { free: 'event' };
  }
}

const aliases = (count, field) =>
  Array.from({ length: count }, (_, n) => `${field[0]}${n.toString(36)}:${field}`).join(' ');

const clients = [];
const closeClients = () => Promise.all(clients.splice(0).map((client) => client.dispose()));
afterEach(closeClients);

/** Runs operations over one WebSocket. Each resolves to its first result, or to its errors. */
function overSocket(port, headers) {
  const webSocketImpl = class extends WebSocket {
    constructor(url, protocols) {
      super(url, protocols, { headers });
    }
  };
  const client = createClient({
    url: `ws://127.0.0.1:${port}/graphql`,
    webSocketImpl,
    lazyCloseTimeout: 1000,
    retryAttempts: 0,
  });
  clients.push(client);
  return (query) =>
    new Promise((next) =>
      client.subscribe({ query }, { next, error: (errors) => next({ errors }), complete() {} }),
    );
}

/** Waits until the caller has spent just so much of the policy `ip`. */
const spent = (limiter, units) =>
  until(async () => {
    const { limit, remaining } = await limiter.inspect('ip', '127.0.0.1');
    return limit - remaining === units;
  }, 3000);

const codesOf = (results) =>
  results.map(({ errors }) => errors?.[0].extensions?.code ?? errors?.[0].message ?? 'ok');

describe.each([
  ...ADAPTERS.map((adapter) => ['Apollo', adapter, ApolloDriver]),
  ['Mercurius', 'fastify', MercuriusDriver],
])('%s on %s', (_name, adapter, driver) => {
  async function start(options, own, rest) {
    const graphql = GraphQLModule.forRoot({
      driver,
      autoSchemaFile: true,
      fieldResolverEnhancers: ['guards'],
      ...(driver === ApolloDriver
        ? { subscriptions: { 'graphql-ws': true } }
        : { subscription: { fullWsTransport: true } }),
      ...own,
    });
    const controllers = [controllerOf({ 'GET /rest': [] })];
    const started = await startApp({
      adapter,
      options,
      controllers,
      imports: [graphql],
      providers: [OrdersResolver],
      ...rest,
    });
    started.testing.advance(0);
    return { ...started, ask: (query, token) => started.post('/graphql', { body: { query }, token }) };
  }

  test('each root field spends from the budget that routes share, and nested fields are free', async () => {
    const { ask, get } = await start();
    expect(budgetOf(await ask('{ orders { id total } }'))).toBe('119/120');
    expect(budgetOf(await ask('{ a: orders { id } b: orders { id } ping }'))).toBe('117/120');
    expect(budgetOf(await ask('{ ping }'))).toBeUndefined();
    expect(budgetOf(await get('/rest'))).toBe('116/120');
  });

  test('aliases cannot multiply login attempts, and the refusal is in the extensions', async () => {
    const { ask, logs, limiter } = await start();
    const { status, body } = await ask('mutation { a: login b: login c: login }');
    expect([status, body.data]).toEqual([200, { a: 'token', b: 'token', c: null }]);
    expect(body.errors).toMatchObject([
      {
        message: 'Too Many Requests',
        path: ['c'],
        extensions: {
          code: 'RATE_LIMITED',
          status: 429,
          retryAfterSeconds: 60,
          policies: ['ip'],
          response: { detail: { limit_rpm: 2 } },
        },
      },
    ]);
    expect(logs).toEqual([]);
    expect((await limiter.inspect('ip', '127.0.0.1', { route: 'Mutation.login' })).allowed).toBe(false);
  });

  test('the token is limited after authentication, with its plan asked once per request', async () => {
    let calls = 0;
    const policies = { ip: { by: 'ip', limit: 99 }, token: { by: 'token', limit: async () => ++calls && 2 } };
    const { ask } = await start({ policies });
    const { body } = await ask('{ a: me b: me c: me }', 'ann');
    expect([body.errors.map(({ extensions }) => extensions.policies), calls]).toEqual([[['token']], 1]);
    expect((await ask('{ me }', 'bob')).body).toEqual({ data: { me: 'me' } });
  });

  const headersOf = (first) => (first.req ?? first.extra?.request ?? first).headers;
  const CONTEXTS = [
    ['only the headers', (first) => ({ req: { headers: headersOf(first) } })],
    ['an empty request', () => ({ req: {} })],
    ['a value for all requests', { req: { headers: {} } }],
  ];

  test.each(CONTEXTS)(
    'with a context that has %s, the limit holds over HTTP and a WebSocket',
    async (_name, context) => {
      const { ask, post, port, logs } = await start({}, { context });
      const socket = overSocket(port);
      const results = [
        (await ask('mutation { login }')).body,
        ...(await repeat(2, () => socket('mutation { login }'))),
      ];
      expect(codesOf([...results, (await ask('mutation { login }')).body])).toEqual([
        'ok',
        'ok',
        'RATE_LIMITED',
        'RATE_LIMITED',
      ]);
      const other = await post('/graphql', { body: { query: 'mutation { login }' }, from: '127.0.0.2' });
      expect([budgetOf(other), logs]).toEqual(['1/2', []]);
    },
  );

  test('a user that a guard puts on such a context is limited', async () => {
    const { ask } = await start(
      { policies: { ...ipLimit(9).policies, token: { by: 'token', limit: 1 } } },
      { context: CONTEXTS[0][1] },
    );
    const results = await repeat(3, async (n) => (await ask('{ me }', n < 2 ? 'ann' : 'bob')).body);
    expect(codesOf(results)).toEqual(['ok', 'RATE_LIMITED', 'ok']);
  });

  test('a subscription is limited only by a decorator, and behind a proxy by its caller', async () => {
    const { port } = await start(ipLimit(1), {}, { trustProxy: '127.0.0.1' });
    const [ann, bob] = ['203.0.113.1', '203.0.113.2'].map((address) =>
      overSocket(port, { 'x-forwarded-for': address }),
    );
    expect(codesOf(await repeat(3, () => ann('subscription { free }')))).toEqual(['ok', 'ok', 'ok']);
    const results = await repeat(4, (n) => (n < 3 ? ann : bob)('subscription { limited }'));
    expect(codesOf(results)).toEqual(['ok', 'ok', 'RATE_LIMITED', 'ok']);
    expect(results[2].errors[0].extensions.retryAfterSeconds).toBe(60);
  });

  test('a document may have 100 limited root fields, and beyond that gets one small refusal', async () => {
    const { ask, limiter, port } = await start(ipLimit(1000));
    expect(
      (await ask(`{ ${aliases(100, 'orders { id }')} ${aliases(150, 'ping')} }`)).body.errors,
    ).toBeUndefined();
    const documents = [
      `{ ${aliases(12_000, 'me')} }`,
      `{ ...F ... on Query { last: me } } fragment F on Query { ...G } fragment G on Query { ${aliases(100, 'me')} }`,
    ];
    for (const document of documents) {
      // Mercurius would answer the same text from its cache of failures, with no detail.
      const results = [(await ask(document, 'ann')).body, await overSocket(port)(`${document} `)];
      for (const { errors } of results) {
        expect(errors[0].message).toMatch(/at most 100 rate-limited root fields/);
        expect([errors.length, JSON.stringify(errors).length < 4000]).toEqual([1, true]);
      }
    }
    await spent(limiter, 104);
  });

  test('a document may have 2,000 selections at its root, in fragments that are nested 100 deep', async () => {
    const { ask, port } = await start();
    const nested = (depth) => `{ ${'... { '.repeat(depth)} ping ${'} '.repeat(depth)} }`;
    for (const [within, beyond, message] of [
      [`{ ${aliases(2000, 'ping')} }`, `{ ${aliases(2001, 'ping')} }`, 'at most 2000 fields and fragments'],
      [nested(100), nested(101), 'nested at most 100 deep'],
    ]) {
      expect((await ask(within)).body.errors).toBeUndefined();
      for (const { errors } of [(await ask(beyond)).body, await overSocket(port)(`${beyond} `)])
        expect(errors).toMatchObject([{ message: expect.stringContaining(message) }]);
    }
  });

  test('a key that is too long fails its field, and says why', async () => {
    const own = { by: { stage: 'before-auth', key: (_request, { args }) => args.password }, limit: 1 };
    const { ask } = await start({ policies: { ...ipLimit(100).policies, own } });
    const { errors } = (await ask(`{ check(password: "${'a'.repeat(20_000)}") }`)).body;
    expect(errors).toMatchObject([{ message: expect.stringContaining('at most 16384 characters') }]);
  });

  test('maxGraphqlFields sets that number', async () => {
    const { ask } = await start({ maxGraphqlFields: '2' });
    expect(await statuses(2, (n) => ask(`{ ${aliases(n + 2, 'orders { id }')} }`))).toEqual([200, 400]);
  });

  test.each([
    ['introspection', '{ __schema { types { name } } }', 200],
    ['introspection beside an exempt field', '{ ping __type(name: "Order") { name } }', 200],
    ['an invalid document', '{ nothing }', 400],
    ['a document that does not parse', '{', 400],
  ])('%s is counted, and then refused at the gate', async (_name, query, status) => {
    const { ask } = await start(ipLimit(2));
    expect(await statuses(4, () => ask(query))).toEqual([status, status, 429, 429]);
  });

  test("countIf goes by the status of a field's exception, from its resolver or its guard", async () => {
    const { ask } = await start(ipLimit(2, { countIf: (status) => status === 401 }));
    const right = '{ check(password: "right") }';
    const queries = [right, right, right, '{ check(password: "wrong") }', right, '{ me }', right];
    const results = await repeat(queries.length, async (n) => (await ask(queries[n])).body);
    expect(codesOf(results).map((code) => code.replace(/unauth.*/i, '401'))).toEqual([
      'ok',
      'ok',
      'ok',
      '401',
      'ok',
      '401',
      'RATE_LIMITED',
    ]);
  });

  test('the aliases of a refused field share one decision, and each has its own error', async () => {
    const { ask, limiter } = await start(ipLimit(2));
    const refusals = [];
    limiter.events$.subscribe((event) => refusals.push(event));
    const { data, errors } = (
      await ask(
        '{ a: check(password: "right") b: check(password: "right")\nc: check(password: "x") d: check(password: "x") e: check(password: "x") }',
      )
    ).body;

    expect(data).toEqual({ a: 'right', b: 'right', c: null, d: null, e: null });
    const sorted = errors.toSorted((one, other) => one.path[0].localeCompare(other.path[0]));
    expect(
      sorted.map(({ path, locations, extensions }) => [path, locations, extensions.code, extensions.status]),
    ).toEqual([
      [['c'], [{ line: 2, column: 1 }], 'RATE_LIMITED', 429],
      [['d'], [{ line: 2, column: 25 }], 'RATE_LIMITED', 429],
      [['e'], [{ line: 2, column: 49 }], 'RATE_LIMITED', 429],
    ]);
    expect(Object.keys(sorted[2]).sort()).toEqual(Object.keys(sorted[0]).sort());
    expect(refusals).toHaveLength(1);
  });

  test.each(stores)(
    'an alias with other arguments has its own key, with the %s store',
    async (_name, store) => {
      for (const stage of ['before-auth', 'after-auth']) {
        const own = { by: { stage, key: (_request, { args }) => args.password }, limit: 1 };
        const policies = { ...ipLimit(100).policies, own };
        const { ask } = await start({ policies, store: store() });
        await ask('{ check(password: "spent") }');
        const { data, errors } = (await ask('{ a: check(password: "spent") b: check(password: "right") }'))
          .body;
        expect([data, errors.map(({ path, extensions }) => [path, extensions.code])]).toEqual([
          { a: null, b: 'right' },
          [[['a'], 'RATE_LIMITED']],
        ]);
      }
    },
  );

  describe.each(stores)('an HTTP batch, with the %s store', (_name, store) => {
    const INTROSPECTION = '{ __schema { queryType { name } } }';

    async function startBatching(options) {
      const allows = driver === ApolloDriver ? 'allowBatchedHttpRequests' : 'allowBatchedQueries';
      const started = await start({ ...options, store: store() }, { [allows]: true });
      const batch = (queries) => started.post('/graphql', { body: queries.map((query) => ({ query })) });
      return { ...started, batch };
    }

    test('spends a hit for each introspection query, so 120 of 1,000 are answered', async () => {
      const { batch } = await startBatching();
      const { status, body } = await batch(Array(1000).fill(INTROSPECTION));
      const codes = codesOf(body);
      expect([status, body.filter(({ data }) => data?.__schema).length]).toEqual([200, 120]);
      expect(codes.filter((code) => code === 'RATE_LIMITED')).toHaveLength(880);
    });

    test('of over 1,000 documents gets one small refusal, and spends one hit', async () => {
      const { batch, limiter, logs } = await startBatching();
      const { status, body } = await batch(Array(1001).fill('{ orders { id } }'));
      expect([status, body.errors]).toMatchObject([
        400,
        [{ message: 'A batch may have at most 1000 documents.' }],
      ]);
      await spent(limiter, 1);
      expect(logs).toEqual([]);
    });

    test('costs what its documents would cost one by one', async () => {
      const queries = [
        INTROSPECTION,
        '{ __typename }',
        '{ ping }',
        '{ __typename orders { id } }',
        '{ orders { id } __type(name: "Order") { name } }',
        'mutation { login }',
      ];
      const [apart, together] = [await startBatching(), await startBatching()];
      for (const query of queries) await apart.ask(query);
      expect(codesOf((await together.batch(queries)).body)).toEqual(queries.map(() => 'ok'));
      for (const { limiter } of [apart, together]) await spent(limiter, 5);
    });
  });

  test('a field holds a concurrent slot until it resolves, and a subscription until it ends', async () => {
    const policies = { ...ipLimit(1000).policies, slots: { by: 'ip', limit: 1, concurrent: true } };
    const { ask, port } = await start({ policies });
    const socket = overSocket(port);
    for (const run of [async () => (await ask('{ slow }')).body, () => socket('subscription { lasting }')]) {
      for (let round = 0; round < 2; round++) {
        const first = run();
        await until(() => running.length === 1);
        expect(codesOf([await run()])).toEqual(['RATE_LIMITED']);
        running.pop()('done');
        expect(codesOf([await first])).toEqual(['ok']);
      }
    }
  });

  test('a resolver that an interceptor has given up on keeps its slot', async () => {
    const impatient = { intercept: (_context, next) => next.handle().pipe(timeout(10)) };
    const { ask, limiter } = await start(
      { policies: { ...ipLimit(9).policies, slots: { by: 'ip', limit: 1, concurrent: true } } },
      {},
      { setup: (app) => app.useGlobalInterceptors(impatient) },
    );
    const results = await repeat(2, async () => (await ask('{ slow }')).body);
    expect(results.map(isRefusal)).toEqual([false, true]);
    running.pop()('done');
    await until(async () => (await limiter.inspect('slots', '127.0.0.1')).allowed);
  });

  test('a resolver settles its own cost through its context', async () => {
    let context;
    const seen = { canActivate: (host) => !!(context = GqlExecutionContext.create(host).getContext()) };
    const { ask, limiter } = await start(
      {},
      { context: CONTEXTS[0][1] },
      { setup: (app) => app.useGlobalGuards(seen) },
    );
    await ask('{ a: orders { id } b: orders { id } }');
    for (const ip of [10, 20, 40]) limiter.settle(context, { ip });
    expect((await limiter.inspect('ip', '127.0.0.1')).remaining).toBe(90);
  });

  test('patterns see the endpoint', async () => {
    const { ask, get } = await start({ routes: { include: ['/graphql'] } });
    expect([budgetOf(await ask('{ orders { id } }')), budgetOf(await get('/rest'))]).toEqual([
      '119/120',
      undefined,
    ]);
  });

  test('a request takes one slot however many fields it has, and maintenance is an error of its own', async () => {
    const { ask, limiter } = await start({ capacity: { maxInFlight: 1 } });
    expect((await ask('{ a: orders { id } b: orders { id } }')).body.errors).toBeUndefined();
    limiter.setMaintenance(true);
    expect((await ask('{ me }', 'ann')).body.errors[0].extensions).toMatchObject({
      code: 'SERVICE_UNAVAILABLE',
      status: 503,
    });
  });
});

test('a resolver that the app runs with no request is limited all the same, and the log says why', async () => {
  const imports = [GraphQLModule.forRoot({ driver: ApolloDriver, autoSchemaFile: true })];
  const { app, logs } = await startApp({ imports, providers: [OrdersResolver] });
  const { resolve } = app.get(GraphQLSchemaHost).schema.getMutationType().getFields().login;
  const results = await repeat(3, () => resolve(undefined, {}, {}, {}));
  expect(results.map(String)).toEqual(['token', 'token', 'Error: Too Many Requests']);
  expect(logs).toEqual([expect.stringMatching(/^error: RL_NO_GRAPHQL_REQUEST: /)]);
});

test('in an app with no HTTP server, resolvers are limited at both stages and free their slots', async () => {
  const policies = { token: { by: 'token', limit: 2 }, slots: { by: 'ip', limit: 1, concurrent: true } };
  const imports = [
    GraphQLModule.forRoot({ driver: ApolloDriver, autoSchemaFile: true }),
    RateLimitModule.forRoot({ policies: { ...ipLimit(9).policies, ...policies } }),
  ];
  const root = moduleOf({ imports, providers: [OrdersResolver] });
  const app = await NestFactory.createApplicationContext(root, { logger: false, abortOnError: false });
  clients.push({ dispose: () => app.close() });
  const { schema } = app.get(GraphQLSchemaHost);
  const req = { method: 'POST', url: '/', headers: { authorization: 'ann' }, socket: {} };
  const results = await repeat(3, () => execute({ schema, source: '{ me }', contextValue: { req } }));
  expect(results.map(({ errors }) => errors?.[0].extensions.policies ?? errors?.[0].message)).toEqual([
    undefined,
    undefined,
    ['token'],
  ]);
});

test.each(['/first', '/second'])('of two endpoints, patterns can exclude just %s', async (excluded) => {
  const paths = ['/first', '/second'];
  const imports = paths.map((path) =>
    GraphQLModule.forRoot({ driver: ApolloDriver, typeDefs: 'type Query { me: String }', path }),
  );
  @Resolver()
  class Me {
    @Query('me') me() {}
  }
  const options = { routes: { exclude: [excluded] } };
  const { post, limiter } = await startApp({ options, imports, providers: [Me] });
  for (const path of paths)
    expect(budgetOf(await post(path, { body: { query: '{ me }' } }))).toBe(
      path === excluded ? undefined : '119/120',
    );
  expect((await limiter.inspect('ip', '127.0.0.1', { route: 'Query.me' })).remaining).toBe(119);
});

/** Speaks either protocol, in raw frames. An operation resolves to its first result, or to its errors. */
async function connect(port, protocol, { init = true, from } = {}) {
  const socket = new WebSocket(`ws://127.0.0.1:${port}/graphql`, protocol, { localAddress: from });
  clients.push({ dispose: () => socket.terminate() });
  const frames = [];
  socket.on('message', (data) => frames.push(JSON.parse(`${data}`)));
  await once(socket, 'open');
  const send = (message) => socket.send(JSON.stringify(message));
  if (init) {
    send({ type: 'connection_init' });
    await until(() => frames.length > 0);
  }
  let count = 0;
  const startOf = (query) => ({
    type: protocol === 'graphql-ws' ? 'start' : 'subscribe',
    id: `${++count}`,
    payload: { query },
  });
  async function run(query) {
    const message = startOf(query);
    send(message);
    const { type, payload } = await until(() => frames.find(({ id }) => id === message.id));
    return type === 'error' ? { errors: [payload].flat() } : payload;
  }
  return { socket, frames, send, startOf, run };
}

const TRANSPORTS = [
  ...ADAPTERS.flatMap((adapter) =>
    [
      ['graphql-ws', 'graphql-transport-ws'],
      ...(NEST === 11 ? [['subscriptions-transport-ws', 'graphql-ws']] : []),
    ].map(([name, protocol]) => [
      `Apollo's ${name} on ${adapter}`,
      adapter,
      protocol,
      (hooks) => ({ driver: ApolloDriver, subscriptions: { [name]: hooks } }),
    ]),
  ),
  ...['graphql-transport-ws', 'graphql-ws'].map((protocol) => [
    `Mercurius's ${protocol}`,
    'fastify',
    protocol,
    () => ({ driver: MercuriusDriver, subscription: { fullWsTransport: true } }),
  ]),
];

async function serve(adapter, options, graphql) {
  const imports = [GraphQLModule.forRoot({ autoSchemaFile: true, ...graphql })];
  const started = await startApp({ adapter, options, imports, providers: [OrdersResolver] });
  started.testing.advance(0);
  return started;
}

const isRefusal = ({ errors }) => errors?.[0].extensions?.code === 'RATE_LIMITED';

describe.each(TRANSPORTS)('documents over %s', (name, adapter, protocol, transport) => {
  const start = (options, hooks = {}) => serve(adapter, options, transport(hooks));
  // Before the app closes: subscriptions-transport-ws leaves its sockets open, and Fastify waits for them.
  afterEach(closeClients);
  // graphql-ws closes the connection on a syntax error.
  const survivesSyntax = !name.startsWith("Apollo's graphql-ws");

  describe.each(stores)('with the %s store', (_name, store) => {
    test.each([
      ['introspection', '{ __schema { queryType { name } } }'],
      ['introspection beside an exempt field', '{ ping __type(name: "Order") { name } }'],
      ['an invalid query', '{ nothing }'],
      ['an invalid subscription', 'subscription { nothing }'],
      ['a missing variable', 'query ($p: String!) { check(password: $p) }'],
      ['too many fields', '{ a: me b: me c: me }'],
      ...(survivesSyntax ? [['a syntax error', '{']] : []),
    ])('%s is counted, and then refused', async (_name, query) => {
      const { port } = await start({ ...ipLimit(2), store: store(), maxGraphqlFields: 2 });
      const { run } = await connect(port, protocol);
      const results = await repeat(4, () => run(query));
      expect(results.map(isRefusal)).toEqual([false, false, true, true]);
      expect(results[3].errors).toMatchObject([
        { message: 'Too Many Requests', extensions: { status: 429, policies: ['ip'] } },
      ]);
    });

    test('valid documents cost only their fields, also after an invalid one', async () => {
      const { port, limiter } = await start({ ...ipLimit(9), store: store() });
      const { run } = await connect(port, protocol);
      await run('{ nothing }');
      const queries = [
        'subscription { free }',
        '{ ping } # __schema',
        '{ a: orders { id } b: orders { id } }',
      ];
      expect(codesOf(await Promise.all(queries.map(run)))).toEqual(['ok', 'ok', 'ok']);
      await spent(limiter, 3);
    });
  });

  if (!name.startsWith("Apollo's graphql-ws")) {
    test('a refused operation whose id is too long or too deep to quote closes its connection', async () => {
      const { port } = await start(ipLimit(1));
      const first = await connect(port, protocol);
      await first.run('{ nothing }');
      const others = [first, await connect(port, protocol)];
      const ids = [`"${'a'.repeat(1025)}"`, `${'{"a":'.repeat(50_000)}1${'}'.repeat(50_000)}`];
      for (const [at, { socket, startOf }] of others.entries()) {
        socket.send(JSON.stringify({ ...startOf('{ ping }'), id: 'ID' }).replace('"ID"', ids[at]));
        expect((await once(socket, 'close'))[0]).toBe(4400);
      }
    });
  }

  test('documents that are sent together and withdrawn at once are each counted', async () => {
    const { port, limiter } = await start(ipLimit(1000));
    const { send, startOf } = await connect(port, protocol);
    for (let n = 0; n < 150; n++) {
      const message = startOf('{ nothing }');
      send(message);
      send({ type: protocol === 'graphql-ws' ? 'stop' : 'complete', id: message.id });
    }
    await spent(limiter, 150);
  });

  test('a free subscription gets its hit back, and needs room for one to start', async () => {
    const { run } = await connect((await start(ipLimit(1))).port, protocol);
    const queries = [
      'subscription { free }',
      'subscription { free }',
      '{ orders { id } }',
      'subscription { free }',
    ];
    expect(codesOf(await repeat(4, (n) => run(queries[n])))).toEqual(['ok', 'ok', 'ok', 'RATE_LIMITED']);
  });

  test.each([
    ['query', '{ a: me b: me c: me }'],
    ['subscription', 'subscription { a: limited b: limited c: limited }'],
  ])('a %s with too many fields is told so', async (kind, query) => {
    const { run } = await connect((await start({ maxGraphqlFields: 2 })).port, protocol);
    // Where the standard rules come first, they allow a subscription one field.
    const message = kind === 'query' ? /at most 2 rate-limited/ : /at most 2 rate-limited|only one top level/;
    expect((await run(query)).errors).toMatchObject([{ message: expect.stringMatching(message) }]);
  });

  if (!survivesSyntax) {
    test('a syntax error, which closes the connection, is counted', async () => {
      const { port, limiter } = await start(ipLimit(9));
      const logged = jest.spyOn(console, 'error').mockImplementation(() => undefined);
      const { socket, send, startOf } = await connect(port, protocol);
      send(startOf('{'));
      await once(socket, 'close').finally(() => logged.mockRestore());
      await spent(limiter, 1);
    });

    test('a context that the app builds in onSubscribe is linked to its caller', async () => {
      const onSubscribe = (_connection, _id, { query }) => ({
        schema: app.get(GraphQLSchemaHost).schema,
        document: parse(query),
        contextValue: {},
      });
      const { app, port, limiter, logs } = await start(ipLimit(9), { onSubscribe });
      const { run } = await connect(port, protocol);
      expect([codesOf(await repeat(2, () => run('{ orders { id } }'))), logs]).toEqual([['ok', 'ok'], []]);
      await spent(limiter, 2);
    });
  }

  if (name.startsWith('Apollo')) {
    test("the app's hook sees each document, and a slow one costs nothing", async () => {
      const seen = [];
      const hook = async (query, result) => {
        seen.push(query);
        await new Promise((resolve) => running.push(resolve));
        return result;
      };
      const { port, limiter } = await start(ipLimit(1), {
        onSubscribe: (_connection, _id, { query }) => hook(query),
        onOperation: protocol === 'graphql-ws' ? (_message, params) => hook(params.query, params) : undefined,
      });
      const events = [];
      limiter.events$.subscribe((event) => events.push(event));
      const result = (await connect(port, protocol)).run('subscription { free }');
      await until(() => running.length === 1);
      running.pop()();
      expect([codesOf([await result]), seen, events]).toEqual([['ok'], ['subscription { free }'], []]);
      await spent(limiter, 0);
    });

    test('of the documents that wait on one connection, only the latest hundred can get their hits back', async () => {
      const wait = (result) => new Promise((resolve) => running.push(() => resolve(result)));
      const { port, limiter } = await start(ipLimit(1000), {
        onSubscribe: () => wait(),
        onOperation: protocol === 'graphql-ws' ? (_message, params) => wait(params) : undefined,
      });
      const { run } = await connect(port, protocol);
      const results = Array.from({ length: 105 }, () => run('{ ping }'));
      await until(() => running.length === 105);
      for (const resume of running.splice(0)) resume();
      await Promise.all(results);
      expect((await limiter.inspect('ip', '127.0.0.1')).remaining).toBe(995);
    });
  }
});

test.each(['graphql-transport-ws', 'graphql-ws'])(
  "with Mercurius's subscription: true, %s counts what is sent along with its greeting",
  async (protocol) => {
    const graphql = { driver: MercuriusDriver, subscription: true };
    const { port, limiter } = await serve('fastify', ipLimit(3), graphql);
    const { socket, send, startOf, run } = await connect(port, protocol, { init: false });
    send({ type: 'connection_init' });
    send(startOf('{ ping }'));
    send(startOf('subscription {'));
    // Mercurius reads past a byte order mark.
    socket.send(`\ufeff${JSON.stringify(startOf('subscription { nothing }'))}`);
    await spent(limiter, 3);
    expect(isRefusal(await run('subscription { nothing }'))).toBe(true);
  },
);

test("Mercurius's upgrade request is charged when its socket closes, unless the app has closed first", async () => {
  const { app, port, limiter } = await serve('fastify', ipLimit(9), {
    driver: MercuriusDriver,
    subscription: true,
  });
  (await connect(port, 'graphql-ws')).socket.close();
  await spent(limiter, 1);

  const upgraded = once(app.getHttpServer(), 'upgrade');
  const { socket } = await connect(port, 'graphql-ws');
  const [, serverSide] = await upgraded;
  const closed = Promise.all([once(socket, 'close'), once(serverSide, 'close')]);
  await app.close();
  const { remaining } = await limiter.inspect('ip', '127.0.0.1');
  await closed;
  // A hit would start the closed store's timer again.
  expect(await limiter.inspect('ip', '127.0.0.1')).toMatchObject({ remaining });
});

test('installSubscriptionHandlers starts its usual transport, where the limit holds by the address', async () => {
  const graphql = { driver: ApolloDriver, installSubscriptionHandlers: true };
  const { port, logs } = await serve('express', {}, graphql);
  // subscriptions-transport-ws runs operations even for a client that has not greeted it.
  const open = (from) =>
    NEST === 11
      ? connect(port, 'graphql-ws', { from, init: false })
      : connect(port, 'graphql-transport-ws', { from });
  const [ann, bob] = [await open('127.0.0.1'), await open('127.0.0.2')];
  const results = await repeat(4, (n) => (n < 3 ? ann : bob).run('mutation { login }'));
  expect([codesOf(results), logs]).toEqual([['ok', 'ok', 'RATE_LIMITED', 'ok'], []]);
});

if (NEST === 11) {
  test('over subscriptions-transport-ws, a refused operation is completed', async () => {
    const graphql = { driver: ApolloDriver, installSubscriptionHandlers: true };
    const { run, frames } = await connect((await serve('express', ipLimit(0), graphql)).port, 'graphql-ws');
    await run('{ __schema { queryType { name } } }');
    await until(() => frames.length === 3);
    expect(frames.map(({ type }) => type)).toEqual(['connection_ack', 'data', 'complete']);
  });
}
