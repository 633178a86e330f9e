import { createPublicKey, verify } from 'node:crypto';
import { describe, expect, it } from '@jest/globals';
import { createRateLimitedFetch } from 'nestjs-scoped-rate-limit/client';
import { ADAPTERS } from '../support/app.js';
import { BACKOFFICE_KEY } from './support/caller.js';
import { startSample } from './support/sample.js';

const ORDER = { customerId: 1, amountCents: 4990 };

describe.each(ADAPTERS)('the billing API on %s', (ADAPTER) => {
  async function start(setup = undefined) {
    const api = await startSample({ ADAPTER }, { setup });
    const token = await api.tokenOf('acme');
    return {
      ...api,
      token,
      charge: (init) => api.post('/v1/charges', { token, body: ORDER, ...init }),
      charges: async () => (await api.get('/v1/charges', { token })).body.items,
    };
  }

  it('signs tokens that its JWKS verifies, and publishes no private part', async () => {
    const api = await start();
    const [jwk] = (await api.get('/v1/.well-known/jwks.json')).body.keys;
    const [header, claims, signature] = api.token.split('.');
    const key = { key: createPublicKey({ format: 'jwk', key: jwk }), dsaEncoding: 'ieee-p1363' };

    expect(Object.keys(jwk).sort()).toEqual(['alg', 'crv', 'kid', 'kty', 'use', 'x', 'y']);
    expect(JSON.parse(Buffer.from(header, 'base64url'))).toMatchObject({ alg: 'ES256', kid: jwk.kid });
    expect(
      verify('sha256', Buffer.from(`${header}.${claims}`), key, Buffer.from(signature, 'base64url')),
    ).toBe(true);
  });

  it('accepts a token only where the signing seed is the same', async () => {
    const { token } = await start();

    expect((await (await startSample()).customer(token)).status).toBe(200);
    expect((await (await startSample({ SIGNING_SEED: 'another' })).customer(token)).status).toBe(401);
  });

  it('gives no token for wrong credentials', async () => {
    const api = await start();
    const responses = [
      await api.login({ body: { email: 'demo@example.com', password: 'wrong' } }),
      await api.login({ body: { email: 'nobody@example.com', password: 'demo-password' } }),
      await api.post('/v1/auth/token', { body: { clientId: 'acme', clientSecret: 'demo-secret-globex' } }),
      await api.login({ body: undefined }),
    ];

    expect(responses.map(({ status }) => status)).toEqual([401, 401, 401, 400]);
  });

  it('charges once when the first response is lost and the client repeats the call', async () => {
    let answered = 0;
    const loseFirstCharge = (request, response) => {
      if (request.method !== 'POST' || request.url !== '/v1/charges' || answered++ > 0) return;
      // The handler has run by the time that the response is written.
      response.end = () => response.destroy();
    };
    const api = await start((app) => app.getHttpServer().prependListener('request', loseFirstCharge));
    const chargesAtRetry = [];
    const client = createRateLimitedFetch({
      generateIdempotencyKey: true,
      baseDelayMs: 1,
      async fetch(...request) {
        chargesAtRetry.push(await api.charges());
        return fetch(...request);
      },
    });

    const response = await client(`${api.url}/v1/charges`, {
      method: 'POST',
      headers: { authorization: `Bearer ${api.token}`, 'content-type': 'application/json' },
      body: JSON.stringify(ORDER),
    });
    const charge = await response.json();
    expect(response.status).toBe(201);
    expect(chargesAtRetry).toEqual([[], [charge]]);
    expect(await api.charges()).toEqual([charge]);
  });

  it('charges each time without a key, and keeps the keys of merchants apart', async () => {
    const api = await start();
    const headers = { 'idempotency-key': 'order-1' };
    const responses = [
      await api.charge(),
      await api.charge(),
      await api.charge({ headers }),
      await api.charge({ headers, token: await api.tokenOf('globex') }),
    ];

    expect(new Set(responses.map(({ body }) => body.id)).size).toBe(4);
    expect(await api.charges()).toHaveLength(3);
  });

  it('refuses a key reused for another charge, a bad amount and an unknown customer', async () => {
    const api = await start();
    const headers = { 'idempotency-key': 'order-1' };
    await api.charge({ headers });

    expect((await api.charge({ headers, body: { ...ORDER, amountCents: 1 } })).status).toBe(422);
    expect((await api.charge({ body: { ...ORDER, amountCents: 1.5 } })).body.message).toMatch(/^amountCents/);
    expect((await api.charge({ body: { ...ORDER, customerId: 999 } })).status).toBe(404);
    expect(await api.charges()).toHaveLength(1);
  });

  it('pages through every customer once, a migrated one included', async () => {
    const api = await start();
    await api.post('/v1/internal/migration/customers', {
      headers: BACKOFFICE_KEY,
      body: { name: 'Initech' },
    });
    const pages = [];
    for (let next = '/v1/customers?limit=100'; next !== null; next = pages.at(-1).next) {
      pages.push((await api.get(next, { token: api.token })).body);
    }

    expect(pages.map(({ items }) => items.length)).toEqual([100, 100, 51]);
    expect(pages.flatMap(({ items }) => items.map(({ id }) => id))).toEqual(
      Array.from({ length: 251 }, (_, index) => index + 1),
    );
  });

  it("shows a charge as paid in the portal once the bank says so, and on nobody else's word", async () => {
    const api = await start();
    const body = { chargeId: (await api.charge()).body.id };
    const balanceAfterWebhook = async (key) => {
      await api.post('/v1/internal/webhooks/bank', { body, headers: { 'x-bank-key': key } });
      return (await api.get('/v1/internal/portal/balance', { token: api.token })).body;
    };

    expect(await balanceAfterWebhook('wrong')).toEqual({ pendingCents: 4990, paidCents: 0 });
    expect(await balanceAfterWebhook('demo-bank-key')).toEqual({ pendingCents: 0, paidCents: 4990 });
  });
});
