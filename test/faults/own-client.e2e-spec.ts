import { describe, expect, test } from '@jest/globals';
import { redisStore } from 'nestjs-scoped-rate-limit';
import { ownRedis } from './support/cleanup.js';
import { owned, VERSIONS } from './support/clients.js';
import { expectRecovery } from './support/outage.js';
import { startProxy } from './support/proxy.js';
import { LIMIT, passing, PATIENT, serve } from './support/service.js';

/** Loses the reply to one request, which ioredis by default would send again. */
async function expectLostReplyCountedOnce(app, proxy) {
  proxy.mode = 'cut-reply';
  expect((await app.get('/tight')).status).toBe(200);
  proxy.mode = 'open';
  await expectRecovery([app]);
  expect((await app.get('/tight')).headers['x-ratelimit-remaining']).toBe(`${LIMIT - 2}`);
}

describe.each(VERSIONS)("the app's own %s client", (_name, { Redis }) => {
  test.each([
    {},
    { keyPrefix: 'app:' },
    { stringNumbers: true },
    { lazyConnect: true },
    { db: 3, enableAutoPipelining: true, maxRetriesPerRequest: null, retryStrategy: null },
  ])('with %j counts each request once, and is neither changed nor closed', async (options) => {
    const redis = await ownRedis();
    const proxy = await startProxy(redis);
    const client = owned(new Redis({ host: '127.0.0.1', port: proxy.port, ...options }));
    if (!options.lazyConnect) await client.ping();
    const stateOf = () => ({
      options: { ...client.options },
      status: client.status,
      members: Object.keys(client),
      listeners: client.eventNames().map((event) => [event, client.listenerCount(event)]),
    });
    const before = stateOf();

    const app = await serve(redisStore(client, PATIENT));
    await expectLostReplyCountedOnce(app, proxy);
    expect(await app.burst(LIMIT, '/tight')).toEqual(passing(LIMIT - 2, 2));
    await app.app.close();

    expect(stateOf()).toEqual(before);
    expect(await client.exists('rl:1:c:{127.0.0.1}:tight')).toBe(options.stringNumbers ? '1' : 1);
  });
});

test("options in a URL's query cannot make the store send a request twice", async () => {
  const proxy = await startProxy(await ownRedis());
  const url = `${proxy.url}?maxRetriesPerRequest=20&autoResendUnfulfilledCommands=true&stringNumbers=true`;
  await expectLostReplyCountedOnce(await serve(redisStore(url, PATIENT)), proxy);
});
