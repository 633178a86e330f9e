import { expect, it } from '@jest/globals';
import { USERS } from '../../sample-app/auth/accounts.js';
import { repeat, until } from '../support/http.js';
import { eitherAddress, limitHeaders, tally, xRateLimit } from './support/caller.js';
import { onEveryPlatform } from './support/sample.js';

const PUBLIC_API = [
  '/api/1/establishment/7/clients',
  '/api/2/business/b1/integrations/products',
  '/api/1/business/b2/integrations/sales',
  '/api/1/business/b1/exports/sales',
  '/api/1/business/b1/reports/financial',
];
const [CLIENTS] = PUBLIC_API;

async function expectRefusal(call, limit, wait = 60) {
  const before = Date.now() / 1000;
  const response = await call();
  const { 'x-ratelimit-reset': reset, ...others } = limitHeaders(response);

  expect([response.status, response.body]).toEqual([429, { message: 'Too Many Attempts.' }]);
  expect(others).toEqual({ ...xRateLimit(limit, 0), 'retry-after': `${wait}` });
  expect(response.headers['cache-control']).toBe('no-store');
  expect(reset).toMatch(/^\d+$/);
  expect(Number(reset)).toBeGreaterThanOrEqual(before + wait);
  expect(Number(reset)).toBeLessThanOrEqual(Math.ceil(Date.now() / 1000) + wait);
}

onEveryPlatform('the laravel profile', { PROFILE: 'laravel' }, (startSample) => {
  async function start() {
    const api = await startSample();
    const newToken = async () => (await api.post('/api/users/login', { body: USERS[0] })).body.accessToken;
    const token = await newToken();
    return { ...api, newToken, call: (path, init) => api.get(path, { token, ...init }) };
  }

  it('allows a bearer value 120 calls over the whole public API, from any address', async () => {
    const api = await start();
    const responses = await repeat(120, (index) =>
      api.call(PUBLIC_API[index % PUBLIC_API.length], { from: eitherAddress(index) }),
    );

    expect(responses.map((response) => [response.status, limitHeaders(response)])).toEqual(
      responses.map((_, index) => [200, xRateLimit(120, 119 - index)]),
    );
    for (const path of PUBLIC_API) await expectRefusal(() => api.call(path, { from: '127.0.0.9' }), 120);
    expect((await api.call('/api/sales')).status).toBe(200);
  });

  it('does not count the address on the public API', async () => {
    const api = await start();
    const tokens = [await api.newToken(), await api.newToken()];

    expect(await tally(240, (index) => api.get(CLIENTS, { token: tokens[index % 2] }))).toEqual({ 200: 240 });
  });

  it.each([
    ['an invalid', 'junk'],
    ['a missing', undefined],
  ])('counts %s token before it is validated', async (_kind, token) => {
    const api = await start();
    const call = (from) => api.get(CLIENTS, { token, from });

    expect(limitHeaders(await call())).toEqual(xRateLimit(120, 119));
    expect(await tally(119, (index) => call(eitherAddress(index)))).toEqual({ 401: 119 });
    await expectRefusal(() => call('127.0.0.9'), 120);
    expect((await api.get(CLIENTS, { token: 'other-junk' })).status).toBe(401);
    expect((await api.call(CLIENTS)).status).toBe(200);
  });

  it('counts any Authorization without a bearer value as a missing token', async () => {
    const api = await start();
    const values = ['Basic abc', 'Bearer', 'Bearer ,x', 'Bearerx'];
    const responses = await repeat(4, (index) =>
      api.get(CLIENTS, { headers: { authorization: values[index] } }),
    );

    expect(responses.map(limitHeaders)).toEqual([119, 118, 117, 116].map((left) => xRateLimit(120, left)));
  });

  it('stops an address that rotates junk tokens after 200 401s, and counts nothing else against it', async () => {
    const api = await start();
    await repeat(20, () => api.call(CLIENTS));
    await until(async () => (await api.limiter.inspect('unauthorized', '127.0.0.1')).remaining === 200);

    const responses = await repeat(200, (index) => api.get(CLIENTS, { token: `junk-${index}` }));
    expect(new Set(responses.map(({ status }) => status))).toEqual(new Set([401]));
    // The headers are those of the budget with least left: first the value's, then the address's.
    expect(limitHeaders(responses[0])).toEqual(xRateLimit(120, 119));
    expect(limitHeaders(responses[150])).toEqual(xRateLimit(200, 49));
    await expectRefusal(() => api.get(CLIENTS, { token: 'junk-200' }), 200);
    await expectRefusal(() => api.call(CLIENTS), 200);
    expect((await api.call(CLIENTS, { from: '127.0.0.2' })).status).toBe(200);
  });

  it('allows 30 calls to a session route for each URL and address', async () => {
    const api = await start();

    expect(await tally(30, () => api.call('/api/sales/1'))).toEqual({ 200: 30 });
    await expectRefusal(() => api.call('/api/sales/1'), 30);
    await expectRefusal(async () => api.call('/api/sales/1?page=2', { token: await api.newToken() }), 30);
    const others = [
      await api.call('/api/sales/2'),
      await api.call('/api/sales'),
      await api.call('/api/sales/1', { from: '127.0.0.2' }),
    ];
    expect(others.map(limitHeaders)).toEqual(others.map(() => xRateLimit(30, 29)));
  });

  it('allows 20 calls to each export, resume or extract route, for each address', async () => {
    const api = await start();

    for (const path of ['/api/sales/export', '/api/sales/resume', '/api/financial/extract']) {
      expect(await tally(20, () => api.call(path))).toEqual({ 200: 20 });
      await expectRefusal(() => api.call(path), 20);
      expect(limitHeaders(await api.call(path, { from: '127.0.0.2' }))).toEqual(xRateLimit(20, 19));
    }
  });

  it('limits the cash flow by its own named policy, in a sliding window', async () => {
    const api = await start();
    const cashflow = () => api.call('/api/financial/cashflow/by');
    await repeat(3, cashflow);
    api.testing.advance(40_000);

    expect(await tally(7, cashflow)).toEqual({ 200: 7 });
    await expectRefusal(cashflow, 10, 20);
    expect(await api.limiter.inspect('cashflow', '127.0.0.1')).toMatchObject({ allowed: false, limit: 10 });
    api.testing.advance(20_000);
    expect(await tally(4, cashflow)).toEqual({ 200: 3, 429: 1 });
  });

  it.each(['/api/users/login', '/api/user/login'])('leaves %s exempt', async (path) => {
    const api = await start();
    const responses = await repeat(35, () => api.post(path, { body: USERS[0] }));

    expect(responses.map((it) => [it.status, limitHeaders(it)])).toEqual(responses.map(() => [200, {}]));
  });
});
