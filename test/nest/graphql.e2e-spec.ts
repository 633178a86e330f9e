import { describe, expect, test } from '@jest/globals';
import { ApolloDriver } from '@nestjs/apollo';
import { UnauthorizedException, UseGuards } from '@nestjs/common';
import {
  Field,
  GqlExecutionContext,
  GraphQLModule,
  Mutation,
  ObjectType,
  Query,
  ResolveField,
  Resolver,
} from '@nestjs/graphql';
import { MercuriusDriver } from '@nestjs/mercurius';
import { RateLimit, SkipRateLimit } from 'nestjs-scoped-rate-limit';
import { startApp } from '../support/app.js';
import { budgetOf, controllerOf } from '../support/controllers.js';

const auth = {
  canActivate(context) {
    const { req } = GqlExecutionContext.create(context).getContext();
    if (!req.headers.authorization) throw new UnauthorizedException();
    req.user = { sub: req.headers.authorization };
    return true;
  },
};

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
}

describe.each([
  ['Apollo', 'express', ApolloDriver],
  ['Apollo', 'fastify', ApolloDriver],
  ['Mercurius', 'fastify', MercuriusDriver],
])('%s on %s', (_name, adapter, driver) => {
  async function start(options) {
    const graphql = GraphQLModule.forRoot({
      driver,
      autoSchemaFile: true,
      fieldResolverEnhancers: ['guards'],
    });
    const controllers = [controllerOf({ 'GET /rest': [] })];
    const started = await startApp({
      adapter,
      options,
      controllers,
      imports: [graphql],
      providers: [OrdersResolver],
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
