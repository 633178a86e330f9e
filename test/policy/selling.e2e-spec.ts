import { describe, expect, test } from '@jest/globals';
import { BadGatewayException, UnauthorizedException } from '@nestjs/common';
import { ADAPTERS, moduleOf, startApp } from '../support/app.js';
import { budgetOf, controllerOf } from '../support/controllers.js';
import { importBlock } from '../support/docs.js';
import { repeat, statuses, until } from '../support/http.js';

const GUIDE = 'docs/guides/selling-an-api.md';
const { rateLimit, PLANS } = await importBlock(GUIDE, 'paid-limits.ts');
const { PaidController, Model } = await importBlock(GUIDE, 'paid.controller.ts');
const { recordRefusals } = await importBlock(GUIDE, 'refusal-records.ts');

const subscription = { start: new Date(Date.now() - 1000), end: new Date(Date.now() + 15 * 86_400_000) };
const [free, pro] = [{ token: 'free' }, { token: 'pro' }];

/** The bearer value names the plan. */
const authentication = {
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    if (request.url === '/signup') return true;
    const name = request.headers.authorization?.slice('Bearer '.length);
    if (!PLANS[name]) throw new UnauthorizedException();
    request.user = { id: name, organisation: { id: `${name}-org`, plan: PLANS[name], subscription } };
    return true;
  },
};

const model = {
  async ask(maxTokens) {
    if (maxTokens === 13) throw new BadGatewayException();
    return { text: 'Hello.', tokens: maxTokens * 0.625 };
  },
};

describe.each(ADAPTERS)("the guide's API on %s", (adapter) => {
  async function start() {
    const module = moduleOf({
      imports: [rateLimit],
      controllers: [PaidController, controllerOf({ 'POST /signup': [] })],
      providers: [{ provide: Model, useValue: model }],
    });
    const started = await startApp({ adapter, module, setup: (app) => app.useGlobalGuards(authentication) });
    started.testing.advance(0);
    return {
      ...started,
      complete: (maxTokens, init = pro) =>
        started.post('/completions', { ...init, body: { max_tokens: maxTokens } }),
      usage: async (name) => (await started.get('/usage', pro)).body.find(({ policy }) => policy === name),
    };
  }

  test("a public route works, and spends the address's budget as a 401 does", async () => {
    const { post, logs } = await start();
    const responses = [await post('/signup'), await post('/exports'), await post('/signup')];
    expect([responses.map((it) => [it.status, budgetOf(it)]), logs]).toEqual([
      [
        [201, '299/300'],
        [401, '298/300'],
        [201, '297/300'],
      ],
      [],
    ]);
  });

  test("customers see their own plan's rate, and spend nothing of their address's", async () => {
    const { post, limiter } = await start();
    const responses = await repeat(8, () => post('/exports', free));
    expect(responses.slice(3, 6).map(budgetOf)).toEqual(['1/5', '0/5', '0/5']);
    expect(responses[7].body.detail.message).toMatch(/^rate exceeded the limit of 5 requests per minute/);
    expect(budgetOf(await post('/exports', pro))).toBe('49/50');
    expect((await limiter.inspect('ip', '127.0.0.1')).remaining).toBe(300);
  });

  test('an answer costs what it used, a rejected body one token and a failure upstream none', async () => {
    const { complete, usage } = await start();
    expect([(await complete(500)).status, (await usage('ai')).used]).toEqual([201, 313]);
    expect(await statuses(20, () => complete('many'))).toEqual(Array(20).fill(400));
    expect((await complete(13)).status).toBe(502);
    expect(await usage('ai')).toEqual({
      policy: 'ai',
      unit: 'tokens',
      limit: 1_000_000,
      used: 333,
      remaining: 999_667,
      resetMs: expect.any(Number),
      period: { start: subscription.start.toISOString(), end: subscription.end.toISOString() },
    });
  });

  test('a max_tokens above the whole quota is told that no wait helps, and costs nothing', async () => {
    const { complete } = await start();
    expect(await complete(40_000, free)).toMatchObject({
      status: 429,
      headers: { 'x-should-retry': 'false' },
      body: {
        detail: {
          scope: 'ai',
          unit: 'tokens',
          retryable: false,
          message: expect.stringMatching(/10000 tokens.*not help/),
        },
      },
    });
    expect(budgetOf(await complete(100, free))).toBe('4/5');
  });

  test("support finds a customer's refusals in the log, and in the app's own table", async () => {
    const { post, limiter, summaries } = await start();
    const rows = [];
    const recording = recordRefusals(limiter, async (batch) => rows.push(...batch));
    await repeat(6, () => post('/exports', free));
    expect(summaries).toContain(
      `Refused 1 request by policy 'rate': 1 x ${limiter.subjectOf('rate', 'free-org')} (5 per minute).`,
    );
    expect(summaries.join()).not.toContain('free');
    await until(() => rows.length > 0).finally(() => recording.unsubscribe());
    expect(rows).toMatchObject([
      { organisationId: 'free-org', route: 'POST /exports', policy: 'rate', limit: 5 },
    ]);
  });
});
