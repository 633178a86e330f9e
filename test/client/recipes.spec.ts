import { describe, expect, it } from '@jest/globals';
import { HttpService } from '@nestjs/axios';
import { Test } from '@nestjs/testing';
import express from 'express';
import { rateLimit } from 'express-rate-limit';
import { readFileSync } from 'node:fs';
import { firstValueFrom } from 'rxjs';
import { createRateLimitedFetch, RetryGaveUpError } from '../../lib/client/index.js';
import { deliver } from './recipes/deliver.js';
import { RateLimitedHttpModule } from './recipes/http-service.js';
import { paginate } from './recipes/paginate.js';
import { rejection, until } from './support/calls.js';
import { timedClient, useMovedClock } from './support/clock.js';
import { hang, hangUp, listen, OK, RETRY_NOW, serve } from './support/servers.js';

it.each(['http-service', 'paginate', 'deliver'])('the manual shows the %s recipe as it is tested', (name) => {
  const read = (path) => readFileSync(new URL(path, import.meta.url), 'utf8');
  expect(read('../../docs/client.md')).toContain(read(`recipes/${name}.ts`));
});

describe("Nest's HttpService", () => {
  async function httpService() {
    const module = await Test.createTestingModule({ imports: [RateLimitedHttpModule] }).compile();
    return module.get(HttpService);
  }

  it('repeats a POST that has a key, with the same body', async () => {
    const { url, seen } = await serve(RETRY_NOW, [201, {}, { id: 7 }]);
    const http = await httpService();
    const { data } = await firstValueFrom(http.post(url, { a: 1 }, { headers: { 'Idempotency-Key': 'k' } }));
    expect(data).toEqual({ id: 7 });
    expect(seen.map(({ body }) => String(body))).toEqual(['{"a":1}', '{"a":1}']);
  });

  it("reports a POST without a key as axios's usual error", async () => {
    const { url, seen } = await serve(RETRY_NOW, OK);
    const error = await rejection(firstValueFrom((await httpService()).post(url, {})));
    expect([error.response.status, seen.length]).toEqual([429, 1]);
  });

  it("gives up with the RetryGaveUpError as the cause of axios's error", async () => {
    const { url } = await serve([503, { 'retry-after': '3600' }]);
    const { cause } = await rejection(firstValueFrom((await httpService()).get(url)));
    expect(cause).toBeInstanceOf(RetryGaveUpError);
    expect(cause).toMatchObject({ reason: 'max-wait', kind: 'outage' });
  });

  it('ends the call when the subscriber leaves', async () => {
    let closed = false;
    const { url, seen } = await serve((_, response) => hang(response.on('close', () => (closed = true))));
    const subscription = (await httpService()).get(url).subscribe();
    await until(() => seen[0]?.body);
    subscription.unsubscribe();
    await until(() => closed);
    expect(seen).toHaveLength(1);
  });
});

describe('walking a paginated collection', () => {
  useMovedClock();

  async function collect(items) {
    const all = [];
    for await (const item of items) all.push(item);
    return all;
  }

  it('yields each item once, across several windows and an outage', async () => {
    let down = true;
    const app = express().use(rateLimit({ limit: 10, windowMs: 60_000, standardHeaders: 'draft-8' }));
    app.get('/items', (request, response) => {
      const page = Number(request.query.page ?? 0);
      if (page === 17 && down) return ((down = false), response.status(503).set('retry-after', '5').end());
      response.json({ items: [2 * page, 2 * page + 1], next: page < 34 ? `?page=${page + 1}` : null });
    });
    const client = timedClient();
    expect(await collect(paginate(client, `${await listen(app)}/items`))).toEqual([...Array(70).keys()]);
    expect(client.refused()).toEqual([]);
  });

  it('does not follow a link to another origin', async () => {
    const other = await serve(OK);
    const { url } = await serve([200, {}, { items: [], next: other.url }]);
    await expect(collect(paginate(timedClient(), url))).rejects.toThrow('Not sending the credential');
    expect(other.seen).toEqual([]);
  });
});

describe('an outbox', () => {
  it('keeps what was given up on, and resends it under the same key', async () => {
    let down = true;
    const { url, seen } = await serve((arrival, response) =>
      down && arrival.headers['idempotency-key'] === 'b' ? hangUp(arrival, response) : OK,
    );
    const client = createRateLimitedFetch({ maxAttempts: 2, baseDelayMs: 1 });
    const outbox = new Map(Object.entries({ a: '1', b: '2' }));

    await deliver(client, url, outbox);
    expect([...outbox.keys()]).toEqual(['b']);
    down = false;
    await deliver(client, url, outbox);
    expect(outbox.size).toBe(0);
    expect(seen.at(-1).headers['idempotency-key']).toBe('b');
  });
});
