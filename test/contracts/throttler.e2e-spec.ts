import { afterEach, describe, expect, jest, test } from '@jest/globals';
import { APP_GUARD } from '@nestjs/core';
import fc from 'fast-check';
import { RateLimit, SkipRateLimit, throttlerContract } from 'nestjs-scoped-rate-limit';
import { ADAPTERS, moduleOf, startApp } from '../support/app.js';
import { controllerOf } from '../support/controllers.js';
import { importBlock } from '../support/docs.js';
import { repeat } from '../support/http.js';
import { useStores } from '../support/stores.js';
import { loadThrottler } from '../support/throttler.js';

const { SkipThrottle, Throttle, ThrottlerGuard, ThrottlerModule } = await loadThrottler();
const stores = useStores();
afterEach(() => void jest.restoreAllMocks());

const TTL = 10_000;
const theirs = (rest) => ({ ttl: TTL, limit: 2, ...rest });
const ours = (rest) => ({ by: 'ip', windowMs: TTL, limit: 2, per: 'route', blockMs: TTL, ...rest });
const requestOf = (context) => context.switchToHttp().getRequest();
const isBot = ({ headers }) => headers['user-agent'] === 'bot';

/** Each row of the guide: throttler's options and decorators, and their translation. */
const TRANSLATIONS = {
  'ttl and limit': [{}, {}],
  'a name': [{ throttlers: [theirs({ name: 'burst' })] }, { policies: { burst: ours() } }],
  'a limit function': [
    { throttlers: [theirs({ limit: (context) => (isBot(requestOf(context)) ? 1 : 3) })] },
    { policies: { ip: ours({ limit: (request) => (isBot(request) ? 1 : 3) }) } },
  ],
  'a shorter blockDuration': [
    { throttlers: [theirs({ blockDuration: 3000 })] },
    { policies: { ip: ours({ blockMs: 3000 }) } },
  ],
  'a longer blockDuration': [
    { throttlers: [theirs({ blockDuration: 25_000 })] },
    { policies: { ip: ours({ blockMs: 25_000 }) } },
  ],
  'a blockDuration of 0': [
    { throttlers: [theirs({ blockDuration: 0 })] },
    { policies: { ip: ours({ blockMs: undefined }) } },
  ],
  getTracker: [
    { getTracker: ({ headers }) => headers['user-agent'] },
    { policies: { ip: ours({ by: { stage: 'before-auth', key: ({ headers }) => headers['user-agent'] } }) } },
  ],
  generateKey: [
    { generateKey: (_context, tracker) => tracker },
    { policies: { ip: ours({ per: 'subject' }) } },
  ],
  skipIf: [{ skipIf: (context) => isBot(requestOf(context)) }, { skip: isBot }],
  'ignoreUserAgents of one throttler': [
    { throttlers: [theirs({ ignoreUserAgents: [/bot/] })] },
    {
      policies: {
        ip: ours({
          by: { stage: 'before-auth', key: (request, { address }) => (isBot(request) ? undefined : address) },
        }),
      },
    },
  ],
  ipv6SubnetPrefix: [{ ipv6SubnetPrefix: 48 }, { ipv6Prefix: 48 }],
  errorMessage: [
    { errorMessage: 'Slow down' },
    { contract: throttlerContract({ errorMessage: 'Slow down' }) },
  ],
  '@Throttle on a method': [
    { onMethod: [Throttle({ default: { limit: 1, ttl: 5000, blockDuration: 2000 } })] },
    { onMethod: [RateLimit({ ip: { limit: 1, windowMs: 5000, blockMs: 2000 } })] },
  ],
  '@Throttle on a controller': [
    { onClass: [Throttle({ default: { limit: 1 } })] },
    { onClass: [RateLimit({ ip: { limit: 1, per: 'route' } })] },
  ],
  '@SkipThrottle': [
    { onClass: [SkipThrottle()], onMethod: [SkipThrottle({ default: false })] },
    { onClass: [SkipRateLimit('ip')], onMethod: [RateLimit('ip')] },
  ],
};

const STEPS = fc.sample(
  fc.record({
    waitMs: fc.constantFrom(0, 0, 0, 0, 0, 0, 500, 1000, 3000),
    path: fc.constantFrom('/a', '/a', '/b'),
    address: fc.constantFrom('2001:db8:0:1::1', '2001:db8:0:1::2', '2001:db8:0:2::1'),
    agent: fc.constantFrom('browser', 'browser', 'bot'),
  }),
  { seed: 11, numRuns: 80 },
);

const controllersOf = ({ onMethod = [], onClass = [] }) => {
  const controller = controllerOf({ 'GET /a': onMethod, 'GET /b': [] }, ...onClass);
  // Throttler tells handlers apart by their names.
  for (const name of ['route0', 'route1'])
    Object.defineProperty(controller.prototype[name], 'name', { value: name });
  return [controller];
};

function startThrottler(adapter, { onMethod, onClass, ...options }, guard = ThrottlerGuard) {
  const imports = [ThrottlerModule.forRoot({ throttlers: [theirs()], ...options })];
  const providers = [{ provide: APP_GUARD, useClass: guard }];
  const module = moduleOf({ imports, providers, controllers: controllersOf({ onMethod, onClass }) });
  return startApp({ adapter, module, trustProxy: '127.0.0.1', limited: false });
}

function startOurs(adapter, { onMethod, onClass, ...options }) {
  const defaults = { policies: { ip: ours() }, ipv6Prefix: 64, contract: throttlerContract() };
  const controllers = controllersOf({ onMethod, onClass });
  return startApp({ adapter, controllers, options: { ...defaults, ...options }, trustProxy: '127.0.0.1' });
}

/** Sends the same requests to both, on one clock, and expects the same answers. Returns the statuses. */
async function expectAlike(throttler, limiter, steps) {
  const startMs = Date.now();
  let elapsedMs = 0;
  limiter.testing.advance(0);
  jest.spyOn(Date, 'now').mockImplementation(() => startMs + elapsedMs);
  return repeat(steps.length, async (index) => {
    const { waitMs = 0, path = '/a', address = '203.0.113.1', agent = 'browser' } = steps[index];
    elapsedMs += waitMs;
    limiter.testing.advance(waitMs);
    const init = { headers: { 'x-forwarded-for': address, 'user-agent': agent } };
    const [expected, actual] = [await throttler.get(path, init), await limiter.get(path, init)];
    const compared = ({ status, body, headers }) => {
      const isCompared = (name) =>
        (/^retry-after/.test(name) && name in expected.headers) ||
        /-(limit|remaining)(-\w+)?$/.test(name) ||
        (/-reset/.test(name) && elapsedMs < 2000);
      return {
        index,
        status,
        body,
        headers: Object.fromEntries(Object.entries(headers).filter(([name]) => isCompared(name))),
      };
    };
    expect(compared(actual)).toEqual(compared(expected));
    return actual.status;
  });
}

describe.each(stores)('with the %s store', (_name, store) => {
  test.each(Object.entries(TRANSLATIONS))(
    'the translation of %s answers as throttler does',
    async (_name, [there, here]) => {
      const statuses = await expectAlike(
        await startThrottler('express', there),
        await startOurs('express', { ...here, store: store() }),
        STEPS,
      );
      expect(new Set(statuses)).toEqual(new Set([200, 429]));
    },
  );
});

test.each(ADAPTERS)("on %s, the guide's first example answers as throttler does", async (adapter) => {
  const { rateLimit } = await importBlock('docs/migrating-from-throttler.md', 'like-throttler.ts');
  const limiter = await startApp({
    adapter,
    module: moduleOf({ imports: [rateLimit], controllers: controllersOf({}) }),
  });
  const throttler = await startThrottler(adapter, { throttlers: [{ ttl: 60_000, limit: 10 }] });
  const steps = [
    ...Array(10).fill({}),
    { waitMs: 1000 },
    { path: '/b' },
    { waitMs: 59_500 },
    { waitMs: 500 },
  ];
  expect((await expectAlike(throttler, limiter, steps)).slice(9)).toEqual([200, 429, 200, 429, 200]);
});

test('two named throttlers have the same headers, up to the first refusal', async () => {
  const throttler = await startThrottler('express', {
    throttlers: [theirs({ name: 'short', ttl: 1000 }), theirs({ name: 'long', limit: 5 })],
  });
  const limiter = await startOurs('express', {
    policies: { short: ours({ windowMs: 1000, blockMs: 1000 }), long: ours({ limit: 5 }) },
  });
  expect(await expectAlike(throttler, limiter, [{}, {}, {}])).toEqual([200, 200, 429]);
});

test('headerPrefix and setHeaders change the same headers', async () => {
  class Prefixed extends ThrottlerGuard {
    headerPrefix = 'RateLimit';
  }
  for (const [there, guard, here] of [
    [{}, Prefixed, { headerPrefix: 'RateLimit' }],
    [{ setHeaders: false }, undefined, { setHeaders: false }],
  ]) {
    const pair = [
      await startThrottler('express', there, guard),
      await startOurs('express', { contract: throttlerContract(here) }),
    ];
    expect(await expectAlike(...pair, [{}, {}, {}])).toEqual([200, 200, 429]);
  }
});
