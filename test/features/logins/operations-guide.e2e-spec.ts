import { describe, expect, test } from '@jest/globals';
import { Body, Controller, Get, Post } from '@nestjs/common';
import { loginPolicies, redisStore } from 'nestjs-scoped-rate-limit';
import { startApp } from '../../support/app.js';
import { importBlock } from '../../support/docs.js';
import { repeat } from '../../support/http.js';
import { startRedis } from '../../support/redis.js';
import { useStores } from '../../support/stores.js';

const { unlock } = await importBlock('docs/guides/protecting-logins.md', 'support-unlock.ts');
const closed = await importBlock('docs/outages.md', 'closed-logins.ts');
const stores = useStores();

@Controller()
class App {
  @Post('auth/login') login(@Body() { password }) {
    return { ok: password === 'right' };
  }
  @Get('other') other() {}
}

async function start(options) {
  const started = await startApp({ controllers: [App], options: { proxies: 1, ...options } });
  const logIn = async (ip, password) => {
    const body = { email: 'ann@example.com', password };
    return (await started.post('/auth/login', { headers: { 'x-forwarded-for': ip }, body })).status;
  };
  return { ...started, logIn };
}

describe.each(stores)('with the %s store', (_name, store) => {
  test.each(['203.0.113.1', '2001:db8:1:2::3'])(
    "the guide's unlock by support clears all three limits for a user at %s",
    async (ip) => {
      const limits = { perAddress: { limit: 5 }, perAccount: { limit: 5 } };
      const policies = loginPolicies({ route: 'POST /auth/login', field: 'email', ...limits });
      const { logIn, limiter } = await start({ policies, store: store() });
      await repeat(5, () => logIn(ip, 'wrong'));
      expect(await logIn(ip, 'right')).toBe(429);
      await unlock(limiter, 'Ann@Example.com', ip);
      expect(await logIn(ip, 'right')).toBe(201);
    },
  );
});

test("with the outage page's policies, only logins fail closed", async () => {
  const server = await startRedis();
  const { logIn, get } = await start({ policies: closed.policies, store: redisStore(server.url) });
  try {
    expect(await logIn('203.0.113.1', 'right')).toBe(201);
  } finally {
    await server.stop();
  }
  expect([await logIn('203.0.113.1', 'right'), (await get('/other')).status]).toEqual([503, 200]);
});
