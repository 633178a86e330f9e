import { describe, expect, it } from '@jest/globals';
import { Readable } from 'node:stream';
import { createRateLimitedFetch } from '../../lib/client/index.js';
import { freePort } from '../support/ports.js';
import { rejection, until } from './support/calls.js';
import { listen, OK, RETRY_NOW, serve } from './support/servers.js';

const client = (options) => createRateLimitedFetch({ baseDelayMs: 1, ...options });

function form() {
  const data = new FormData();
  data.set('file', new Blob(['content']), 'a.txt');
  return data;
}

describe('a body that can be replayed', () => {
  const bodies = [
    ['a string', () => 'content', /^text\/plain/],
    ['bytes', () => new TextEncoder().encode('content'), /^$/],
    ['a Blob', () => new Blob(['content'], { type: 'text/csv' }), /^text\/csv$/],
    ['URLSearchParams', () => new URLSearchParams({ a: 'content' }), /^application\/x-www-form-urlencoded/],
    ['FormData', form, /^multipart\/form-data; boundary=/],
  ];

  describe.each([
    ['in init', (url, init) => [new URL(url), init]],
    ['in a Request', (url, init) => [new Request(url, init)]],
  ])('%s', (_, args) => {
    it.each(bodies)('arrives identical as %s', async (_, body, contentType) => {
      const { url, seen } = await serve(RETRY_NOW, OK);
      await client()(...args(url, { method: 'PUT', body: body() }));

      expect(seen[0].body.toString()).toContain('content');
      expect(seen[0].headers['content-type'] ?? '').toMatch(contentType);
      expect(seen[0].headers['content-length']).toBe(String(seen[0].body.length));
      expect(seen[1].body).toEqual(seen[0].body);
      expect(seen[1].headers).toEqual(seen[0].headers);
    });
  });

  it('is not affected by what the caller changes after the call', async () => {
    const { url, seen } = await serve(RETRY_NOW, OK);
    const init = { method: 'PUT', body: Buffer.from('first'), headers: { 'x-tag': 'first' } };
    const pending = client()(url, init);
    init.body.write('other');
    Object.assign(init, { method: 'POST', headers: { 'x-tag': 'other' } });
    await pending;
    expect(seen.map(({ method, body, headers }) => `${method} ${body} ${headers['x-tag']}`)).toEqual([
      'PUT first first',
      'PUT first first',
    ]);
  });
});

describe('a one-shot stream', () => {
  describe.each([
    [
      'a web stream',
      (url, chunks) => [url, { method: 'PUT', duplex: 'half', body: ReadableStream.from(chunks) }],
    ],
    ['a Node stream', (url, chunks) => [url, { method: 'PUT', duplex: 'half', body: Readable.from(chunks) }]],
    [
      'a Request',
      (url, chunks) => [
        new Request(url, { method: 'PUT', duplex: 'half', body: ReadableStream.from(chunks) }),
      ],
    ],
  ])('as %s', (_, args) => {
    it('is sent as it is produced, and not retried', async () => {
      let [requests, received] = [0, 0];
      const url = await listen((request, response) => {
        requests += 1;
        request.on('data', (chunk) => (received += chunk.length));
        request.on('end', () => response.writeHead(429, { 'retry-after': '0' }).end());
      });
      // Each chunk exists only once the server has the one before, so buffering would never finish.
      async function* chunks() {
        for (let sent = 0; sent < 2 ** 23; sent += 2 ** 20) {
          await until(() => received === sent);
          yield Buffer.alloc(2 ** 20);
        }
      }
      const response = await client()(...args(url, chunks()));
      expect([response.status, requests, received]).toEqual([429, 1, 2 ** 23]);
    });

    it('is not retried even if it never left', async () => {
      const url = `http://127.0.0.1:${await freePort()}`;
      expect((await rejection(client()(...args(url, [Buffer.from('x')])))).name).toBe('TypeError');
    });
  });
});

describe('the arguments of fetch', () => {
  it('lets init override a Request, and keeps the rest of it', async () => {
    const { url, seen } = await serve(RETRY_NOW, [302, { location: '/elsewhere' }]);
    const request = new Request(url, {
      method: 'POST',
      body: 'x',
      redirect: 'manual',
      referrer: `${url}/from`,
    });
    const response = await client()(request, { method: 'PUT', referrer: `${url}/page` });
    expect(response.status).toBe(302);
    expect(seen[1]).toMatchObject({
      method: 'PUT',
      body: Buffer.from('x'),
      headers: { referer: `${url}/page` },
    });
  });

  it('keeps the referrer of a Request', async () => {
    const { url, seen } = await serve(OK);
    await client()(new Request(url, { referrer: `${url}/from` }));
    expect(seen[0].headers.referer).toBe(`${url}/from`);
  });

  it("hands a runtime's own init members to every attempt", async () => {
    const { url } = await serve(RETRY_NOW, OK);
    const passed = [];
    const recording = (input, init) => (passed.push(init.next), fetch(input, init));
    await client({ fetch: recording })(url, { next: 'tag' });
    expect(passed).toEqual(['tag', 'tag']);
  });

  it('can replace the global fetch', async () => {
    const { url } = await serve(RETRY_NOW, OK);
    const original = globalThis.fetch;
    globalThis.fetch = client();
    try {
      expect((await fetch(url)).status).toBe(200);
    } finally {
      globalThis.fetch = original;
    }
  });

  it('fetches a data URL', async () => {
    expect(await (await client()('data:,hello')).text()).toBe('hello');
  });
});

describe('options', () => {
  it('takes digits in a string as a number, and undefined as the default', async () => {
    const { url } = await serve(RETRY_NOW);
    const error = await rejection(client({ maxAttempts: '2', maxWaitMs: undefined })(url));
    expect(error.attempts).toBe(2);
  });

  it.each([
    [{ maxAttempts: 0 }, 'maxAttempts must be a whole number of at least 1, but got 0.'],
    [{ maxAttempts: Infinity }, 'maxAttempts must be a whole number of at least 1, but got Infinity.'],
    [{ baseDelayMs: NaN }, 'baseDelayMs must be a whole number of at least 0, but got NaN.'],
    [{ maxWaitMs: '5s' }, 'maxWaitMs must be a whole number of at least 0, or Infinity, but got "5s".'],
    [{ timeoutMs: '' }, 'timeoutMs must be a whole number of at least 1, or Infinity, but got "".'],
    [{ maxQueued: 1.5 }, 'maxQueued must be a whole number of at least 0, but got 1.5.'],
    [{ retryStatuses: 429 }, 'retryStatuses must be an array of statuses, such as [429, 503], but got 429.'],
    [{ retryStatuses: [429, '5xx'] }, 'retryStatuses[1] must be a status from 400 to 599, but got "5xx".'],
    [{ pacing: 'false' }, 'pacing must be a boolean, but got "false".'],
    [{ onRetry: null }, 'onRetry must be a function, but got null.'],
    [{ retries: 3 }, 'there is no option "retries". The options are maxAttempts, baseDelayMs,'],
    [null, 'the options must be an object, but got null.'],
  ])('rejects %p and names the cause', (options, message) => {
    expect(() => createRateLimitedFetch(options)).toThrow(message);
  });
});
