import { describe, expect, test } from '@jest/globals';
import { redisStore } from 'nestjs-scoped-rate-limit';
import { ownRedis } from './support/cleanup.js';
import { logs } from './support/logs.js';
import { expectRecovery, expectToSurvive } from './support/outage.js';
import { LIMIT, passing, serve } from './support/service.js';

const METHODS = ['open', 'take', 'peek', 'refund', 'reset', 'override', 'clear', 'close'];

const FAULTS = Object.entries({
  throws() {
    throw new Error('broken');
  },
  rejects: () => Promise.reject(new Error('broken')),
  hangs: () => new Promise(() => {}),
});

/** A store of the app's own, which does its work and then `fault` for as long as a method is in `broken`. */
async function customStore(fault, broken) {
  const factory = redisStore((await ownRedis()).url);
  return (host) => {
    const inner = factory(host);
    const methodOf =
      (name) =>
      (...args) => {
        if (!broken.has(name)) return inner[name](...args);
        if (name === 'open' || name === 'close') inner[name]();
        return fault();
      };
    return Object.fromEntries(METHODS.map((name) => [name, methodOf(name)]));
  };
}

test.each([
  ...FAULTS,
  ['answers with nothing', () => undefined],
  ['answers with no outcomes', () => []],
  [
    'answers with BigInts',
    () => [{ verdict: 'admitted', limit: 9n, remaining: 0n, retryAfterMs: 0n, resetMs: 1n }],
  ],
])('a custom store that %s gets the same failover as Redis', async (_name, fault) => {
  const broken = new Set();
  await expectToSurvive([await serve(await customStore(fault, broken))], {
    fail: () => broken.add('take'),
    heal: () => broken.clear(),
    awayMs: 600,
  });
});

describe.each(FAULTS)('a custom store that %s', (_name, fault) => {
  test('on opening and closing keeps the app from neither', async () => {
    const app = await serve(await customStore(fault, new Set(['open', 'close'])));
    await expectRecovery([app]);
    expect(await app.burst(LIMIT + 1, '/tight')).toEqual(passing(LIMIT, 1));
    await app.app.close();
    expect(logs.at(-1)).toMatch(/^warn: RL_STORE_UNAVAILABLE: The rate-limit store did not close/);
  });

  test('on a refund fails no request', async () => {
    const policies = { failures: { by: 'ip', limit: LIMIT, countIf: (status) => status >= 400 } };
    const app = await serve(await customStore(fault, new Set(['refund'])), { policies });
    expect(await app.burst(3, '/tight')).toEqual(passing(3));
    expect([await app.spent('failures', '127.0.0.1'), logs]).toEqual([3, []]);
  });
});
