import { execFileSync } from 'node:child_process';
import { afterAll, beforeAll, describe, expect, it, jest } from '@jest/globals';
import { chromium } from 'playwright-core';
import { ADAPTERS } from '../support/app.js';
import { repeat } from '../support/http.js';
import { startSample } from './support/sample.js';

jest.setTimeout(120_000);
let browser;

beforeAll(async () => {
  const executablePath = execFileSync('sh', ['-c', 'command -v chromium'], { encoding: 'utf8' }).trim();
  browser = await chromium.launch({ executablePath, args: ['--disable-quic'] });
});
afterAll(() => browser?.close());

describe.each(ADAPTERS)('Swagger UI on %s', (ADAPTER) => {
  it("shows an operation's limits, and gets its 429 when it is tried", async () => {
    const api = await startSample({ ADAPTER });
    await repeat(10, () => api.login());
    const page = await browser.newPage();
    const errors = [];
    page.on('pageerror', (error) => errors.push(error));
    page.setDefaultTimeout(60_000);

    await page.goto(`${api.url}/docs`);
    const login = page.locator('.opblock', { hasText: '/v1/auth/login' });
    await login.locator('.opblock-summary-control').click();
    expect(await login.locator('tr[data-code="429"]').innerText()).toMatch(/ip: 10 per 60 s[^]*Retry-After/);

    await login.getByRole('button', { name: 'Try it out' }).click();
    await login.getByRole('button', { name: 'Execute' }).click();
    expect(await login.locator('.live-responses-table').innerText()).toMatch(/429[^]*Origem excedeu/);
    expect(errors).toEqual([]);
    await page.close();
  });
});

it.each(['scoped', 'laravel', 'ietf'])(
  'documents a 429 on exactly the limited operations of the %s profile',
  async (PROFILE) => {
    const api = await startSample({ PROFILE });
    const { paths } = (await api.get('/v1/openapi.json')).body;
    const documented = Object.entries(paths).flatMap(([path, item]) =>
      Object.keys(item)
        .filter((method) => item[method].responses[429])
        .map((method) => `${method.toUpperCase()} ${path.replace(/\{(\w+)\}/g, ':$1')}`),
    );

    expect(documented.sort()).toEqual(
      api.limiter
        .routeTable()
        .match(/^\w+ \S+(?= +\w+: \d)/gm)
        .sort(),
    );
  },
);
