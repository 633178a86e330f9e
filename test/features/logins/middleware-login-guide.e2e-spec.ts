import { describe, expect, test } from '@jest/globals';
import { toNodeHandler } from 'better-auth/node';
import { ADAPTERS, startApp } from '../../support/app.js';
import { createAuth } from '../../support/better-auth.js';
import { importBlock } from '../../support/docs.js';
import { statuses } from '../../support/http.js';

const GUIDE = 'docs/guides/protecting-logins.md';
const { limits } = await importBlock(GUIDE, 'middleware-login.ts');
const [ANN, HOME, RIGHT] = ['ann@example.com', '203.0.113.1', 'her own password'];

describe.each(ADAPTERS)("the guide's better-auth on %s", (adapter) => {
  async function start() {
    const auth = createAuth();
    await auth.api.signUpEmail({ body: { name: 'Ann', email: ANN, password: RIGHT } });
    const handler = toNodeHandler(auth);
    const setup = (app) => app.use((request, response) => handler(request, response));
    const { post, logs } = await startApp({ adapter, options: { ...limits, proxies: 1 }, setup });
    const attempt = (address, email, password = 'not her password') =>
      post('/api/auth/sign-in/email', { headers: { 'x-forwarded-for': address }, body: { email, password } });
    return { attempt, logs };
  }

  test('is counted by its account', async () => {
    const { attempt, logs } = await start();
    expect(await statuses(6, () => attempt(HOME, ANN))).toEqual([401, 401, 401, 401, 401, 429]);
    expect([(await attempt(HOME, 'eve@example.com')).status, logs]).toEqual([401, []]);
  });

  test("lets the owner in when neighbours have used up her IP address's budget", async () => {
    const { attempt } = await start();
    await attempt(HOME, ANN, RIGHT);
    const guesses = await statuses(31, (n) => attempt(HOME, `user${n}@example.com`));
    expect([guesses.at(-1), (await attempt(HOME, ANN, RIGHT)).status]).toEqual([429, 200]);
  });

  test('checks 50 guesses of many IP addresses, and lets the owner in', async () => {
    const { attempt } = await start();
    expect(await statuses(7, () => attempt(HOME, ANN, RIGHT))).toEqual(Array(7).fill(200));
    const guesses = await statuses(55, (n) => attempt(`198.51.100.${n}`, ANN));
    expect([guesses.lastIndexOf(401), (await attempt(HOME, ANN, RIGHT)).status]).toEqual([49, 200]);
  });
});
