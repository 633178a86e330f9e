import { describe, expect, it, jest } from '@jest/globals';
import { getEventListeners, once } from 'node:events';
import { createServer } from 'node:http';
import { createRateLimitedFetch, RetryGaveUpError } from '../../lib/client/index.js';
import { freePort } from '../support/ports.js';
import { EmitterSignal } from '../support/signals.js';
import { rejection, until } from './support/calls.js';
import { hang, hangUp, listen, OK, RETRY_NOW, serve } from './support/servers.js';

const client = (options) => createRateLimitedFetch({ baseDelayMs: 1, ...options });

/** The wait that the client chooses after its first attempt. The wait itself is cut short. */
async function firstWaitMs(url, options) {
  const stop = new AbortController();
  const fetch = createRateLimitedFetch({ ...options, onRetry: (event) => stop.abort(event) });
  return (await rejection(fetch(url, { signal: stop.signal }))).waitMs;
}

describe('what is retried', () => {
  it.each([429, 502, 503, 504, 529])('retries a %i', async (status) => {
    const { url, seen } = await serve([status], OK);
    expect(await (await client()(url)).text()).toBe('ok');
    expect(seen).toHaveLength(2);
  });

  it.each([200, 400, 401, 403, 404, 422, 500])('returns a %i as fetch does', async (status) => {
    const { url, seen } = await serve([status, { 'retry-after': '0' }, 'body']);
    const response = await client()(`${url}/a?b`);
    expect([response.status, response.url, await response.text()]).toEqual([status, `${url}/a?b`, 'body']);
    expect(seen).toHaveLength(1);
  });

  it.each([
    [[500, '408'], 500, 200],
    [[500, '408'], 408, 200],
    [[500], 503, 503],
    [[], 429, 429],
  ])('with retryStatuses %j, a %i ends as a %i', async (retryStatuses, status, expected) => {
    const { url } = await serve([status], OK);
    expect((await client({ retryStatuses })(url)).status).toBe(expected);
  });

  it.each(['GET', 'HEAD', 'OPTIONS', 'PUT', 'delete'])(
    'retries %s after a lost connection',
    async (method) => {
      const { url, seen } = await serve(hangUp, OK);
      expect((await client()(url, { method })).status).toBe(200);
      expect(seen).toHaveLength(2);
    },
  );

  it('retries an attempt that times out', async () => {
    const { url } = await serve(hang, OK);
    const kinds = [];
    const response = await client({ timeoutMs: 500, onRetry: ({ kind }) => kinds.push(kind) })(url);
    expect([response.status, kinds[0]]).toEqual([200, 'timeout']);
  });

  it('lets a body take longer than the timeout', async () => {
    const { url } = await serve((_, response) => {
      response.write('slow ');
      setTimeout(() => response.end('body'), 700);
    });
    expect(await (await client({ timeoutMs: 500 })(url)).text()).toBe('slow body');
  });

  it('does not retry a failure that would only recur', async () => {
    const { url, seen } = await serve([302, { location: '/' }]);
    expect((await rejection(client()(url, { redirect: 'error' }))).name).toBe('TypeError');
    expect(seen).toHaveLength(1);
  });

  it('rejects invalid arguments without an attempt', async () => {
    const onRetry = jest.fn();
    expect((await rejection(client({ onRetry })('not a url'))).name).toBe('TypeError');
    expect((await rejection(client({ onRetry })('http://127.0.0.1', { body: 'x' }))).name).toBe('TypeError');
    expect(onRetry).not.toHaveBeenCalled();
  });
});

describe('a request that is not idempotent', () => {
  it.each([
    ['POST', 429],
    ['POST', 503],
    ['PATCH', 504],
  ])('is not repeated: %s gets its %i back', async (method, status) => {
    const { url, seen } = await serve([status, { 'retry-after': '0' }, 'later'], OK);
    const response = await client()(url, { method, body: 'x' });
    expect([response.status, await response.text(), seen.length]).toEqual([status, 'later', 1]);
  });

  it.each([
    ['a lost connection', hangUp, { name: 'TypeError' }],
    ['a timeout', hang, { name: 'TimeoutError', code: 'RL_FETCH_TIMEOUT' }],
    [
      'a redirect to no HTTP URL',
      [307, { location: 'data:,f' }],
      { name: 'TypeError', code: 'RL_INVALID_REDIRECT' },
    ],
  ])('is not repeated after %s', async (_, reply, error) => {
    const { url, seen } = await serve(reply, OK);
    expect(await rejection(client({ timeoutMs: 500 })(url, { method: 'POST' }))).toMatchObject(error);
    expect(seen).toHaveLength(1);
  });

  it('is repeated when it never left', async () => {
    const port = await freePort();
    const onRetry = () => listen((request, response) => request.pipe(response), port);
    const fetch = client({ baseDelayMs: 100, onRetry });
    expect(await (await fetch(`http://127.0.0.1:${port}`, { method: 'POST', body: 'x' })).text()).toBe('x');
  });

  it.each(['127.0.0.1', 'localhost'])('gets only one retry when it never left for %s', async (host) => {
    const error = await rejection(client()(`http://${host}:${await freePort()}`, { method: 'POST' }));
    expect(error).toMatchObject({ reason: 'max-attempts', attempts: 2, kind: 'network' });
  });

  it('is not repeated when it arrived and its redirect leads nowhere', async () => {
    const { url, seen } = await serve([303, { location: `http://127.0.0.1:${await freePort()}` }]);
    expect((await rejection(client()(url, { method: 'POST' }))).name).toBe('TypeError');
    expect(seen).toHaveLength(1);
  });

  it.each([
    ['the global fetch', {}],
    ["a fetch of the caller's", { fetch: (input, init) => fetch(input, init) }],
  ])(
    'is not repeated when the server redirects to itself and then shuts down, with %s',
    async (_, options) => {
      const server = createServer((_request, response) => {
        server.close();
        response.writeHead(303, { location: '/receipt', connection: 'close' }).end();
      }).listen(0, '127.0.0.1');
      await once(server, 'listening');
      const onRetry = jest.fn();
      const sent = client({ ...options, onRetry })(`http://127.0.0.1:${server.address().port}`, {
        method: 'POST',
      });
      expect(await rejection(sent)).toMatchObject({ name: 'TypeError', cause: { code: 'ECONNREFUSED' } });
      expect(onRetry).not.toHaveBeenCalled();
    },
  );

  it("is repeated through a fetch of the caller's that follows no redirect, when it never left", async () => {
    const own = client({ fetch: (input, init) => fetch(input, init) });
    const sent = own(`http://127.0.0.1:${await freePort()}`, { method: 'POST', redirect: 'manual' });
    expect(await rejection(sent)).toMatchObject({ reason: 'max-attempts', attempts: 2 });
  });

  it.each([201, 301, 302, 303, 307, 308])('goes on from a %i as fetch does', async (status) => {
    const elsewhere = await serve(OK);
    const headers = { authorization: 'Bearer a', cookie: 'b=c', 'content-type': 'text/csv', 'x-own': 'd' };
    async function outcome(send, method, location) {
      const here = await serve([status, location ? { location } : {}, 'first'], OK);
      const response = await send(`${here.url}/a/b`, { method, headers, body: 'x' }).catch(
        ({ name }) => name,
      );
      const arrivals = [...here.seen, ...elsewhere.seen.splice(0)].map(({ method, path, headers, body }) => [
        `${method} ${path} ${body}`,
        { ...headers, host: undefined },
      ]);
      if (typeof response === 'string') return [response, arrivals];
      return [response.redirected, response.url.replace(here.url, ''), await response.text(), arrivals];
    }
    const utf8 = Buffer.from('/é').toString('latin1');
    for (const method of ['POST', 'PATCH'])
      for (const location of ['c?d', utf8, `${elsewhere.url}/e`, 'data:,f', 'http://[', undefined])
        expect(await outcome(client(), method, location)).toEqual(await outcome(fetch, method, location));
  });

  it("leaves its redirects to a fetch of the caller's, which may add credentials", async () => {
    const elsewhere = await serve(OK);
    const { url } = await serve([307, { location: elsewhere.url }]);
    const signed = (input, init) => fetch(input, { ...init, headers: { authorization: 'Bearer a' } });
    await client({ fetch: signed })(url, { method: 'POST' });
    expect(elsewhere.seen.map(({ headers }) => headers.authorization)).toEqual([undefined]);
  });

  it.each([false, true])(
    "keeps the caller's Idempotency-Key (generating: %s)",
    async (generateIdempotencyKey) => {
      const { url, seen } = await serve(RETRY_NOW, hangUp, OK);
      await client({ generateIdempotencyKey })(url, { method: 'POST', headers: { 'Idempotency-Key': 'k1' } });
      expect(seen.map(({ headers }) => headers['idempotency-key'])).toEqual(['k1', 'k1', 'k1']);
    },
  );

  it('does not take an empty Idempotency-Key for one', async () => {
    const { url } = await serve(RETRY_NOW, OK);
    expect((await client()(url, { method: 'POST', headers: { 'Idempotency-Key': '' } })).status).toBe(429);
  });

  it('gets a key of its own only when the caller opts in', async () => {
    const { url, seen } = await serve(OK, RETRY_NOW, OK);
    const generating = client({ generateIdempotencyKey: true });
    await client()(url, { method: 'POST' });
    await generating(url, { method: 'POST' });
    await generating(url, { method: 'POST' });
    await generating(url);

    const [plain, first, retry, second, get] = seen.map(({ headers }) => headers['idempotency-key']);
    expect([plain, get]).toEqual([undefined, undefined]);
    expect(first).toMatch(/^[\da-f-]{36}$/);
    expect(retry).toBe(first);
    expect(second).not.toBe(first);
  });
});

describe('waits', () => {
  it('doubles the backoff, and jitter at most doubles it again', async () => {
    for (const [random, expected] of [
      [0, [2, 4, 8, 16]],
      [1, [4, 8, 16, 32]],
    ]) {
      const { url } = await serve([504]);
      const waits = [];
      const onRetry = ({ waitMs }) => waits.push(waitMs);
      await rejection(client({ baseDelayMs: 2, random: () => random, onRetry })(url));
      expect(waits).toEqual(expected);
    }
  });

  it('retries after Retry-After: 0', async () => {
    const { url } = await serve(RETRY_NOW, OK);
    expect((await client()(url)).status).toBe(200);
  });

  it.each([0, 1, -1, NaN])(
    'never returns within Retry-After when the random source gives %d',
    async (value) => {
      const { url, seen } = await serve([429, { 'retry-after': '0.05' }], OK);
      await client({ random: () => value, pacing: false })(url);
      expect(seen[1].at - seen[0].at).toBeGreaterThanOrEqual(50);
    },
  );

  it('puts Retry-After before both the backoff and RateLimit', async () => {
    const { url } = await serve([429, { 'retry-after': '0.05', ratelimit: '"a";r=0;t=3600' }], OK);
    expect((await client({ baseDelayMs: 3_600_000, random: () => 0 })(url)).status).toBe(200);
  });

  it.each([
    ['RateLimit', [429, { ratelimit: '"a";r=0;t=7, "b";r=0;t=9, "c";r=5;t=60' }], 9000],
    ['X-RateLimit-Reset', [429, { 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': '8' }], 8000],
    ['the retired body', [429, {}, { detail: 'Slow down', retry_after_seconds: 6 }], 6000],
    ["a 504's Retry-After", [504, { 'retry-after': '5' }], 5000],
    ['the backoff if Retry-After is malformed', [429, { 'retry-after': '-1' }], 500],
    ['the backoff if the response is cached', [429, { 'retry-after': '30', age: '3' }], 500],
  ])('takes the wait from %s', async (_, reply, expected) => {
    const { url } = await serve(reply);
    expect(await firstWaitMs(url, { random: () => 0 })).toBe(expected);
  });

  it('spreads the return from an outage wider than that from a spent quota', async () => {
    const { url } = await serve([429, { 'retry-after': '20' }], [503, { 'retry-after': '20' }]);
    expect(await firstWaitMs(url, { random: () => 1 })).toBe(25_000);
    expect(await firstWaitMs(url, { random: () => 1 })).toBe(40_000);
  });

  it('keeps jitter within the wait cap', async () => {
    const { url } = await serve([503, { 'retry-after': '20' }]);
    expect(await firstWaitMs(url, { random: () => 1, maxWaitMs: 21_000 })).toBe(21_000);
  });
});

describe('giving up', () => {
  it('reports the attempts, the wait and a readable last response', async () => {
    const body = { detail: { scope: 'token', limit_rpm: 120 } };
    const { url, seen } = await serve([429, { 'retry-after': '0' }, body]);
    const init = { method: 'POST', headers: { 'idempotency-key': 'k1' } };
    const error = await rejection(client({ maxAttempts: 3 })(`${url}/a?secret=1`, init));

    expect(error).toBeInstanceOf(RetryGaveUpError);
    expect(error).toMatchObject({
      name: 'RetryGaveUpError',
      code: 'RL_RETRY_GAVE_UP',
      message: `RL_RETRY_GAVE_UP: Gave up on POST ${url}/a after 3 attempts: no attempts are left. The quota is spent (429).`,
      reason: 'max-attempts',
      attempts: 3,
      kind: 'quota',
      status: 429,
      retryAfterMs: 0,
      url: `${url}/a?secret=1`,
      idempotencyKey: 'k1',
      refusal: { scope: 'token', limit: 120 },
    });
    expect(await error.lastResponse.json()).toEqual(body);
    expect(seen).toHaveLength(3);
  });

  it.each(['121', '2147484', '9'.repeat(400)])(
    'gives up now on a Retry-After above the cap (%#)',
    async (wait) => {
      const { url, seen } = await serve([503, { 'retry-after': wait }]);
      const error = await rejection(client()(url));
      expect(error).toMatchObject({ reason: 'max-wait', attempts: 1, kind: 'outage' });
      expect(error.retryAfterMs).toBeGreaterThanOrEqual(121_000);
      expect(seen).toHaveLength(1);
    },
  );

  it('counts all the waits of a call against the cap', async () => {
    const { url } = await serve([504]);
    const fetch = client({ baseDelayMs: 20, maxWaitMs: 100, random: () => 0, pacing: false });
    expect(await rejection(fetch(url))).toMatchObject({ reason: 'max-wait', attempts: 3 });
  });

  it('carries the cause when no response came', async () => {
    const error = await rejection(client()(`http://127.0.0.1:${await freePort()}`));
    expect(error).toMatchObject({ attempts: 5, kind: 'network', lastResponse: undefined });
    expect(error.cause.cause.code).toBe('ECONNREFUSED');
  });

  it('releases the responses that a retry discards', async () => {
    let closed = 0;
    const endless = (_, response) => {
      response.on('close', () => (closed += 1));
      response.writeHead(429, { 'retry-after': '0' }).write('x'.repeat(100_000));
    };
    const { url } = await serve(endless, endless, RETRY_NOW);
    const error = await rejection(client({ maxAttempts: 3 })(url));
    await until(() => closed === 2);
    expect(await error.lastResponse.text()).toBe('later');
  });
});

describe('an abort signal', () => {
  it.each([
    ['in init', (url, signal) => [url, { signal }]],
    ['on a Request', (url, signal) => [new Request(url, { signal })]],
  ])('%s ends the wait for a retry', async (_, args) => {
    const { url, seen } = await serve([429, { 'retry-after': '100' }]);
    const stop = new AbortController();
    const onGiveUp = jest.fn();
    const fetch = client({ onRetry: () => setTimeout(() => stop.abort('enough'), 20), onGiveUp });
    expect(await rejection(fetch(...args(url, stop.signal)))).toBe('enough');
    expect(seen).toHaveLength(1);
    expect(onGiveUp).not.toHaveBeenCalled();
  });

  it('ends a wait that is longer than a timer can hold', async () => {
    const { url, seen } = await serve([429, { 'retry-after': '2147484' }]);
    const stop = new AbortController();
    const fetch = client({ maxWaitMs: Infinity, onRetry: () => setTimeout(() => stop.abort('enough'), 100) });
    expect(await rejection(fetch(url, { signal: stop.signal }))).toBe('enough');
    expect(seen).toHaveLength(1);
  });

  it("is not mistaken for the attempt's own timeout", async () => {
    const { url } = await serve(hang);
    const onRetry = jest.fn();
    const error = await rejection(client({ onRetry })(url, { signal: AbortSignal.timeout(50) }));
    expect(error.name).toBe('TimeoutError');
    expect(onRetry).not.toHaveBeenCalled();
  });

  it("of a job queue's own kind ends an attempt", async () => {
    const { url, seen } = await serve(hang);
    const signal = new EmitterSignal();
    const sent = rejection(client()(url, { signal }));
    await until(() => seen.length === 1);
    signal.abort('enough');
    expect(await sent).toBe('enough');
  });

  it('sends nothing if it has already aborted', async () => {
    const { url, seen } = await serve(OK);
    expect(await rejection(client()(url, { signal: AbortSignal.abort('early') }))).toBe('early');
    expect(seen).toEqual([]);
  });

  it('still covers the body of the returned response', async () => {
    const { url } = await serve((_, response) => void response.write('part'));
    const stop = new AbortController();
    const reading = (await client()(url, { signal: stop.signal })).text();
    stop.abort();
    expect((await rejection(reading)).name).toBe('AbortError');
  });

  it('ends the reading of a refusal whose body stalls', async () => {
    const { url, seen } = await serve((_, response) => void response.writeHead(429).write('{'));
    const stop = new AbortController();
    const send = (...args) => fetch(...args).finally(() => setImmediate(() => stop.abort('enough')));
    expect(await rejection(client({ fetch: send })(url, { signal: stop.signal }))).toBe('enough');
    expect(seen).toHaveLength(1);
  });

  it.each([
    ['ends without a body', [hangUp, [204]]],
    ['gives up', [hangUp]],
  ])('keeps one listener until a call %s, and none after', async (_, replies) => {
    const { url } = await serve(...replies);
    const { signal } = new AbortController();
    const removed = jest.spyOn(signal, 'removeEventListener');
    await client()(url, { signal }).catch(() => undefined);
    expect(getEventListeners(signal, 'abort')).toEqual([]);
    expect(removed).toHaveBeenCalledTimes(1);
  });
});

describe('hooks', () => {
  it('tell a spent quota from an outage', async () => {
    const { url } = await serve(RETRY_NOW, [503], hangUp, [504]);
    const [onRetry, onGiveUp] = [jest.fn(), jest.fn()];
    const error = await rejection(client({ maxAttempts: 4, onRetry, onGiveUp })(url));

    expect(onRetry.mock.calls.flat()).toMatchObject([
      { method: 'GET', url: `${url}/`, attempt: 1, kind: 'quota', status: 429 },
      { attempt: 2, kind: 'outage', status: 503 },
      { attempt: 3, kind: 'network', status: undefined, cause: { name: 'TypeError' } },
    ]);
    expect(onGiveUp.mock.calls).toEqual([[error]]);
    expect(error).toMatchObject({ kind: 'outage', status: 504 });
  });

  it('cannot fail the call, and their errors are logged', async () => {
    const logged = jest.spyOn(console, 'error').mockImplementation(() => undefined);
    const { url } = await serve(RETRY_NOW);
    const onRetry = () => JSON.parse('{');
    const onGiveUp = () => Promise.reject(new Error('The metrics are down.'));
    expect(await rejection(client({ maxAttempts: 2, onRetry, onGiveUp })(url))).toMatchObject({
      attempts: 2,
    });
    await until(() => logged.mock.calls.length === 2);
    logged.mockRestore();
  });
});
