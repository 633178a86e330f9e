import { describe, expect, test } from '@jest/globals';
import { Body, Controller, Post, UnauthorizedException } from '@nestjs/common';
import { days, loginPolicies, memoryStore } from 'nestjs-scoped-rate-limit';
import { ADAPTERS, startApp } from '../../support/app.js';
import { repeat, statuses } from '../../support/http.js';

const [ANN, HOME] = ['ann@example.com', '203.0.113.1'];
const stranger = (n) => `198.51.100.${n + 1}`;
const checked = (list) => list.filter((status) => status === 401).length;
const FORM = { 'content-type': 'application/x-www-form-urlencoded' };

@Controller('auth')
class Auth {
  @Post('login') login(@Body() { password }) {
    if (password !== 'right') throw new UnauthorizedException();
  }
}

async function start(login, { adapter, ...options } = {}) {
  const policies = loginPolicies({ route: 'POST /auth/login', ...login });
  const started = await startApp({
    adapter,
    controllers: [Auth],
    options: { policies, proxies: 1, ...options },
  });
  started.testing.advance(0);
  const attempt = (address, body, headers) =>
    started.post('/auth/login', { body, headers: { 'x-forwarded-for': address, ...headers } });
  return { ...started, attempt };
}

const nested = (value, depth) => (depth === 0 ? value : [nested(value, depth - 1)]);

describe('with no field', () => {
  test('200 IP addresses get 50 guesses at an email', async () => {
    const { attempt } = await start();
    expect(checked(await statuses(200, (n) => attempt(stranger(n), { email: ANN })))).toBe(50);
  });

  test('each usual name is the account, whatever decoy is in another', async () => {
    const names = [
      'username',
      'userName',
      'user_name',
      'Email',
      'emailAddress',
      'login',
      'user',
      'identifier',
      'phone',
    ];
    const bodies = [
      ...names.map((name) => ({ loginId: `decoy ${name}`, [name]: ANN })),
      { account: ANN },
      { user: { email: ANN } },
      { data: { attributes: { email: ANN } } },
    ];
    const { attempt } = await start({ perAccount: { limit: bodies.length } });
    expect(checked(await statuses(bodies.length, (n) => attempt(stranger(n), bodies[n])))).toBe(
      bodies.length,
    );
    expect((await attempt(HOME, { email: ANN })).status).toBe(429);
  });

  test.each([
    ['a tenant', (email) => [{ account: 'acme', email }]],
    ['a flag', (email) => [{ login: true, email }]],
    ['a device', (email) => [{ device: { identifier: 'com.example.app' }, email }]],
    ['a button', (email) => [`login=Entrar&email=${email}`, FORM]],
  ])('%s that all clients send is no account', async (_name, requestOf) => {
    const { attempt } = await start({ perAccount: { limit: 2 } });
    expect(checked(await statuses(4, (n) => attempt(stranger(n), ...requestOf(`user${n}`))))).toBe(4);
  });
});

test("a name in lists spends its account's budget, up to the depth at which it is refused", async () => {
  const { attempt } = await start({ field: 'email', perAccount: { limit: 33 } });
  expect(checked(await statuses(33, (n) => attempt(stranger(n), { email: nested('ann', n) })))).toBe(33);
  expect((await attempt(HOME, { email: 'ann' })).status).toBe(429);
  expect((await attempt(HOME, { email: nested('ann', 33) })).status).toBe(400);
});

test.each(ADAPTERS)(
  'on %s, input past a limit gets a 400 with its cause each time, but not in a dry run',
  async (adapter) => {
    const { attempt, limiter, logs } = await start({ field: 'email' }, { adapter });
    for (const [email, message] of [
      ['a'.repeat(513), 'The account name is longer than 512 characters.'],
      [nested('ann', 40), 'The login is nested more than 32 levels deep.'],
      [Array(10_001).fill('a'), 'The login has more than 10000 values.'],
    ]) {
      for (const { status, headers, body } of await repeat(7, () => attempt(HOME, { email })))
        expect([status, body.message, headers['retry-after']]).toEqual([400, message, undefined]);
    }
    limiter.setEnforcement('shadow');
    expect([(await attempt(HOME, { email: 'a'.repeat(513) })).status, logs]).toEqual([401, []]);
  },
);

test('josé and jose share their failures, but not a known IP address', async () => {
  const { attempt, limiter } = await start({ field: 'email', perAccount: { limit: 4 } });
  await attempt(HOME, { email: 'josé', password: 'right' });
  const spellings = ['jose', 'JOSÉ', 'jose\u0301', 'jøs\u200be', 'josè'];
  expect(await statuses(5, (n) => attempt(stranger(n), { email: spellings[n] }))).toEqual([
    401, 401, 401, 401, 429,
  ]);
  expect(await statuses(2, (n) => attempt(HOME, { email: ['jose', 'josé'][n] }))).toEqual([429, 401]);
  expect(await limiter.inspect('login', `José ${HOME}`)).toMatchObject({ remaining: 4 });
  await limiter.reset('login-account', 'José');
  expect((await attempt(stranger(9), { email: 'jose' })).status).toBe(401);
});

test('a full memory store keeps failure counts, after 1,200 users have logged in over three days', async () => {
  const { attempt, testing, limiter } = await start(
    { field: 'email' },
    { store: memoryStore({ maxKeys: 1000 }) },
  );
  for (let n = 0; n < 1200; n++) {
    const request = { headers: {}, socket: { remoteAddress: `10.0.${n >> 8}.${n & 255}` } };
    if (n % 4 === 0) await attempt(request.socket.remoteAddress, { email: `user${n}`, password: 'right' });
    else await limiter.unlockLogin(`user${n}`, request);
    testing.advance(days(3) / 1200);
  }
  const guesses = await statuses(300, (n) => attempt(stranger(n % 5), { email: `victim${n % 5}` }));
  expect(checked(guesses)).toBe(25);
});
