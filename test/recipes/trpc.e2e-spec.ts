import { describe, expect, test } from '@jest/globals';
import { createTRPCClient, httpBatchLink, httpLink } from '@trpc/client';
import { createExpressMiddleware } from '@trpc/server/adapters/express';
import fc from 'fast-check';
import { loginPolicies, RateLimitModule } from 'nestjs-scoped-rate-limit';
import { repeat } from '../support/http.js';
import { startWith, tally } from './support/api.js';
import { importRecipe } from './support/page.js';

const { TrpcController } = await importRecipe('trpc.controller.ts');
const { t, loginProcedure } = await importRecipe('trpc-login.ts');
const [ANN, RIGHT, ROUTE] = ['ann@example.com', 'her own password', 'POST /trpc/login'];

/** `ran` counts the calls that reached each procedure. */
async function start(mount, procedure = loginProcedure) {
  const ran = { item: 0, login: 0 };
  const router = t.router({
    item: t.procedure.query(() => ++ran.item),
    login: procedure
      .input((input) => input)
      .mutation(({ input }) => ({ success: ++ran.login > 0 && input.password === RIGHT })),
  });
  const trpc = createExpressMiddleware({ router, createContext: ({ req }) => ({ url: req.originalUrl }) });
  const policies = loginPolicies({ route: ROUTE, field: 'email' });
  const started = await (mount === 'controller'
    ? startWith(RateLimitModule.forRoot({ policies }), {
        controllers: [TrpcController],
        providers: [{ provide: 'TRPC', useValue: trpc }],
      })
    : startWith(RateLimitModule.forRoot({ policies, externalRoutes: [ROUTE] }), {
        setup: (app) => app.use('/trpc', trpc),
      }));
  const clientOf = (link, options) =>
    createTRPCClient({ links: [link({ url: `${started.url}/trpc`, ...options })] });
  return { ...started, ran, clientOf };
}

const outcomeOf = (call) =>
  call.then(
    () => 'ok',
    (error) => error.meta.response.status,
  );
const atOnce = (count, call) => Promise.all(Array.from({ length: count }, () => outcomeOf(call())));

describe('batches', () => {
  test.each([
    ['middleware', { ok: 200 }],
    ['controller', { ok: 120, 429: 80 }],
  ])('ten of 20 calls each, to a %s with a limit of 120, end as %j', async (mount, outcomes) => {
    const { clientOf, ran, logs } = await start(mount);
    const client = clientOf(httpBatchLink);
    expect(tally((await repeat(10, () => atOnce(20, client.item.query))).flat())).toEqual(outcomes);
    expect([ran.item, logs]).toEqual([outcomes.ok, []]);
  });

  test('one that is larger than the limit never passes, unless maxItems splits it', async () => {
    const { clientOf } = await start('controller');
    expect(tally(await atOnce(130, clientOf(httpBatchLink).item.query))).toEqual({ 429: 130 });
    const split = clientOf(httpBatchLink, { maxItems: 10 });
    expect(tally(await atOnce(130, split.item.query))).toEqual({ ok: 120, 429: 10 });
  });

  test('no spelling of a path runs more calls than it is charged for', async () => {
    const { get, ran, limiter, testing } = await start('controller');
    const separator = fc.constantFrom(',', ',', '%2C', '%2c', '%252C', '/', '%2F', ';', ',,');
    const paths = fc
      .tuple(fc.array(separator, { maxLength: 6 }), fc.constantFrom('', '', '/', ',', '.js'))
      .map(([separators, end]) => `/trpc/item${separators.map((it) => `${it}item`).join('')}${end}?batch=1`);
    let most = 0;
    await fc.assert(
      fc.asyncProperty(paths, async (path) => {
        await testing.reset();
        ran.item = 0;
        await get(path);
        most = Math.max(most, ran.item);
        expect(120 - (await limiter.inspect('ip', '127.0.0.1')).remaining).toBeGreaterThanOrEqual(ran.item);
      }),
      { seed: 1, numRuns: 100 },
    );
    expect(most).toBeGreaterThan(3);
  });
});

describe.each(['controller', 'middleware'])('a login in a %s', (mount) => {
  const guess = { email: ANN, password: 'wrong' };

  test('checks every guess of a batch without the recipe', async () => {
    const { clientOf, ran } = await start(mount, t.procedure);
    const client = clientOf(httpBatchLink);
    await atOnce(20, () => client.login.mutate(guess));
    expect(ran.login).toBe(20);
  });

  test('checks five guesses, however they are batched or addressed', async () => {
    const { clientOf, post, ran, testing } = await start(mount);
    const [single, batching] = [clientOf(httpLink), clientOf(httpBatchLink)];
    const logIn = () => single.login.mutate({ ...guess, password: RIGHT });
    expect(await repeat(6, logIn)).toEqual(Array(6).fill({ success: true }));

    ran.login = 0;
    expect(tally(await atOnce(20, () => batching.login.mutate(guess)))).toEqual({ 400: 20 });
    for (const path of ['/trpc/other/login', '/trpc/%6Cogin']) await post(path, { body: guess });
    expect(ran.login).toBe(0);

    await testing.reset();
    const outcomes = await repeat(7, () => outcomeOf(single.login.mutate(guess)));
    expect([outcomes.at(-1), ran.login]).toEqual([429, 5]);

    await post('/trpc/login?batch=1', { body: { 0: guess } });
    expect(ran.login).toBe(5);
  });
});
