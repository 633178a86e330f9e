import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { get } from 'node:http';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import express from 'express';
import { minutes, RateLimitModule } from 'nestjs-scoped-rate-limit';
import { useBrowser } from '../dashboard/support/browser.js';
import { onTestEnd } from '../faults/support/cleanup.js';
import { repeat, statuses, until } from '../support/http.js';
import { ItemsController, startWith, tally } from './support/api.js';
import { buildDir, importRecipe, recipe } from './support/page.js';

const newPage = useBrowser();

const site = buildDir();
writeFileSync(join(site, 'index.html'), '<!doctype html><link rel="icon" href="data:,"><title>App</title>');
writeFileSync(join(site, 'subscribe.js'), recipe('subscribe.js'));

/** Every request is Ann's, as if by her session cookie. */
function setup(app) {
  app.enableCors();
  app.use(express.static(site));
  app.use((request, _response, next) => ((request.user = { id: 'ann' }), next()));
}

async function open(url) {
  const page = await newPage();
  await page.goto(url);
  return page;
}

describe('Browser front ends', () => {
  /** Makes one page's 20 calls to another origin, each with a preflight. Gives their statuses and waits. */
  const click = (page, api) =>
    page.evaluate((api) => {
      const call = async () => {
        const response = await fetch(`${api}/items?${Math.random()}`, { headers: { 'x-app': 'wiki' } });
        await response.text();
        return `${response.status} ${response.headers.get('retry-after')}`;
      };
      return Promise.all(Array.from({ length: 20 }, call));
    }, api);

  async function pagesUntilRefused(rateLimit, pages) {
    const { url, port } = await startWith(rateLimit, { setup });
    const page = await open(`http://dashboard.test:${port}`);
    const served = await repeat(pages, () => click(page, url));
    return [tally(served.flat()), tally(await click(page, url))];
  }

  test('the default refuses the seventh page, and another origin can read the wait', async () => {
    expect(await pagesUntilRefused(RateLimitModule.forRoot(), 6)).toEqual([
      { '200 null': 120 },
      { '429 60': 20 },
    ]);
  });

  test('the recipe serves 30 pages a minute to a user', async () => {
    const { rateLimit } = await importRecipe('browser-limits.ts');
    expect(await pagesUntilRefused(rateLimit, 30)).toEqual([{ '200 null': 600 }, { '429 60': 20 }]);
  });
});

describe('Server-sent events', () => {
  async function start(...edits) {
    const { rateLimit, EventsController } = await importRecipe('events.controller.ts', ...edits);
    return startWith(rateLimit, { controllers: [EventsController, ItemsController], setup });
  }

  /** A stream of another of Ann's devices. */
  async function stream(url) {
    const request = get(`${url}/events`, { agent: false });
    onTestEnd(() => request.destroy());
    const [response] = await once(request, 'response');
    return { status: response.statusCode, close: () => request.destroy() };
  }

  const firstOutcome = (page) =>
    page.evaluate(
      () =>
        new Promise((resolve) => {
          const source = new EventSource('/events');
          source.onmessage = ({ data }) => resolve(data);
          source.onerror = () =>
            resolve(source.readyState === EventSource.CLOSED ? 'closed' : 'reconnecting');
        }),
    );

  test.each([
    ['closes a stream that shares it', [['@RateLimit({ ip: 120, token: 30 })', '']], 'closed'],
    ['leaves the stream of the recipe alone', [], '{"tick":0}'],
  ])('a budget that other requests have used up %s', async (_name, edits, outcome) => {
    const { url, get } = await start(...edits);
    const page = await open(url);
    expect(tally(await statuses(121, () => get('/items')))).toEqual({ 200: 120, 429: 1 });
    expect(await firstOutcome(page)).toBe(outcome);
  });

  test('a sixth stream is closed for good, and subscribe() gets in once another has ended', async () => {
    const { url, limiter, logs } = await start();
    const others = await repeat(5, () => stream(url));
    expect(tally(others.map(({ status }) => status))).toEqual({ 200: 5 });
    const page = await open(url);
    expect(await firstOutcome(page)).toBe('closed');

    const refusals = [];
    limiter.events$.subscribe(({ type }) => type === 'refused' && refusals.push(performance.now()));
    await page.evaluate(`import('/subscribe.js').then(({ subscribe }) => {
      window.unsubscribe = subscribe('/events', ({ data }) => (document.title = data));
    })`);
    await until(() => refusals.length >= 2, 60_000);
    expect(refusals[1] - refusals[0]).toBeGreaterThanOrEqual(990);
    others[0].close();
    await page.waitForFunction(() => document.title.includes('tick'));

    const freeSlots = async () => (await limiter.inspect('streams', 'ann')).remaining;
    expect(await freeSlots()).toBe(0);
    await page.evaluate('unsubscribe()');
    await until(async () => (await freeSlots()) === 1);
    expect(logs).toEqual([]);
  });

  test('the 503 of maintenance closes a stream too', async () => {
    const { url, limiter } = await start();
    const page = await open(url);
    limiter.setMaintenance(true, { expiresInMs: minutes(1) });
    expect(await firstOutcome(page)).toBe('closed');
  });
});
