import { describe, expect, it } from '@jest/globals';
import { USERS } from '../../sample-app/auth/accounts.js';
import { ADAPTERS } from '../support/app.js';
import { repeat, until } from '../support/http.js';
import { startRedis } from '../support/redis.js';
import { limitHeaders } from './support/caller.js';
import { onEveryPlatform, startSample } from './support/sample.js';

const V1_LOGIN = { path: '/v1/auth/login', policy: 'ip', limit: 10 };

/** For each profile, a limited request that needs no token, and the body of its 503. */
const PROFILES = {
  scoped: {
    ...V1_LOGIN,
    body: (wait) => ({
      detail: {
        code: 'service_unavailable',
        scope: 'service',
        limit_rpm: 0,
        retry_after_seconds: wait,
        message: `Servico temporariamente indisponivel. Aguarde ${wait}s antes de retentar.`,
      },
    }),
  },
  laravel: {
    path: '/api/sales',
    policy: 'session',
    limit: 30,
    body: () => ({ message: 'Service Unavailable' }),
  },
  ietf: {
    ...V1_LOGIN,
    body: (wait) => ({
      type: 'https://iana.org/assignments/http-problem-types#temporary-reduced-capacity',
      title: 'Temporary Reduced Capacity',
      status: 503,
      detail: `The service cannot take this request now. Retry in ${wait} second${wait === 1 ? '' : 's'}.`,
      'violated-policies': [],
    }),
  },
};

describe.each(Object.keys(PROFILES))('the %s profile', (PROFILE) => {
  const { path, policy, limit, body } = PROFILES[PROFILE];
  const method = PROFILE === 'laravel' ? 'GET' : 'POST';
  const call = (api) => (method === 'GET' ? api.get(path) : api.post(path, { body: USERS[0] }));

  function expectOutage(response, leastWait, mostWait) {
    const wait = Number(response.headers['retry-after']);
    expect([response.status, response.body]).toEqual([503, body(wait)]);
    expect(wait).toBeGreaterThanOrEqual(leastWait);
    expect(wait).toBeLessThanOrEqual(mostWait);
    expect(response.headers['content-type']).toContain(PROFILE === 'ietf' ? '/problem+json' : '/json');
    expect(response.headers['cache-control']).toBe('no-store');
    expect(response.headers['x-ratelimit-reset']).toBeUndefined();
  }

  onEveryPlatform('running', { PROFILE }, (start) => {
    it('answers 503 with a jittered wait during maintenance, at no cost, and leaves exempt routes alone', async () => {
      const api = await start();
      await api.backoffice('maintenance', { on: true }, 'PUT');

      const responses = await repeat(limit + 20, () => call(api));
      for (const response of responses) expectOutage(response, 30, 36);
      expect(new Set(responses.map(({ headers }) => headers['retry-after'])).size).toBeGreaterThan(1);
      expect((await api.get('/v1/health')).status).toBe(200);

      await api.backoffice('maintenance', { on: false }, 'PUT');
      const budget = await api.limiter.inspect(policy, '127.0.0.1', { route: `${method} ${path}` });
      expect(budget.remaining).toBe(limit);
      expect((await call(api)).status).not.toBe(503);
    });

    it('answers 503 while it is full, and serves again once a request has ended', async () => {
      let release;
      const holdTheFirst = {
        async canActivate() {
          if (release === undefined) await new Promise((resolve) => (release = resolve));
          return true;
        },
      };
      const api = await start({ MAX_IN_FLIGHT: '1' }, { setup: (app) => app.useGlobalGuards(holdTheFirst) });
      const held = call(api);
      await until(() => release);

      expectOutage(await call(api), 1, 3);
      release();
      const { status } = await held;
      await until(async () => (await call(api)).status === status);
    });
  });

  it.each(ADAPTERS)('answers 503 on %s while Redis is down, if told to reject', async (ADAPTER) => {
    const redis = await startRedis();
    const env = { PROFILE, ADAPTER, REDIS_URL: redis.url, ON_STORE_FAILURE: 'reject' };
    const api = await startSample(env).finally(() => redis.stop());

    const response = await call(api);
    expectOutage(response, 2, 4);
    expect(Object.keys(limitHeaders(response))).toEqual(['retry-after']);
    expect((await api.get('/v1/health')).body).toEqual({ status: 'ok', store: 'down' });
  });
});
