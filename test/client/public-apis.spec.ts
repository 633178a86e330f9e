import { describe, expect, it } from '@jest/globals';
import { readFileSync } from 'node:fs';
import { parseRefusal } from '../../lib/client/index.js';
import { readLimits } from '../../lib/client/wire/readings.js';
import { runJob, statusOf } from './support/calls.js';
import { delay, LATENCY_MS, timed, timedClient, useMovedClock } from './support/clock.js';
import { DATE, PUBLIC_APIS } from './support/public-apis.js';
import { OK, serve } from './support/servers.js';

const POST = { method: 'POST' };
const client = (options) => timedClient({ random: () => 0, ...options });

/** The time from the first answer to the second request. */
const pauseMs = ({ sent }) => sent[1].at - sent[0].at - 2 * LATENCY_MS;
const statuses = ({ sent }) => sent.map(({ status }) => status);

useMovedClock();

describe.each(PUBLIC_APIS)('$api', ({ api, status = 429, budget, refusal, body, waitMs, limit, ...rest }) => {
  const refuse = [status, { date: DATE, ...budget, ...refusal }, body];

  it('gets its retry when it asks for it', async () => {
    const { url } = await serve(refuse, OK);
    const events = [];
    const fetch = client({ onRetry: (event) => events.push(event) });
    await fetch(url);
    expect([statuses(fetch), pauseMs(fetch)]).toEqual([[status, 200], waitMs]);
    expect(events).toMatchObject([{ kind: 'quota', status, refusal: { limit } }]);
  });

  if (api !== 'Stripe') {
    it('gets no second POST until then', async () => {
      const { url } = await serve(refuse, OK);
      const fetch = client();
      expect([await statusOf(fetch(url, POST)), await statusOf(fetch(url, POST))]).toEqual([status, 200]);
      expect(pauseMs(fetch)).toBe(waitMs);
    });
  }

  if (budget) {
    it('gets no call after the one that spent its budget', async () => {
      const { url } = await serve([200, { date: DATE, ...budget }], OK);
      const fetch = client();
      await runJob(2, 1, () => fetch(url));
      expect(pauseMs(fetch)).toBe(rest.pauseMs ?? waitMs);
    });
  }
});

it('the manual lists the same APIs', () => {
  const manual = readFileSync(new URL('../../docs/client.md', import.meta.url), 'utf8');
  const table = manual.split('\n## APIs\n')[1].split('\n## ')[0];
  const listed = [...table.matchAll(/^\| (\w+) /gm)].map(([, api]) => api);
  expect(listed).toEqual(['API', ...PUBLIC_APIS.map(({ api }) => api)]);
});

describe('a 429', () => {
  const tokens = (remaining) => ({
    'x-ratelimit-limit-tokens': '30000',
    'x-ratelimit-remaining-tokens': remaining,
    'x-ratelimit-reset-tokens': '58s',
  });

  it.each([
    ['only retry-after-ms', { 'retry-after-ms': '30250' }, 30_250],
    ['retry-after-ms and a rounded Retry-After', { 'retry-after-ms': '1200', 'retry-after': '2' }, 1200],
    ['only x-ratelimit-reset-requests', { 'x-ratelimit-reset-requests': '6m0s' }, 360_000],
    ['only X-RateLimit-Reset', { 'x-ratelimit-reset': '30' }, 30_000],
    ['too few tokens left', tokens('900'), 58_000],
    ['most tokens left', tokens('29000'), 500],
    ['the reset of a budget that has room', { 'x-ratelimit-remaining': '7', 'x-ratelimit-reset': '30' }, 500],
  ])('with %s is retried as told, or else after the backoff', async (_, headers, waitMs) => {
    const { url } = await serve([429, headers], OK);
    const fetch = client({ maxWaitMs: 600_000 });
    await fetch(url);
    expect(pauseMs(fetch)).toBe(waitMs);
  });
});

describe('a 403', () => {
  const left = (remaining) => ({ 'x-ratelimit-limit': '60', 'x-ratelimit-remaining': remaining });
  const secondary = [403, { ...left('41'), 'x-ratelimit-reset': '3000', 'retry-after': '2' }];

  it('with Retry-After is retried after it', async () => {
    const { url } = await serve(secondary, OK);
    const fetch = client();
    await fetch(url);
    expect([statuses(fetch), pauseMs(fetch)]).toEqual([[403, 200], 2000]);
  });

  it.each([
    ['to a POST', {}, POST],
    ['when 429 is not retried', { retryStatuses: [503] }, {}],
  ])('with Retry-After is returned %s, and holds the next call', async (_, options, init) => {
    const { url } = await serve(secondary, OK);
    const fetch = client(options);
    expect(await statusOf(fetch(url, init))).toBe(403);
    await fetch(url, init);
    expect(pauseMs(fetch)).toBe(2000);
  });

  it.each([
    ['no limit fields', {}],
    ['room left', { ...left('41'), 'x-ratelimit-reset': '30' }],
    ['none left, but no reset', left('0')],
    ['a reset alone', { 'x-ratelimit-reset': '30' }],
    ['Retry-After: 0', { ...left('41'), 'retry-after': '0' }],
    ['the last unit of an IETF policy', { ratelimit: '"ip";r=0;t=30' }],
  ])('with %s is about permission, and is returned', async (_, headers) => {
    const { url } = await serve([403, headers, { retry_after_seconds: 5 }], OK);
    const response = await client()(url);
    expect([response.status, await parseRefusal(response)]).toEqual([403, undefined]);
  });
});

describe("GitHub's secondary limit with no Retry-After", () => {
  const room = { 'x-ratelimit-limit': '5000', 'x-ratelimit-remaining': '41', 'x-ratelimit-reset': '3000' };
  const body = { message: 'You have exceeded a secondary rate limit. Please wait a few minutes.' };

  it.each([429, 403])('as a %i is retried after a minute, and holds other calls as long', async (status) => {
    const { url } = await serve([status, room, body], OK);
    const fetch = client();
    const first = fetch(url);
    await delay(100);
    await Promise.all([first, fetch(url)]);
    expect([statuses(fetch), pauseMs(fetch)]).toEqual([[status, 200, 200], 60_000]);
  });
});

it("Linear's spent budget for one endpoint holds later calls", async () => {
  const budget = {
    'x-ratelimit-requests-limit': '5000',
    'x-ratelimit-requests-remaining': '4000',
    'x-ratelimit-endpoint-name': 'issueCreate',
    'x-ratelimit-endpoint-requests-limit': '100',
    'x-ratelimit-endpoint-requests-remaining': '0',
    'x-ratelimit-endpoint-requests-reset': String(Date.parse(DATE) + 30_000),
  };
  const { url } = await serve([200, { date: DATE, ...budget }], OK);
  const fetch = client();
  await runJob(2, 1, () => fetch(url, POST));
  expect(pauseMs(fetch)).toBe(30_000);
});

describe('a response that advises against a retry', () => {
  const spent = { 'x-ratelimit-limit': '1000', 'x-ratelimit-remaining': '0' };
  const refusal = (seconds) => [429, { ...spent, 'retry-after': seconds, 'x-should-retry': 'false' }];

  it.each([
    ['a 429 for a cost that can never fit', refusal('60')],
    [
      'the same under a quota, in the scoped contract',
      [...refusal('86400'), { detail: { retryable: false } }],
    ],
    ['a 429 that names no wait', [429, { 'x-should-retry': 'False' }]],
    ['a 502', [502, { 'x-should-retry': 'false' }]],
    ["Stripe's 503", [503, { 'stripe-should-retry': 'false' }]],
  ])('is returned after one attempt, and holds back no other call: %s', async (_, reply) => {
    const { url } = await serve(reply, OK);
    const fetch = client();
    await runJob(2, 1, () => statusOf(fetch(url)));
    expect([statuses(fetch), pauseMs(fetch)]).toEqual([[reply[0], 200], 0]);
  });

  it('holds back no other call if it is for a quota that shows room', async () => {
    const headers = { ratelimit: '"ai";r=900;t=86400', 'retry-after': '86400', 'x-should-retry': 'false' };
    const { url } = await serve([429, headers], OK);
    const fetch = client();
    await expect(fetch(url)).rejects.toMatchObject({ attempts: 1 });
    expect(await statusOf(fetch(url))).toBe(200);
  });

  it('gives up at once on a spent quota, unless maxWaitMs is long enough to wait it out', async () => {
    const { url } = await serve(refusal('86400'), refusal('86400'), OK);
    await expect(client()(url)).rejects.toMatchObject({ reason: 'max-wait', attempts: 1 });
    const fetch = client({ maxWaitMs: Infinity });
    await fetch(url);
    expect([statuses(fetch), pauseMs(fetch)]).toEqual([[429, 200], 86_400_000]);
  });
});

describe("Anthropic's budget of 8,000 tokens, which refills in a minute", () => {
  const fieldsOf = (left) => ({
    date: new Date().toUTCString(),
    'anthropic-ratelimit-tokens-limit': '8000',
    'anthropic-ratelimit-tokens-remaining': String(Math.floor(left)),
    'anthropic-ratelimit-tokens-reset': new Date(Date.now() + (8000 - left) * 7.5).toISOString(),
  });

  it('holds the next call for a moment when none is left, not until it is full', async () => {
    const { url } = await serve(() => [200, fieldsOf(0)]);
    const fetch = client();
    await runJob(2, 1, () => fetch(url, POST));
    expect(pauseMs(fetch)).toBeGreaterThan(500);
    expect(pauseMs(fetch)).toBeLessThan(700);
  });

  it.each([1, 5])(
    'is spent at its rate by calls of 400 tokens, %i at a time, with none refused',
    async (atOnce) => {
      let [left, at] = [8000, performance.now()];
      const { url } = await serve(() => {
        [left, at] = [Math.min(8000, left + (performance.now() - at) / 7.5), performance.now()];
        return left < 400 ? [429, { ...fieldsOf(left), 'retry-after': '3' }] : [200, fieldsOf((left -= 400))];
      });
      const fetch = client();
      const elapsedMs = await timed(() => runJob(60, atOnce, () => statusOf(fetch(url, POST))));
      expect(fetch.refused()).toEqual([]);
      expect(elapsedMs).toBeLessThan(1.1 * 120_000);
    },
  );
});

it("reads Anthropic's 529 as an outage", async () => {
  const { url } = await serve([529, {}, { error: { type: 'overloaded_error', message: 'Overloaded' } }]);
  expect(await parseRefusal(await client()(url, POST))).toMatchObject({
    kind: 'outage',
    message: 'Overloaded',
  });
});

it.each(['10, 10;w=60', '10, 1000;w=3600, 10;w=60;name="per-ip"', '10;w=60', '10, 10;window=60'])(
  'reads X-RateLimit-Limit: %s as 10 per 60 s',
  (limit) => {
    const headers = new Headers({ 'x-ratelimit-limit': limit, 'x-ratelimit-remaining': '4' });
    expect(readLimits(headers)).toMatchObject([{ limit: 10, remaining: 4, windowMs: 60_000 }]);
  },
);

describe('a job of 200 calls against a bucket of 40 that regains two a second', () => {
  function bucket(fieldsOf) {
    let [used, at] = [0, performance.now()];
    return serve(() => {
      [used, at] = [Math.max(0, used - (performance.now() - at) / 500), performance.now()];
      if (used > 39) return [429, { ...fieldsOf(used), 'retry-after': '2.0' }];
      return [200, fieldsOf((used += 1))];
    });
  }

  it.each([
    ['Shopify', (used) => ({ 'x-shopify-shop-api-call-limit': `${Math.ceil(used)}/40` })],
    [
      'OpenAI',
      (used) => ({
        'x-ratelimit-limit-requests': '40',
        'x-ratelimit-remaining-requests': String(40 - Math.ceil(used)),
        'x-ratelimit-reset-requests': `${(used / 2).toFixed(3)}s`,
      }),
    ],
  ])("keeps close to its rate and is seldom refused, in %s's fields", async (_, fieldsOf) => {
    const { url } = await bucket(fieldsOf);
    const fetch = client();
    const elapsedMs = await timed(() => runJob(200, 20, () => statusOf(fetch(url))));
    expect(fetch.refused().length).toBeLessThan(0.02 * 200);
    expect(elapsedMs).toBeLessThanOrEqual(1.2 * (200 - 40) * 500);
  });
});
