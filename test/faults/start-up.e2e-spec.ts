import { setImmediate as turn } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import { redisStore } from 'nestjs-scoped-rate-limit';
import { openGuarded } from '../stores/support.js';
import { repeat } from '../support/http.js';
import { freePort } from '../support/ports.js';
import { ownRedis } from './support/cleanup.js';
import { clientsOf, clusterClientsOf, sourcesOf } from './support/clients.js';
import { expectOneOutageLogged } from './support/logs.js';
import { CALLERS, expectRecovery, observerOf, stall } from './support/outage.js';
import { startProxy } from './support/proxy.js';
import { LIMIT, passing, serveEach } from './support/service.js';
import { startCluster, startSentinel } from './support/topologies.js';

describe('an app starts, limits by itself and then finds Redis, if at first the server', () => {
  async function expectLateStart(server, cause, heal) {
    const apps = await serveEach(sourcesOf(server));
    for (const app of apps) {
      expect(await app.burst(LIMIT + 2, '/tight', { from: CALLERS.during })).toEqual(passing(LIMIT, 2));
    }
    await heal();
    await expectRecovery(apps);
    for (const app of apps) {
      await app.burst(2, '/tight', { from: CALLERS.after });
      const { spent } = await observerOf(app);
      expect([await spent('tight', CALLERS.during), await spent('tight', CALLERS.after)]).toEqual([0, 2]);
    }
    expectOneOutageLogged(apps, cause);
  }

  test('is down', async () => {
    const port = await freePort();
    await expectLateStart({ port }, /ECONNREFUSED/, () => ownRedis({ port }));
  });

  test('accepts connections and never answers', async () => {
    const proxy = Object.assign(await startProxy(await ownRedis()), { mode: 'black-hole' });
    await expectLateStart(proxy, /unreachable/, () => (proxy.mode = 'open'));
  });
});

describe('it is no outage if our own event loop stalls while the store connects', () => {
  const oneServer = async () => sourcesOf(await ownRedis());

  test.each([
    ['past the timeout of a socket', oneServer, 1, 1300],
    ['past the timeout of a Sentinel', async () => clientsOf((await startSentinel()).options), 0, 700],
    ['for longer than opening may take', async () => clusterClientsOf((await startCluster()).nodes), 0, 3200],
  ])('%s', async (_name, sourcesOfServer, turns, stallMs) => {
    const sources = await sourcesOfServer();
    const opening = Promise.all(sources.map((source) => openGuarded(redisStore(source))));
    await repeat(turns, () => turn());
    stall(stallMs);
    for (const { store, logs } of await opening) expect([store.available, logs]).toEqual([true, []]);
  });
});
