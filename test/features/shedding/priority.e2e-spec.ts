import { describe, expect, test } from '@jest/globals';
import { ADAPTERS, startApp } from '../../support/app.js';
import { repeat } from '../../support/http.js';
import { IMPATIENT, PATIENT, startQueue, statusesOf } from './support/queue.js';

describe.each(ADAPTERS)('capacity.priority on %s', (adapter) => {
  const start = (priority, capacity = PATIENT) =>
    startQueue({ adapter, options: { capacity: { ...capacity, priority } } });

  async function orderOf(api, paths) {
    await api.hold();
    const calls = await repeat(paths.length, (n) => api.enqueue(paths[n], { from: `127.0.0.${n + 2}` }));
    api.release();
    expect(new Set(await statusesOf(calls))).toEqual(new Set([200]));
    return api.served.join('');
  }

  test("overrides the route's either way, and leaves it where it returns nothing", async () => {
    // The gate is ahead of Express, which is what gives a request its `query`.
    const api = await start(({ query, url }) => (adapter === 'express' ? query.as : url.split('=')[1]));
    const paths = [
      '/critical/e?as=low',
      '/normal/c',
      '/low/a?as=Critical',
      '/low/d?as=normal',
      '/critical/b',
    ];
    expect([await orderOf(api, paths), api.logs]).toEqual(['abcde', []]);
  });

  test.each([
    ['throws', () => JSON.parse('{'), /JSON/],
    ['is async', async () => Promise.reject(new Error('late')), /returned a promise/],
    ['returns something else', () => 'high', /'critical'.*high/],
  ])("leaves the route's if it %s, and logs one error", async (_name, priority, cause) => {
    const api = await start(priority);
    expect(await orderOf(api, ['/low/c', '/normal/b', '/critical/a'])).toBe('abc');
    expect(api.logs).toEqual([expect.stringMatching(/^error: RL_CALLBACK_FAILED: capacity.priority failed/)]);
    expect(api.logs[0]).toMatch(cause);
  });

  test('is asked once, only for a request that has to wait, and shows in its event', async () => {
    const asked = [];
    const api = await start(({ url }) => asked.push(url) && 'low', IMPATIENT);
    await api.hold();
    expect((await api.get('/critical/a')).status).toBe(503);
    expect(asked.filter((url) => url !== '/held')).toEqual(['/critical/a']);
    expect(api.events).toEqual([
      { type: 'shed', reason: 'capacity', route: 'ALL /critical/:name', priority: 'low' },
    ]);
  });
});

test('capacity.priority without a queue gets a warning, and anything but a function throws at startup', async () => {
  const start = (priority) => startApp({ options: { capacity: { maxInFlight: 1, priority } } });
  expect((await start(() => 'low')).logs).toEqual([
    expect.stringMatching(/^warn: RL_PRIORITY_WITHOUT_QUEUE: capacity.priority has no effect/),
  ]);
  await expect(async () => start('low')).rejects.toThrow('capacity.priority must be a function');
});
