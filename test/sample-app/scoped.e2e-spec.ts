import { expect, it } from '@jest/globals';
import { CLIENTS } from '../../sample-app/auth/accounts.js';
import { repeat } from '../support/http.js';
import { BACKOFFICE_KEY, eitherAddress, limitHeaders, tally, xRateLimit } from './support/caller.js';
import { onEveryPlatform } from './support/sample.js';

function expectRefusal(response, scope, limit, wait) {
  const who = scope === 'ip' ? 'Origem' : 'Token';
  expect(response.status).toBe(429);
  expect(limitHeaders(response)).toEqual({ ...xRateLimit(limit, 0), 'retry-after': `${wait}` });
  expect(response.headers['cache-control']).toBe('no-store');
  expect(response.headers['content-type']).toMatch(/^application\/json/);
  expect(response.body).toEqual({
    detail: {
      code: 'rate_limit_exceeded',
      scope,
      limit_rpm: limit,
      retry_after_seconds: wait,
      message: `${who} excedeu o limite de ${limit} requisicoes por minuto. Aguarde ${wait}s antes de retentar.`,
    },
  });
}

onEveryPlatform('the scoped profile', { PROFILE: 'scoped' }, (start) => {
  it('allows an address 10 logins, 30 tokens and 120 other calls, in three separate budgets', async () => {
    const api = await start();
    const token = await api.tokenOf('acme');
    const budgets = [
      [10, () => api.login()],
      [30, () => api.post('/v1/auth/token', { body: CLIENTS[0] })],
      [120, (index) => api.get(index % 2 ? '/v1/customers' : '/v1/charges', { token })],
    ];

    for (const [limit, call] of budgets) {
      const responses = await repeat(limit, call);
      expect(responses.map((response) => [response.status, limitHeaders(response)])).toEqual(
        responses.map((_, index) => [200, xRateLimit(limit, limit - 1 - index)]),
      );
      expectRefusal(await call(0), 'ip', limit, 60);
    }
    expect((await api.login({ from: '127.0.0.2' })).status).toBe(200);
  });

  it('allows a token 120 calls, whichever address they come from and however often it is reissued', async () => {
    const api = await start();
    const token = await api.tokenOf('acme');

    expect(await tally(120, (index) => api.customer(token, eitherAddress(index)))).toEqual({ 200: 120 });
    expectRefusal(await api.customer(token, '127.0.0.2'), 'token', 120, 60);
    expectRefusal(await api.get('/v1/charges', { token, from: '127.0.0.9' }), 'token', 120, 60);
    expectRefusal(await api.customer(await api.tokenOf('acme')), 'token', 120, 60);
    expect((await api.customer(await api.tokenOf('globex'), '127.0.0.2')).status).toBe(200);
  });

  it("gives two tokens on one address a budget each, and the address's to share", async () => {
    const api = await start();
    const tokens = [await api.tokenOf('acme'), await api.tokenOf('globex')];

    expect(await tally(120, (index) => api.customer(tokens[index % 2]))).toEqual({ 200: 120 });
    for (const token of tokens) expectRefusal(await api.customer(token), 'ip', 120, 60);
    for (const id of ['acme', 'globex']) expect((await api.limiter.inspect('token', id)).remaining).toBe(60);
  });

  it("shows the address's budget even when the token has less left", async () => {
    const api = await start();
    const token = await api.tokenOf('acme');
    await repeat(5, () => api.customer(token, '127.0.0.2'));

    expect(limitHeaders(await api.customer(token))).toEqual(xRateLimit(120, 119));
  });

  it("answers an invalid credential with 401, at the address's cost and not the token's", async () => {
    const api = await start();
    const [header, claims] = (await api.tokenOf('acme')).split('.');
    const misSigned = [header, claims, (await api.tokenOf('globex')).split('.')[2]].join('.');

    const first = await api.customer(misSigned);
    expect([first.status, limitHeaders(first)]).toEqual([401, xRateLimit(120, 119)]);
    expect(await tally(119, (index) => api.customer([misSigned, undefined][index % 2]))).toEqual({
      401: 119,
    });
    expectRefusal(await api.customer(misSigned), 'ip', 120, 60);
    expect((await api.limiter.inspect('token', 'acme')).remaining).toBe(120);
  });

  it('slides its window: each login comes back a minute after it was spent', async () => {
    const api = await start();
    await repeat(4, () => api.login());
    api.testing.advance(45_000);
    await repeat(6, () => api.login());

    expectRefusal(await api.login(), 'ip', 10, 15);
    api.testing.advance(14_999);
    expectRefusal(await api.login(), 'ip', 10, 1);
    api.testing.advance(1);
    expect(await tally(4, () => api.login())).toEqual({ 200: 4 });
    expectRefusal(await api.login(), 'ip', 10, 45);
  });

  it('puts the headers on errors, unknown paths and unreadable bodies too', async () => {
    const api = await start();
    const token = await api.tokenOf('acme');
    const responses = [
      await api.get('/v1/customers/999', { token }),
      await api.get('/v1/nowhere'),
      await api.post('/v1/charges', { token, body: '{' }),
      await api.login({ body: {} }),
    ];

    expect(responses.map((response) => [response.status, limitHeaders(response)])).toEqual([
      [404, xRateLimit(120, 119)],
      [404, xRateLimit(120, 118)],
      [400, xRateLimit(120, 117)],
      [400, xRateLimit(10, 9)],
    ]);
  });

  it('serves the exempt routes without headers, to an address that is over its limit', async () => {
    const api = await start();
    const token = await api.tokenOf('acme');
    const charge = await api.post('/v1/charges', { token, body: { customerId: 1, amountCents: 100 } });
    expect(await tally(120, () => api.customer(token))).toEqual({ 200: 119, 429: 1 });

    const responses = [
      await api.get('/v1/health'),
      await api.get('/v1/openapi.json'),
      await api.get('/v1/.well-known/jwks.json'),
      await api.backoffice('routes', undefined, 'GET'),
      await api.get('/v1/internal/portal/balance', { token }),
      await api.post('/v1/internal/webhooks/bank', {
        headers: { 'x-bank-key': 'demo-bank-key' },
        body: { chargeId: charge.body.id },
      }),
      await api.post('/v1/internal/migration/customers', { headers: BACKOFFICE_KEY, body: { name: 'New' } }),
    ];
    expect(responses.map(({ status }) => status)).toEqual([200, 200, 200, 200, 200, 200, 201]);
    expect(responses.map(limitHeaders)).toEqual(responses.map(() => ({})));
  });

  it('names the real window, and the rate per minute, when the window is not a minute', async () => {
    const api = await start({ WINDOW_SECONDS: '10' });
    await api.limiter.consume('token', 'acme', { cost: 120 });

    expect((await api.customer(await api.tokenOf('acme'))).body).toEqual({
      detail: {
        code: 'rate_limit_exceeded',
        scope: 'token',
        limit_rpm: 720,
        retry_after_seconds: 10,
        message: 'Token excedeu o limite de 120 requisicoes por 10 segundos. Aguarde 10s antes de retentar.',
        limit: 120,
        window_seconds: 10,
      },
    });
  });
});
