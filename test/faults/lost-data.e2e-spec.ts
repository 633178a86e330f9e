import { createHash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { redisStore } from 'nestjs-scoped-rate-limit';
import { repeat, until } from '../support/http.js';
import { ownRedis } from './support/cleanup.js';
import { logs } from './support/logs.js';
import { startProxy } from './support/proxy.js';
import { forAll, isUp, PATIENT, serve } from './support/service.js';
import { replicated, startCluster, startSentinel, startTwemproxy } from './support/topologies.js';

/** A month that began as the test did. */
const anchor = Date.now();
const policies = { monthly: { by: 'token', limit: 2000, period: { every: 'month', anchor: () => anchor } } };

async function start(source, options = PATIENT) {
  const app = await serve(redisStore(source, options), { policies });
  return {
    ...app,
    consume: (cost, id = 'ann') => app.limiter.consume('monthly', id, { cost, anchor }),
    used: async (id = 'ann') => 2000 - (await app.limiter.inspect('monthly', id, { anchor })).remaining,
    risks: () => app.notices.filter(({ type }) => type === 'counts-at-risk'),
  };
}

test('500 spent quotas stay spent on a Redis that a cache fills, with a warning at the start and an event for each', async () => {
  const redis = await ownRedis({ args: ['--maxmemory', '20mb', '--maxmemory-policy', 'volatile-lru'] });
  const app = await start(redis.url);
  expect(logs).toEqual([expect.stringMatching(/^warn: .*'volatile-lru'.*quotas, bans and overrides/)]);
  const ids = Array.from({ length: 500 }, (_, n) => `customer-${n}`);
  await forAll(ids, (id) => app.consume(2000, id));

  // Redis tells the age of keys to the second.
  await sleep(1100);
  const cache = redis.client();
  await repeat(4000, (n) => cache.set(`cache:${n}`, 'x'.repeat(10_000), 'EX', 3600));
  const left = (await cache.keys('rl:1:q:*')).length;
  expect(left).toBeLessThan(100);

  const results = await forAll(ids, (id) => app.consume(1, id));
  expect(results.filter(({ allowed }) => allowed)).toEqual([]);
  expect(app.risks().length).toBeGreaterThanOrEqual(500 - left);
  expect(logs.slice(1)).toEqual([expect.stringMatching(/^warn: RL_REDIS_DATA_LOST: .* of policy 'monthly'/)]);
});

test('usage is put back once when Redis is killed and back at once, between two requests', async () => {
  const redis = await ownRedis();
  const apps = await repeat(3, () => start(redis.url));
  for (const [index, cost] of [500, 300, 200].entries()) await apps[index].consume(cost);
  await redis.stop();
  await ownRedis({ port: redis.port });
  await sleep(500);
  await forAll(apps, ({ get }) => get('/private', { token: 'ok-ann' }));
  await until(async () => `${await forAll(apps, ({ used }) => used())}` === '1003,1003,1003');
  expect(apps.map(({ risks }) => risks().length > 0)).toEqual([true, true, true]);
});

test('what was admitted in an outage is added to what is put back', async () => {
  const redis = await ownRedis();
  const app = await start(redis.url);
  await app.consume(1000);
  await redis.stop();
  await repeat(3, () => app.consume(10));
  await ownRedis({ port: redis.port });
  const observer = await start(redis.url);
  await until(async () => (await observer.used()) === 1030);
  await app.app.close();
  expect(await observer.used()).toBe(1030);
});

const FAILOVERS = {
  async Sentinel() {
    const { primary, replica, options, failedOver } = await startSentinel();
    return { source: options, primary, replica, promote: failedOver };
  },
  async Cluster() {
    const subject = createHash('sha256').update('ann').digest('base64url').slice(0, 22);
    const { nodes, replica, ownerOf } = await startCluster({ replicaFor: subject });
    return {
      source: nodes[0].url,
      primary: await ownerOf(subject),
      replica,
      promote: () => replica.admin.cluster('FAILOVER', 'TAKEOVER'),
    };
  },
};

test.each(Object.keys(FAILOVERS))(
  'what a replica lacks at a failover of %s is put back once',
  async (name) => {
    const { source, primary, replica, promote } = await FAILOVERS[name]();
    const apps = await repeat(2, () => start(source));
    await apps[0].consume(100);
    await replicated(primary);
    await replica.admin.config('SET', 'masterauth', 'wrong');
    await replica.admin.client('KILL', 'TYPE', 'master');
    await apps[0].consume(200);
    await apps[1].consume(400);
    await primary.stop();
    await promote();
    await forAll(apps, (app) => until(() => isUp(app), 20_000));
    await forAll(apps, ({ consume }) => consume(1));
    await until(async () => `${await forAll(apps, ({ used }) => used())}` === '702,702');
    expect(apps.flatMap(({ risks }) => risks()).length).toBeGreaterThan(0);
  },
);

test('behind a sharding proxy, the quotas of a shard that has lost its data are put back', async () => {
  const { url, shards } = await startTwemproxy(['hash_tag: "{}"']);
  const app = await start(url);
  const ids = Array.from({ length: 20 }, (_, n) => `customer-${n}`);
  await forAll(ids, (id) => app.consume(70, id));
  await shards[0].admin.flushall();
  expect(await forAll(ids, app.used)).toEqual(ids.map(() => 70));
  expect(app.risks().length).toBeGreaterThan(0);
});

test('a user who may not call INFO still has quotas put back, and resets left alone', async () => {
  const redis = await ownRedis();
  const admin = redis.client();
  await admin.acl('SETUSER', 'limiter', 'on', '>secret', '~*', '+@all', '-info');
  const [app, other] = await repeat(2, () => start(`redis://limiter:secret@127.0.0.1:${redis.port}`));
  await app.consume(70);
  await admin.flushall();
  expect(await app.used()).toBe(70);
  await other.limiter.reset('monthly', 'ann', { anchor });
  expect(await app.used()).toBe(0);
});

test('closing soon after the last of three outages loses no unit, though the outage has not been declared over', async () => {
  const redis = await ownRedis();
  const proxy = await startProxy(redis);
  const app = await start(proxy.url, {});
  let admitted = 0;
  for (let outage = 1; outage <= 3; outage++) {
    await until(() => isUp(app));
    proxy.mode = 'cut-reply';
    await until(async () => (admitted++, await app.consume(1), app.events.length === 2 * outage - 1));
    await repeat(100, () => (admitted++, app.consume(1)));
    proxy.release();
  }
  expect(app.events.at(-1).type).toBe('store-failed');
  await app.app.close();
  expect(await (await start(redis.url)).used()).toBe(admitted);
  expect(logs.filter((line) => line.includes('never reached'))).toEqual([]);
});

test('a settlement just before the close reaches Redis, and one after it is reported', async () => {
  const redis = await ownRedis();
  const { app, limiter } = await start(redis.url);
  const [early, late] = await repeat(2, () => limiter.reserve('monthly', 'ann', { cost: 100, anchor }));
  await redis.client().flushall();
  early.settle(30);
  await app.close();
  late.settle(40);
  expect(logs.at(-1)).toContain('after the rate-limit store had closed');
  expect(await (await start(redis.url)).used()).toBe(130);
});

test('an app with billing periods starts behind a proxy that hangs up on SCAN', async () => {
  const { url } = await startTwemproxy(['hash_tag: "{}"']);
  const billed = { paid: { by: 'token', limit: 5, period: { current: () => undefined } } };
  const app = await serve(redisStore(url, PATIENT), { policies: billed });
  expect([await isUp(app), logs]).toEqual([true, []]);
});
