import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { redisStore } from 'nestjs-scoped-rate-limit';
import { storeContract } from 'nestjs-scoped-rate-limit/testing';
import { repeat, until } from '../support/http.js';
import { startRedis } from '../support/redis.js';
import { ownRedis } from './support/cleanup.js';
import { clusterClientsOf, VERSIONS } from './support/clients.js';
import { logs } from './support/logs.js';
import { CALLERS, expectToSurvive } from './support/outage.js';
import { forAll, HOUR, passing, PATIENT, serve, serveEach } from './support/service.js';
import { allUp, replicated, slotOf, startCluster, tempDir, withAdmin } from './support/topologies.js';
import { BUSY_CALLER, startTraffic } from './support/traffic.js';

describe('on a Cluster', () => {
  let cluster;
  beforeAll(async () => (cluster = await startCluster({ start: startRedis })));
  afterAll(() => forAll(cluster.nodes, ({ stop }) => stop()));

  describe.each(VERSIONS.map(([name], index) => [name, index]))('with %s', (_name, index) => {
    const storeOf = (options) => redisStore(clusterClientsOf(cluster.nodes, options)[index], PATIENT);

    describe('and a keyPrefix, the store', () => {
      const factory = (host) => storeOf({ redisOptions: { keyPrefix: 'app:' } })(host);
      for (const { name, run } of storeContract(factory)) test(name, run);
    });

    test('subjects spread over all shards', async () => {
      await forAll(cluster.nodes, ({ admin }) => admin.flushall());
      const { limiter } = await serve(storeOf());
      await Promise.all(Array.from({ length: 240 }, (_, host) => limiter.consume('tight', `10.0.0.${host}`)));
      for (const { admin } of cluster.nodes) expect(await admin.dbsize()).toBeGreaterThan(50);
    });

    test('a stage over two slots admits no more than either limit, and loses no budget', async () => {
      await forAll(cluster.nodes, ({ admin }) => admin.flushall());
      const policies = {
        address: { by: 'ip', limit: 4, windowMs: HOUR },
        tenant: { by: { stage: 'before-auth', key: () => 'acme' }, limit: 15, windowMs: HOUR },
      };
      const apps = await forAll([1, 2], () => serve(storeOf(), { policies }));
      const callers = Array.from({ length: 6 }, (_, host) => `127.0.1.${host + 1}`);
      const passed = await forAll(callers, async (from) => {
        const statuses = (await forAll(apps, (app) => app.burst(6, '/tight', { from }))).flat();
        return statuses.filter((status) => status === 200).length;
      });
      const total = passed.reduce((sum, count) => sum + count);

      expect(Math.max(...passed)).toBeLessThanOrEqual(4);
      expect(total).toBeLessThanOrEqual(15);
      expect(await forAll(callers, (from) => apps[0].spent('address', from))).toEqual(passed);
      expect(await apps[0].spent('tenant', 'acme')).toBe(total);
      const rest = await repeat(16 - total, (host) => apps[0].get('/tight', { from: `127.0.2.${host + 1}` }));
      expect(rest.map(({ status }) => status)).toEqual(passing(15 - total, 1));
    });
  });

  test('a slot that moves under traffic is no outage, and every request is counted once', async () => {
    const apps = await serveEach(clusterClientsOf(cluster.nodes), PATIENT);
    const traffic = apps.map(startTraffic);
    const from = await cluster.ownerOf(BUSY_CALLER);
    const to = cluster.nodes.find((node) => node !== from);
    const slot = await slotOf(from, BUSY_CALLER);

    await sleep(150);
    await to.admin.cluster('SETSLOT', slot, 'IMPORTING', from.id);
    await from.admin.cluster('SETSLOT', slot, 'MIGRATING', to.id);
    await sleep(150);
    const keys = await from.admin.cluster('GETKEYSINSLOT', slot, 1000);
    expect(await from.admin.migrate('127.0.0.1', to.port, '', 0, 5000, 'KEYS', ...keys)).toBe('OK');
    await sleep(150);
    for (const { admin } of new Set([to, from, ...cluster.nodes])) {
      await admin.cluster('SETSLOT', slot, 'NODE', to.id);
    }
    await sleep(150);

    for (const [index, app] of apps.entries()) {
      const { served, failures } = await traffic[index].stop();
      expect([failures, logs]).toEqual([[], []]);
      expect(await app.spent('busy', BUSY_CALLER)).toBe(served);
    }
  });
});

test.each([
  ['killed', 'SIGKILL'],
  ['frozen', 'SIGSTOP'],
])(
  'the limiter moves to the replica that replaces a %s Cluster primary, with ioredis 5 and 6',
  async (_name, signal) => {
    const { nodes, replica, ownerOf } = await startCluster({
      nodeTimeoutMs: 1500,
      replicaFor: CALLERS.during,
    });
    const victim = await ownerOf(CALLERS.during);
    const survivors = nodes.filter((node) => node !== victim);
    await expectToSurvive(await serveEach(clusterClientsOf(nodes)), {
      fail: () => replicated(victim).then(() => victim.process.kill(signal)),
      async heal() {
        await until(async () => (await replica.admin.role())[0] === 'master', 30_000);
        await allUp(survivors);
      },
    });
  },
  60_000,
);

describe('with ioredis 5 and 6, the limiter outlasts a Cluster whose nodes are all', () => {
  test('frozen', async () => {
    const { nodes } = await startCluster();
    await expectToSurvive(await serveEach(clusterClientsOf(nodes)), {
      fail: () => nodes.forEach((node) => node.process.kill('SIGSTOP')),
      heal: () => nodes.forEach((node) => node.process.kill('SIGCONT')),
      awayMs: 3000,
    });
  });

  test('killed and started again', async () => {
    const restarts = [];
    async function start(options) {
      const args = [...options.args, '--dir', tempDir()];
      const node = await ownRedis({ args });
      restarts.push(() => ownRedis({ port: node.port, args }));
      return node;
    }
    const { nodes } = await startCluster({ start });
    await expectToSurvive(await serveEach(clusterClientsOf(nodes)), {
      fail: () =>
        forAll(nodes, ({ admin }) => admin.cluster('SAVECONFIG')).then(() =>
          forAll(nodes, ({ stop }) => stop()),
        ),
      heal: async () => allUp((await forAll(restarts, (restart) => restart())).map(withAdmin)),
      losesData: true,
    });
  });
});
