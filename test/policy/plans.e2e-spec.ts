import { PassThrough } from 'node:stream';
import { describe, expect, test } from '@jest/globals';
import {
  Controller,
  createParamDecorator,
  ForbiddenException,
  Get,
  Inject,
  ParseIntPipe,
  Query,
  Req,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import {
  hours,
  ietfContract,
  laravelContract,
  minutes,
  RateLimitCost,
  RateLimiter,
  scopedContract,
  throttlerContract,
  withIetfFields,
} from 'nestjs-scoped-rate-limit';
import { of } from 'rxjs';
import { Engine } from '../../lib/nest/engine.js';
import { AuthGuard, startApp } from '../support/app.js';
import { authenticated, budgetOf, controllerOf, ipLimit } from '../support/controllers.js';
import { repeat, statuses, until } from '../support/http.js';
import { useStores } from '../support/stores.js';

const ann = { token: 'ok-ann' };
const plain = controllerOf({ 'GET /a': [authenticated()] });

const Forbidden = createParamDecorator(async () => Promise.reject(new ForbiddenException()));
const waiting = [];
const slow = {
  intercept: (_context, next) =>
    new Promise((go) => waiting.push(() => next.handle().subscribe({ complete: () => go(of()) }))),
};
const cached = { intercept: () => of('cached') };

@Controller()
@UseGuards(AuthGuard)
@RateLimitCost({ ai: 500 })
class Work {
  static figure;
  constructor(@Inject(RateLimiter) readonly limiter) {}
  @Get('settled') settled(@Req() request) {
    this.limiter.settle(request, { ai: Work.figure });
  }
  @Get('stream') stream(@Req() request) {
    new PassThrough()
      .on('end', () => this.limiter.settle(request, { ai: Work.figure }))
      .end()
      .resume();
  }
  @Get('misnamed') misnamed(@Req() request) {
    this.limiter.settle(request, { typo: 1, ai: 7 });
    this.limiter.settle({}, { ai: 1 });
  }
  @Get('piped') piped(@Query('n', ParseIntPipe) n) {
    if (n === 0) throw new ForbiddenException();
  }
  @Get('decorated') decorated(@Forbidden() nothing) {
    return nothing;
  }
  @Get('cached') @UseInterceptors(cached) cached() {}
  @Get('late') @UseInterceptors(slow) late() {}
  @Get('quarter') @RateLimitCost({ ai: ({ query }) => query.prompt.length / 4 }) quarter() {}
  @Get('usage') @RateLimitCost(0) usage(@Req() request) {
    return this.limiter.usage(request);
  }
}

describe.each(useStores())('with the %s store', (_name, store) => {
  async function start(policies, rest) {
    const started = await startApp({ controllers: [plain], options: { store: store(), policies, ...rest } });
    started.testing.advance(0);
    return started;
  }

  describe('bookkeeping', () => {
    async function startWork(ai = {}) {
      const policies = { ai: { by: 'token', limit: 100_000, ...ai } };
      const started = await startApp({ controllers: [Work], options: { store: store(), policies } });
      const uses = (units) =>
        until(async () => (await started.limiter.inspect('ai', 'ann')).remaining === 100_000 - units);
      return { ...started, uses };
    }

    test.each(['/settled', '/stream'])(
      'at %s, a fraction is rounded up, and no number leaves the estimate',
      async (path) => {
        const { get, uses, logs } = await startWork();
        let used = 0;
        for (const [figure, units] of [
          [312.5, 313],
          [null, 500],
          [NaN, 500],
          [-1, 500],
          ['7', 7],
        ]) {
          Work.figure = figure;
          expect((await get(path, ann)).status).toBe(200);
          await uses((used += units));
        }
        expect(logs).toEqual([expect.stringMatching(/^error: RL_SETTLE_FAILED: .* for policy 'ai'.*null/)]);
      },
    );

    test('a mistaken call of settle fails nothing, and says what is wrong', async () => {
      const { get, uses, logs } = await startWork();
      expect(await statuses(2, () => get('/misnamed', ann))).toEqual([200, 200]);
      await uses(14);
      expect(logs).toEqual([expect.stringContaining("named 'typo'"), expect.stringContaining('@Req()')]);
    });

    test('a cost is rounded up', async () => {
      const { get, uses, limiter } = await startWork();
      expect((await get('/quarter?prompt=hello', ann)).status).toBe(200);
      await limiter.consume('ai', 'ann', { cost: 0.1 });
      await uses(3);
    });

    test.each([
      ['a pipe rejects', '/piped?n=x', 400, 1],
      ["a parameter's decorator rejects", '/decorated', 403, 1],
      ['an interceptor answers', '/cached', 200, 1],
      ['the handler throws', '/piped?n=0', 403, 500],
    ])('where %s, the estimate at %s is kept only if the handler ran', async (_name, path, status, units) => {
      const { get, uses } = await startWork({ period: 'month' });
      expect(await statuses(20, () => get(path, ann))).toEqual(Array(20).fill(status));
      await uses(20 * units);
    });

    test('a caller who hangs up before the handler pays in full if it runs after all', async () => {
      const { get, uses } = await startWork();
      const leave = new AbortController();
      get('/late', { ...ann, signal: leave.signal }).catch(() => {});
      await until(() => waiting.length === 1);
      leave.abort();
      await uses(1);
      waiting.pop()();
      await uses(500);
    });

    test('usage has the terms of each meter, and all that a quota has used', async () => {
      const policies = {
        ai: { by: 'token', limit: 1000, unit: 'tokens', period: 'day' },
        key: { by: 'token', limit: 10, burst: 50 },
        jobs: { by: 'token', limit: 2, concurrent: true },
      };
      const { get, testing } = await startApp({ controllers: [Work], options: { store: store(), policies } });
      testing.advance(0);
      Work.figure = 1200;
      await get('/settled', ann);
      expect((await get('/usage', ann)).body).toMatchObject([
        {
          policy: 'ai',
          unit: 'tokens',
          limit: 1000,
          used: 1200,
          remaining: 0,
          period: { end: expect.stringMatching(/T00:00/) },
        },
        { policy: 'key', unit: 'requests', limit: 10, burst: 50, windowMs: 60_000, used: 1, remaining: 49 },
        { policy: 'jobs', limit: 2, used: 1, concurrent: true },
      ]);
    });
  });

  describe('plans', () => {
    const PLANS = {
      free: { limit: 5 },
      hourly: { limit: 1000, windowMs: hours(1) },
      spiky: { limit: 1, windowMs: '1000', burst: 3 },
    };
    const policies = { plan: { by: 'token', limit: ({ user }) => PLANS[user.sub] } };

    test('each has its own window and burst, in its headers too', async () => {
      const { get, testing } = await start(policies, { contract: withIetfFields(scopedContract()) });
      const ask = async (name) => {
        const { headers } = await get('/a', { token: `ok-${name}` });
        return `${headers['ratelimit-policy']} ${headers['x-ratelimit-remaining']}`;
      };
      const round = () => repeat(3, (n) => ask(Object.keys(PLANS)[n]));
      expect(await round()).toEqual(['"plan";q=5;w=60 4', '"plan";q=1000;w=3600 999', '"plan";q=3;w=3 2']);
      testing.advance(minutes(2));
      expect(await round()).toEqual(['"plan";q=5;w=60 4', '"plan";q=1000;w=3600 998', '"plan";q=3;w=3 2']);
    });

    test('overrides, inspect, consume and reset reach a plan with its own window', async () => {
      const { get, limiter } = await start(policies);
      const hourly = { token: 'ok-hourly' };
      await get('/a', hourly);
      await limiter.consume('plan', 'hourly', PLANS.hourly);
      expect((await limiter.inspect('plan', 'hourly', PLANS.hourly)).remaining).toBe(998);
      await limiter.setOverride('plan', 'hourly', { limit: 2 });
      expect((await get('/a', hourly)).headers['retry-after']).toBe('3600');
      await limiter.reset('plan', 'hourly');
      expect(budgetOf(await get('/a', hourly))).toBe('1/2');
    });
  });

  describe('a billed period', () => {
    async function startBilled(first, own) {
      const billed = { period: first };
      const started = await start({
        monthly: { by: 'token', limit: 1, period: { current: () => billed.period, ...own } },
      });
      const { clock } = started.app.get(Engine);
      const at = (date) => ((clock.heldMs = Date.parse(date)), started.get('/a', ann));
      return { billed, at };
    }

    test('on the 31st gives one quota for each bill, also while the app has yet to hear of the next', async () => {
      const bills = ['2035-01-31', '2035-02-28', '2035-03-31', '2035-04-30', '2035-05-31'];
      const { billed, at } = await startBilled();
      const admitted = [];
      for (let ms = Date.parse(bills[0]); ms < Date.parse(bills[4]); ms += hours(24)) {
        // The billing system is a day late.
        const index = Math.max(
          0,
          bills.findLastIndex((bill) => Date.parse(bill) < ms),
        );
        billed.period = { start: bills[index], end: bills[index + 1] };
        const date = new Date(ms).toISOString().slice(0, 10);
        if ((await at(date)).status === 200) admitted.push(date);
      }
      expect(admitted).toEqual(bills.slice(0, 4));
    });

    test.each([
      ['a year', { start: '2034-03-01', end: '2035-03-01' }, {}, '2036-03-01', 'year'],
      [
        'a trial, before months',
        { start: '2035-02-15', end: '2035-03-01' },
        { every: 'month' },
        '2035-04-01',
        'month',
      ],
      ['a week', { start: '2035-02-22', end: '2035-03-01' }, {}, '2035-03-08', 'week'],
      ['nothing', undefined, {}, '2035-04-01', 'month'],
    ])('of %s is followed by the right one', async (_name, period, own, end, name) => {
      const { at } = await startBilled(period, own);
      await at('2035-03-02');
      const { headers, body } = await at('2035-03-02');
      expect([Number(headers['retry-after']), headers['x-should-retry'], body.detail.message]).toEqual([
        (Date.parse(end) - Date.parse('2035-03-02')) / 1000,
        'false',
        expect.stringContaining({ year: 'por ano', month: 'mes', week: 'semana' }[name]),
      ]);
    });
  });
});

describe('a refusal that no wait will mend', () => {
  async function refusalOf(contract, policy = {}) {
    const controllers = [controllerOf({ 'GET /a': [RateLimitCost(() => 4000)] })];
    const { get } = await startApp({
      controllers,
      options: { contract, ...ipLimit(1000, { unit: 'tokens', ...policy }) },
    });
    return get('/a');
  }

  test.each([
    ['pt', {}, 'Origem pediu 4000, acima do limite de 1000 tokens por minuto. Esperar nao resolve.'],
    ['en', {}, 'Origin asked for 4000, above the limit of 1000 tokens per minute. Waiting will not help.'],
    [
      'en',
      { burst: 2000 },
      'Origin asked for 4000, above the limit of 2000 tokens at once. Waiting will not help.',
    ],
  ])('says so in the scoped contract, in %s', async (message, policy, text) => {
    const { body } = await refusalOf(scopedContract({ message }), policy);
    expect(body.detail).toMatchObject({ message: text, unit: 'tokens', cost: 4000, retryable: false });
  });

  test('says so in the IETF contract, which names the unit', async () => {
    expect(await refusalOf(ietfContract())).toMatchObject({
      headers: { 'ratelimit-policy': '"ip";q=1000;nsrl-unit="tokens";w=60' },
      body: {
        detail: 'The request costs 4000, above the limit of 1000 tokens per minute. Waiting will not help.',
      },
    });
  });

  test.each([scopedContract, laravelContract, ietfContract, throttlerContract])(
    'tells SDKs not to retry under %p',
    async (contract) => {
      expect((await refusalOf(contract())).headers['x-should-retry']).toBe('false');
    },
  );

  test('is neither an ordinary wait of an hour nor a pause', async () => {
    const { get, limiter } = await startApp({
      controllers: [plain],
      options: ipLimit(1, { windowMs: hours(1) }),
    });
    await get('/a', ann);
    const responses = [await get('/a', ann)];
    await limiter.setLimit('ip', 0, { expiresInMs: 60_000 });
    responses.push(await get('/a', ann));
    await limiter.clearLimit('ip');
    await limiter.setOverride('ip', '127.0.0.1', { limit: 0, expiresInMs: 60_000 });
    responses.push(await get('/a', ann));
    expect(responses.map(({ status, headers }) => [status, headers['x-should-retry']])).toEqual(
      Array(3).fill([429, undefined]),
    );
  });
});

test('countIf gets the request, the response and what the handler returned', async () => {
  const seen = [];
  const countIf = (status, { request, response, result }) =>
    seen.push([status, request.user, response.statusCode, result]);
  const { get } = await startApp({ controllers: [plain], options: ipLimit(5, { countIf }) });
  await get('/a', ann);
  await get('/a');
  expect(seen).toEqual([
    [200, { sub: 'ann' }, 200, { ok: true }],
    [401, undefined, 401, undefined],
  ]);
});

test.each([
  [{ limit: () => ({ limit: 1, windowMs: 5 }), period: 'day' }, /has a windowMs or a burst/],
  [{ limit: () => ({ windowMs: 5 }) }, /returns: limit must be a whole number/],
  [
    { limit: 1, period: { current: () => ({ start: 1_900_000_000, end: 1_902_000_000 }) } },
    /start must be .* Unix milliseconds/,
  ],
])('terms that cannot hold fail the request, and name the cause (%#)', async (policy, message) => {
  const { get, logs } = await startApp({ controllers: [plain], options: ipLimit(1, policy) });
  expect([(await get('/a', ann)).status, logs]).toEqual([500, [expect.stringMatching(message)]]);
});

test.each([
  [ipLimit(1, { unit: 'tokens\n!' }), /unit must be a word/],
  [{ contract: scopedContract({ shows: 'plan' }) }, /shows must be one of the policies 'ip', 'token'/],
  [ipLimit(1, { period: { current: () => null, anchor: () => null } }), /has no option 'anchor'/],
])('a mistaken option stops the start (%#)', async (options, message) => {
  await expect(startApp({ options })).rejects.toThrow(message);
});
