import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { redisStore } from 'nestjs-scoped-rate-limit';
import { newRememberedCounts } from '../../../lib/meters/quota/remembered-counts.js';
import { ownRedis } from '../../faults/support/cleanup.js';
import { startProxy } from '../../faults/support/proxy.js';
import { tempDir } from '../../faults/support/topologies.js';
import { repeat, until } from '../../support/http.js';
import { hitOf, openGuarded } from '../support.js';

const period = { startMs: 1_800_000_000_000, endMs: 1_800_086_400_000 };
const quota = (cost = 1, budget, more) =>
  hitOf(1000, { meter: 'quota', ...budget }, { period, cost, ...more });
const PATIENT = { timeoutMs: 5000 };

/** A server, the ways in which it can lose data, and `count` processes on it. */
async function start(count = 2, args = []) {
  const all = [...args, '--dir', tempDir()];
  let redis = await ownRedis({ args: all });
  let admin = redis.client();
  const { url, port } = redis;
  const processes = await repeat(count, async () => {
    const process = await openGuarded(redisStore(url, PATIENT));
    return {
      ...process,
      used: async (hit = quota()) => 1000 - (await process.peek(hit)).remaining,
      risks: () => process.events.filter(({ type }) => type === 'counts-at-risk').map(({ cause }) => cause),
      /** Settles a hit, and waits until Redis has that. */
      async settle(cost, { receipt }, units) {
        process.store.correct(quota(cost), receipt, units);
        await until(() => process.store.writeBack.backlog.size === 0);
      },
    };
  });
  return {
    processes,
    admin: () => admin,
    flush: () => admin.flushall(),
    /** A restart comes back with what was last saved, as a replica that lags does. */
    save: () => admin.save(),
    async restart({ whileIdle } = {}) {
      // An idle process finds the new server only with its next call.
      if (whileIdle) await sleep(1100);
      await redis.stop();
      redis = await ownRedis({ port, args: all });
      admin = redis.client();
      if (whileIdle) return;
      for (const { store } of processes) await until(() => store.readSwitches().catch(() => false));
    },
    async evict(pattern) {
      // Only the keys that expire are evicted.
      const [keys, doomed] = [await admin.keys('*'), await admin.keys(pattern)];
      for (const key of keys) await (doomed.includes(key) ? admin.expire(key, 3600) : admin.persist(key));
      await admin.config('SET', 'maxmemory-policy', 'volatile-lru', 'maxmemory', '1');
      await until(async () => (await admin.keys(pattern)).length === 0);
      await admin.config('SET', 'maxmemory-policy', 'noeviction', 'maxmemory', '0');
    },
  };
}

const LOSSES = {
  'an eviction': (server) => server.evict('*:q:*'),
  'a flush': (server) => server.flush(),
  'a restart without data': (server) => server.restart(),
};

describe.each(Object.keys(LOSSES))('after %s', (name) => {
  const lose = LOSSES[name];

  test.each(['local', 'allow', 'reject'])(
    "a spent quota under '%s' stays spent, and its stage spends nothing",
    async (onStoreFailure) => {
      const server = await start(1);
      const [a] = server.processes;
      const window = hitOf(5, { id: 'window', onStoreFailure });
      await a.take(quota(1000, { onStoreFailure }));
      await lose(server);
      const outcomes = await a.store.take([window, quota(1, { onStoreFailure })]);
      expect(outcomes).toMatchObject([{ receipt: undefined }, { verdict: 'refused', remaining: 0 }]);
      expect((await a.peek(window)).remaining).toBe(5);
      expect(a.risks().at(-1)).toContain("lost a count of policy 'p'");
      expect(a.logs).toEqual([expect.stringContaining('restored')]);
    },
  );

  test('the count is added once to what has come since, however many processes remember it', async () => {
    const server = await start(4);
    const [a, b, c, stranger] = server.processes;
    for (const process of [a, b, c]) await process.take(quota(100));
    await lose(server);
    await stranger.take(quota(7));
    await Promise.all([a, b, c].flatMap(({ take }) => [take(quota()), take(quota())]));
    expect(await Promise.all(server.processes.map(({ used }) => used()))).toEqual([313, 313, 313, 313]);
  });

  test.each([
    ['the process that made it', [1, 0]],
    ['one that saw the estimate', [0, 1]],
  ])('a settlement stands when %s comes first', async (_name, order) => {
    const server = await start();
    const [a, b] = server.processes;
    const estimate = await b.take(quota(500));
    await a.take(quota(10));
    await b.settle(500, estimate, 50);
    await lose(server);
    for (const index of order) await server.processes[index].take(quota());
    expect([await a.used(), await b.used()]).toEqual([62, 62]);
  });

  test('a hit from before can still be settled', async () => {
    const server = await start();
    const [a, b] = server.processes;
    const [ofA, ofB] = [await a.take(quota(100)), await b.take(quota(500))];
    await lose(server);
    await b.settle(500, ofB, 50);
    await a.settle(100, ofA, 120);
    expect([await a.used(), await b.used()]).toEqual([170, 170]);
  });

  test.each([
    ['the same process', 0],
    ['another process', 1],
  ])('a settlement stands when %s has restored the count, and it is lost again', async (_name, restorer) => {
    const server = await start();
    const [a, b] = server.processes;
    const reserved = await a.take(quota(4000, {}, { limit: 5000 }));
    await b.used();
    await lose(server);
    await server.processes[restorer].take(quota(0, {}, { limit: 5000 }));
    await lose(server);
    await a.settle(4000, reserved, 300);
    expect([await a.used(), await b.used()]).toEqual([300, 300]);
  });

  test('nothing is put back over a reset that follows', async () => {
    const server = await start(3);
    const [a, b, operator] = server.processes;
    await a.take(quota(400));
    await b.take(quota(400));
    await lose(server);
    await a.take(quota());
    await operator.store.reset(quota());
    expect([await b.used(), await a.used()]).toEqual([0, 0]);
  });

  test('a reset that was lost too holds again once a process that knows of it meets the subject', async () => {
    const server = await start();
    const [a, operator] = server.processes;
    await a.take(quota(900));
    await operator.store.reset(quota());
    await lose(server);
    await a.take(quota(5));
    expect([await a.used(), await operator.used(), await a.used()]).toEqual([905, 5, 5]);
  });
});

describe('on a server that comes back with an older copy', () => {
  test('the difference is added once, and what has come since stays', async () => {
    const server = await start();
    const [a, b] = server.processes;
    await a.take(quota(10));
    await server.save();
    await a.take(quota(100));
    await b.take(quota(200));
    await server.restart({ whileIdle: true });
    expect([(await a.take(quota(1))).remaining, (await b.take(quota(2))).remaining]).toEqual([889, 687]);
    expect([await a.used(), await b.used()]).toEqual([313, 313]);
  });

  test('a reset that the copy lacks holds', async () => {
    const server = await start();
    const [a, b] = server.processes;
    await a.take(quota(900));
    await server.save();
    await b.store.reset(quota());
    await b.take(quota(5));
    await server.restart();
    expect([await a.used(), await b.used(), await a.used()]).toEqual([900, 5, 5]);
  });

  test('a settlement that the copy lacks stands', async () => {
    const server = await start();
    const [a, b] = server.processes;
    const estimate = await a.take(quota(900));
    await b.take(quota(10));
    await server.save();
    await a.settle(900, estimate, 30);
    await server.restart();
    expect([await b.used(), await a.used(), await b.used()]).toEqual([910, 40, 40]);
  });

  test('a refund that the copy has is not undone, and the quick restart is reported', async () => {
    const server = await start();
    const [a, b] = server.processes;
    const estimate = await b.take(quota(500));
    await a.take(quota(10));
    await b.settle(500, estimate, 0);
    await server.save();
    await server.restart();
    expect([await a.used(), await b.used()]).toEqual([10, 10]);
    expect(a.events).toEqual([
      { type: 'counts-at-risk', cause: expect.stringContaining('restarted or replaced') },
    ]);
  });
});

test('a count is not added again when only the record of its restoring is evicted', async () => {
  const server = await start();
  const [a, b] = server.processes;
  await b.take(quota(100));
  await a.take(quota(100));
  await server.flush();
  await a.take(quota());
  await server.evict('*:m:*');
  expect(await b.used()).toBe(201);
});

test('a hit from before a loss is settled when the record of its restoring is evicted', async () => {
  const server = await start(1);
  const [a] = server.processes;
  const estimate = await a.take(quota(900));
  await server.flush();
  await a.take(quota());
  await server.evict('*:m:*');
  await a.settle(900, estimate, 30);
  expect(await a.used()).toBe(31);
});

test('a settlement stands when the count is lost before its answer has arrived', async () => {
  const redis = await ownRedis();
  const [admin, proxy] = [redis.client(), await startProxy(redis)];
  const { store, take, peek } = await openGuarded(redisStore(proxy.url, PATIENT));
  const { receipt } = await take(quota(900));
  proxy.mode = 'hold-reply';
  store.correct(quota(900), receipt, 30);
  await until(() => proxy.held.length === 1);
  await admin.flushall();
  const next = take(quota(5));
  await until(() => proxy.held.length === 2);
  proxy.release();
  await next;
  expect((await peek(quota())).remaining).toBe(965);
});

test('a process that has only refused a subject remembers its count', async () => {
  const server = await start();
  const [a, b] = server.processes;
  await a.take(quota(1000));
  await b.take(quota());
  await server.flush();
  expect((await b.take(quota(2))).verdict).toBe('refused');
});

test('an ordinary hit or settlement is one call, whatever other processes do', async () => {
  const server = await start();
  await server.admin().config('RESETSTAT');
  for (const process of [...server.processes, ...server.processes])
    await process.settle(100, await process.take(quota(100)), 10);
  const stats = await server.admin().info('commandstats');
  expect([/cmdstat_evalsha:calls=(\d+)/.exec(stats)[1], stats.includes('cmdstat_info')]).toEqual([
    '8',
    false,
  ]);
});

test('under random hits, settlements, resets and losses, the count is exact once each process has met the subject', async () => {
  const server = await start(3);
  const turns = fc.record({ side: fc.nat(2), action: fc.nat(19), units: fc.nat(9) });
  let [expected, open] = [0, []];
  for (const { side, action, units } of fc.sample(turns, { seed: 21, numRuns: 500, unbiased: true })) {
    const process = server.processes[side];
    if (action === 0) {
      await process.store.reset(quota());
      [expected, open] = [0, []];
    } else if (action < 3) {
      await server.flush();
      for (let n = 0; n < 3; n++) await server.processes[(side + n) % 3].take(quota());
      expected += 3;
      expect(await process.used()).toBe(expected);
    } else if (action < 9 && open.length > 0) {
      const [{ owner, outcome }] = open.splice(units % open.length, 1);
      await owner.settle(5, outcome, units);
      expected += units - 5;
    } else {
      open.push({ owner: process, outcome: await process.take(quota(5)) });
      expected += 5;
    }
  }
});

test.each([1, 2, 3])('a settlement stands whatever Redis loses, with seed %i', async (seed) => {
  const server = await start(3);
  const losses = [server.flush, server.flush, () => server.evict('*:[qm]:*'), () => server.evict('*:q:*')];
  // It comes back with nothing at first, and then with whatever was saved last.
  losses.push(server.restart);
  const turns = fc.record({ side: fc.nat(2), action: fc.nat(39), pick: fc.nat(99) });
  const usedIn = async (process) => 1e6 - (await process.peek(quota(1, {}, { limit: 1e6 }))).remaining;
  let [expected, open, mostLosses] = [0, [], 0];
  /** The process that saw the count last, and the one that had done so at the last loss and has not been back. */
  let last, awaited;
  async function meet(process, act) {
    await act(process);
    last = process;
    if (process === awaited) awaited = undefined;
    if (awaited === undefined) expect(await usedIn(process)).toBe(expected);
  }

  const numRuns = Number(process.env.PROPERTY_RUNS ?? 250);
  for (const { side, action, pick } of fc.sample(turns, { seed, numRuns, unbiased: true })) {
    const process = server.processes[side];
    if (action < 6) {
      if (awaited) await meet(awaited, usedIn);
      await losses[pick % losses.length]();
      awaited = last;
      for (const reservation of open) reservation.losses++;
    } else if (action < 8) {
      await server.save();
      // Only a process that has seen a counter can tell an older copy of it.
      for (const each of server.processes) await meet(each, usedIn);
    } else if (action === 8) {
      [expected, open] = [0, []];
      await meet(process, ({ store }) => store.reset(quota()));
    } else if (action < 22 && open.length > 0) {
      const [{ owner, outcome, losses }] = open.splice(pick % open.length, 1);
      [expected, mostLosses] = [expected + pick - 70, Math.max(mostLosses, losses)];
      await meet(owner, ({ settle }) => settle(70, outcome, pick));
    } else {
      expected += 70;
      await meet(process, async ({ take }) => {
        open.push({ owner: process, outcome: await take(quota(70, {}, { limit: 1e6 })), losses: 0 });
      });
    }
  }
  expect(mostLosses).toBeGreaterThan(2);
});

test('a process remembers the quotas that it has met last, and made-up subjects displace no others', () => {
  const counts = newRememberedCounts(100_000);
  for (const stage of ['after-auth', 'before-auth']) {
    for (let n = 0; n < 5000; n++) for (const key of [`${n}`, '0']) counts[stage].set(key, ['v'.repeat(37)]);
  }
  const kept = Array.from({ length: 5000 }, (_, n) => n).filter((n) => counts['after-auth'].get(`${n}`));
  expect([kept[0], kept.at(-1), kept.length > 100 && kept.length < 250]).toEqual([0, 4999, true]);
});
