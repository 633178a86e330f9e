import { describe, expect, test } from '@jest/globals';
import { Body, Controller, Post, UnauthorizedException } from '@nestjs/common';
import { loginPolicies, RateLimitModule } from 'nestjs-scoped-rate-limit';
import { repeat, statuses } from '../support/http.js';
import { startWith, tally } from './support/api.js';
import { importRecipe } from './support/page.js';

describe('budgets', () => {
  /** The bearer value `acme.1` is user 1 of the tenant acme. */
  function authenticate(request, _response, next) {
    const [, tenantId, id] = /^Bearer (\w+)\.(\d+)$/.exec(request.headers.authorization) ?? [];
    if (id) request.user = { tenantId, id };
    next();
  }

  async function start(...edits) {
    const { rateLimit } = await importRecipe('tenant-limits.ts', ...edits);
    const { get } = await startWith(rateLimit, { setup: (app) => app.use(authenticate) });
    return async (count, tenant, id) =>
      tally(
        await statuses(count, () => get('/items', { token: `${tenant}.${id}`, from: `127.0.0.${id + 1}` })),
      );
  }

  test("a tenant's users share 600 requests, and other tenants keep theirs", async () => {
    const call = await start();
    expect(await repeat(5, (n) => call(121, 'acme', n + 1))).toEqual(Array(5).fill({ 200: 120, 429: 1 }));
    expect([await call(1, 'acme', 6), await call(1, 'globex', 1)]).toEqual([{ 429: 1 }, { 200: 1 }]);
  }, 120_000);

  test('without the credential, users with the same id in two tenants share a limit', async () => {
    const call = await start(['credential:', '// credential:']);
    expect([await call(120, 'acme', 1), await call(1, 'globex', 1)]).toEqual([{ 200: 120 }, { 429: 1 }]);
  });
});

const { perTenant } = await importRecipe('tenant-login.ts');

// test/vendure runs the other half of the block, perEndpoint.
describe('logins', () => {
  const [ANN, HOME] = ['ann@example.com', '203.0.113.1'];
  const HOSTS = ['acme.example', 'ACME.example:443', 'www.acme.example.'];
  const stranger = (n) => `198.51.100.${n + 1}`;
  const tenantIdOf = ({ hostname }) =>
    hostname
      .toLowerCase()
      .replace(/^www\./, '')
      .split('.')[0];

  @Controller('auth')
  class AuthController {
    @Post('login') login(@Body() { password }) {
      if (password !== 'right') throw new UnauthorizedException();
    }
  }

  /** Starts an app, and sends 60 wrong passwords for Ann's account at acme, each from another IP address. */
  async function afterBruteForce(policies) {
    const rateLimit = RateLimitModule.forRoot({ policies, proxies: 1 });
    const { post, limiter } = await startWith(rateLimit, { controllers: [AuthController] });
    const attempt = async (host, address, password) => {
      const headers = { host, 'x-forwarded-for': address };
      return (await post('/auth/login', { headers, body: { email: ANN, password } })).status;
    };
    await attempt('globex.example', HOME, 'right');
    const guesses = await repeat(60, (n) => attempt(HOSTS[n % 3], stranger(n), 'wrong'));
    return { attempt, limiter, checked: tally(guesses)[401] };
  }

  test('without the tenant, brute force at one locks the account at another', async () => {
    const { attempt } = await afterBruteForce(loginPolicies({ route: 'POST /auth/login', field: 'email' }));
    expect(await attempt('globex.example', stranger(0), 'right')).toBe(429);
  });

  test('with the raw Host, each spelling is a fresh budget', async () => {
    expect((await afterBruteForce(perTenant(({ headers }) => headers.host))).checked).toBe(60);
  });

  test('the recipe keeps tenants apart, under every spelling of their hosts', async () => {
    const { attempt, limiter, checked } = await afterBruteForce(perTenant(tenantIdOf));
    expect(checked).toBe(50);
    expect(await attempt('globex.example', stranger(0), 'right')).toBe(201);
    expect(await attempt('acme.example', HOME, 'right')).toBe(429);

    await limiter.unlockLogin(`acme:${ANN}`, { headers: {}, socket: { remoteAddress: HOME } });
    expect(await attempt('acme.example', HOME, 'right')).toBe(201);
  });
});
