import { describe, expect, test } from '@jest/globals';
import { Controller, Get, Inject, Req } from '@nestjs/common';
import { RateLimiter, SkipRateLimit } from 'nestjs-scoped-rate-limit';
import { startApp } from '../support/app.js';
import { budgetOf, controllerOf } from '../support/controllers.js';
import { repeat, statuses } from '../support/http.js';
import { useStores } from '../support/stores.js';

@Controller()
class UsagePage {
  constructor(@Inject(RateLimiter) readonly limiter) {}
  @Get('usage') @SkipRateLimit() async usage(@Req() request) {
    const [{ limit, remaining }] = await this.limiter.usage(request);
    return `${remaining}/${limit}`;
  }
}

describe.each(useStores())('with the %s store', (_name, store) => {
  async function start(policy) {
    const plan = { limit: Infinity };
    const started = await startApp({
      controllers: [controllerOf({ 'GET /a': [] }), UsagePage],
      options: { store: store(), policies: { plan: { by: 'ip', limit: () => plan.limit, ...policy } } },
    });
    started.testing.advance(0);
    return { ...started, plan };
  }

  test.each([
    ['a window', {}],
    ['a token bucket', { burst: 1 }],
    ['a quota', { period: 'month' }],
    ['slots', { concurrent: true }],
  ])(
    '%s whose limit is Infinity refuses nobody and shows no budget, until an override',
    async (_name, policy) => {
      const { get, limiter } = await start(policy);
      const responses = await repeat(3, () => get('/a'));
      expect(responses.map((it) => [it.status, budgetOf(it)])).toEqual(Array(3).fill([200, undefined]));
      await limiter.setOverride('plan', '127.0.0.1', { limit: 0 });
      expect((await get('/a')).status).toBe(429);
      expect(await limiter.inspect('plan', '127.0.0.1')).toMatchObject({ allowed: false, limit: 0 });
    },
  );

  test('what was used of a quota without a limit counts when it gets one', async () => {
    const { get, plan } = await start({ period: 'month' });
    await repeat(3, () => get('/a'));
    expect((await get('/usage')).body).toBe('Infinity/Infinity');
    plan.limit = 4;
    expect([(await get('/usage')).body, await statuses(2, () => get('/a'))]).toEqual(['1/4', [200, 429]]);
  });

  test('consume takes Infinity, and counts', async () => {
    const { limiter } = await start({});
    const consume = (limit) => limiter.consume('plan', '127.0.0.1', { limit, cost: 5 });
    expect(await consume(Infinity)).toMatchObject({ allowed: true, limit: Infinity, remaining: Infinity });
    expect(await consume(12)).toMatchObject({ allowed: true, remaining: 2 });
  });
});
