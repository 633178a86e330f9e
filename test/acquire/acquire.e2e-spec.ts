import { describe, expect, test } from '@jest/globals';
import { Controller, Get, Inject } from '@nestjs/common';
import { memoryStore, RateLimiter, RateLimitWaitError } from 'nestjs-scoped-rate-limit';
import { startApp } from '../support/app.js';
import { until } from '../support/http.js';
import { EmitterSignal } from '../support/signals.js';
import { useStores } from '../support/stores.js';
import { startWorker } from './support.js';

/** A store of an app's own, with only the sliding log and the methods that every store must have. */
const leastStore = () => (host) => {
  const store = memoryStore()(host);
  const methods = ['take', 'peek', 'refund', 'reset', 'override', 'clear', 'close'];
  return Object.fromEntries(methods.map((name) => [name, async (...args) => store[name](...args)]));
};

const STORES = useStores();

describe.each(STORES)('acquire in %s', (_, storeOf) => {
  async function start(meters) {
    const worker = await startWorker(meters, { store: storeOf() });
    worker.testing.advance(0);
    return worker;
  }

  test.each([
    ['a window', { limit: 2 }, 60_000],
    ['a token bucket', { limit: 1, burst: 2 }, 60_000],
    ['a quota', { limit: 2, period: 'day' }, 86_400_000],
  ])('waits until %s has room', async (_, meter, ms) => {
    const { job, served, testing } = await start({ calls: meter });
    expect(await job(1, 'calls')).toMatchObject({ allowed: true, remaining: 1, retryAfterMs: 0 });
    await job(2, 'calls');
    const third = job(3, 'calls');
    expect(await job(4, 'calls', { maxWaitMs: 20 })).toMatchObject({ reason: 'max-wait' });
    expect(served).toEqual([1, 2]);
    testing.advance(ms);
    expect(await third).toMatchObject({ allowed: true });
  });

  test('takes requests, tokens and a slot together or not at all, and settles each', async () => {
    const { job, left } = await start({
      calls: { limit: 10 },
      tokens: { limit: 1000, burst: 1000 },
      slots: { limit: 1, concurrent: true },
    });
    const costs = { calls: 1, tokens: 600, slots: 1 };
    const first = await job(1, costs);
    const second = job(2, costs);
    await job(3, costs, { maxWaitMs: 20 });
    expect([await left('calls'), await left('tokens'), await left('slots')]).toEqual([9, 400, 0]);
    first.settle({ tokens: 300 });
    first.settle({ tokens: 1 });
    (await second).settle();
    await until(async () => (await left('slots')) === 1);
    expect([await left('calls'), await left('tokens')]).toEqual([8, 100]);
  });

  test('serves its waiters in order, so small costs do not pass a large one', async () => {
    const { job, served, testing } = await start({ tokens: { limit: 1000 } });
    await job('first', 'tokens', { cost: 500 });
    const jobs = [600, 50, 51, 52].map((cost) => job(cost, 'tokens', { cost }));
    await job('impatient', 'tokens', { maxWaitMs: 20 });
    expect(served).toEqual(['first']);
    testing.advance(60_000);
    await Promise.all(jobs);
    expect(served).toEqual(['first', 600, 50, 51, 52]);
  });

  test('keeps that order among different sets that share a policy', async () => {
    const { job, served, testing } = await start({ calls: { limit: 6 }, a: { limit: 9 }, b: { limit: 9 } });
    await job('first', 'calls', { cost: 6 });
    const sets = [{ a: 1 }, { a: 1 }, {}, { b: 1 }, { a: 1, b: 1 }, {}];
    const jobs = sets.map((set, at) => job(at, { calls: 1, ...set }));
    await job('impatient', 'calls', { maxWaitMs: 20 });
    testing.advance(60_000);
    await Promise.all(jobs);
    expect(served).toEqual(['first', 0, 1, 2, 3, 4, 5]);
  });

  test('a set that waits long for one policy does not hold up the others that it shares', async () => {
    const { job, served, limiter } = await start({ calls: { limit: 5 }, slow: { limit: 1, windowMs: 9e6 } });
    await limiter.consume('slow', 'acme');
    void job('slow', { calls: 1, slow: 1 });
    void job('slow too', { calls: 1, slow: 1 });
    await job('quick', 'calls');
    expect(served).toEqual(['quick']);
  });

  test('a signal, maxWaitMs and closing the app each end the wait, with nothing spent', async () => {
    const { app, job, left } = await start({ calls: { limit: 5 }, tokens: { limit: 10 } });
    await job(0, 'tokens', { cost: 10 });
    const costs = { calls: 1, tokens: 1 };
    const controller = new AbortController();
    const [aborted, closed] = [job(1, costs, { signal: controller.signal }), job(2, costs)];
    for (const maxWaitMs of [0, '20']) {
      const error = await job(3, costs, { maxWaitMs });
      expect(error).toBeInstanceOf(RateLimitWaitError);
      expect(error.message).toContain(
        `RL_WAIT_TIMEOUT: acquire(): timed out after ${maxWaitMs} ms waiting for 'calls', 'tokens'.`,
      );
    }
    controller.abort('enough');
    expect([await aborted, await job(4, 'calls', { signal: controller.signal })]).toEqual([
      'enough',
      'enough',
    ]);
    expect(await left('calls')).toBe(5);
    await app.close();
    expect([await closed, await job(5, 'calls')]).toMatchObject([{ reason: 'closed' }, { reason: 'closed' }]);
  });

  test('with maxWaitMs: 0, calls that there is room for pass', async () => {
    const { job, served } = await start({ calls: { limit: 3 }, tokens: { limit: 9 } });
    const sets = ['calls', { calls: 1, tokens: 1 }, 'calls', 'calls'];
    await Promise.all(sets.map((set, at) => job(at + 1, set, { maxWaitMs: 0 })));
    expect(served).toEqual([1, 2, 3]);
  });

  test('a cost that can never fit rejects, even behind others, unless an override has room for it', async () => {
    const { job, limiter } = await start({ tokens: { limit: 1000 } });
    await job(1, 'tokens', { cost: 1000 });
    void job(2, 'tokens');
    expect(await job(3, 'tokens', { cost: 4000 })).toMatchObject({
      reason: 'never-fits',
      message:
        "RL_COST_EXCEEDS_LIMIT: acquire(): a cost of 4000 can never fit policy 'tokens', which allows at most 1000. Split the job, or raise the limit.",
    });
    await limiter.setOverride('tokens', 'acme', { limit: 9000 });
    expect(await job(4, 'tokens', { cost: 4000 })).toMatchObject({ limit: 9000, remaining: 3999 });
  });

  test('a cost fits a burst that a factor has raised, and waits out a lower limit that has an end', async () => {
    const { job, limiter, testing } = await start({ tokens: { limit: 10, burst: 10 }, calls: { limit: 10 } });
    await limiter.setOverride('tokens', 'acme', { factor: 3 });
    expect(await job(1, 'tokens', { cost: 25 })).toMatchObject({ allowed: true, remaining: 5 });
    expect(await job(2, 'tokens', { cost: 31 })).toMatchObject({ reason: 'never-fits' });

    await limiter.setLimit('calls', 2, { expiresInMs: 1000 });
    const waiting = job(3, 'calls', { cost: 10 });
    expect(await job(4, 'calls', { cost: 11 })).toMatchObject({ reason: 'never-fits' });
    testing.advance(1000);
    expect(await waiting).toMatchObject({ allowed: true });
  });

  test('a pause of a second is a wait of a second', async () => {
    const { job, served, limiter, testing } = await start({ calls: { limit: 5 } });
    await limiter.setOverride('calls', 'acme', { limit: 0, expiresInMs: 1000 });
    const paused = job(1, 'calls');
    testing.advance(999);
    expect(await job(2, 'calls', { cost: 6 })).toMatchObject({ reason: 'never-fits' });
    expect(served).toEqual([]);
    testing.advance(1);
    expect(await paused).toMatchObject({ allowed: true });
  });

  test.each([
    ['setLimit', (limiter) => limiter.setLimit('calls', 2)],
    ['setOverride', (limiter) => limiter.setOverride('calls', 'acme', { limit: 2 })],
    ['reset', (limiter) => limiter.reset('calls', 'acme')],
    ['disable()', (_, testing) => testing.disable()],
  ])('%s wakes the waiters', async (_, raise) => {
    const { job, limiter, testing } = await startWorker({ calls: { limit: 1 } }, { store: storeOf() });
    await job(1, 'calls');
    const waiting = job(2, 'calls');
    expect(await job(3, 'calls', { maxWaitMs: 20 })).toMatchObject({ reason: 'max-wait' });
    await raise(limiter, testing);
    expect(await waiting).toMatchObject({ allowed: true });
  });

  describe.each(['shadow', 'off'])("under enforcement '%s'", (enforcement) => {
    test.each([
      ['as an option', { enforcement }, () => undefined],
      ['as a switch', {}, (limiter) => limiter.setEnforcement(enforcement, { everywhere: true })],
    ])("%s, it still keeps to the other API's limits", async (_, options, set) => {
      const meters = { calls: { limit: 2 }, slots: { limit: 1, concurrent: true } };
      const { job, limiter, testing, events } = await startWorker(meters, { store: storeOf(), ...options });
      testing.advance(0);
      await set(limiter);
      const first = await job(1, { calls: 1, slots: 1 });
      expect(first).toMatchObject({ allowed: true, remaining: 0 });
      expect(await job(2, 'slots', { maxWaitMs: 0 })).toMatchObject({ reason: 'max-wait' });
      await job(3, 'calls');
      expect(await job(4, 'calls', { maxWaitMs: 0 })).toMatchObject({ reason: 'max-wait' });
      expect(await job(5, 'calls', { cost: 3 })).toMatchObject({ reason: 'never-fits' });
      expect(await limiter.consume('calls', 'acme', { cost: 3 })).toMatchObject({ allowed: true });

      const waiting = job(6, { calls: 1, slots: 1 });
      first.settle();
      testing.advance(60_000);
      expect(await waiting).toMatchObject({ allowed: true });
      expect(events.filter(({ type }) => type === 'refused')).toEqual([]);
    });

    test("only a policy's own shadow, or disable() in a test, lets a call go at once", async () => {
      const meters = { calls: { limit: 0 }, tried: { limit: 0, shadow: true } };
      const { job, testing } = await startWorker(meters, { store: storeOf(), enforcement });
      expect(await job(1, 'tried', { maxWaitMs: 0 })).toMatchObject({ allowed: true });
      testing.disable();
      expect(await job(2, 'calls', { maxWaitMs: 0 })).toMatchObject({ allowed: true });
      testing.enable();
      expect(await job(3, 'calls', { maxWaitMs: 0 })).toMatchObject({ reason: 'max-wait' });
    });
  });

  test.each(['acquire', 'reserve'])(
    'a slot from %s that is never settled is free after maxHoldMs, with a warning',
    async (method) => {
      const { job, limiter, logs, left } = await start({
        slots: { limit: 1, concurrent: true, maxHoldMs: 100 },
      });
      const startedAt = performance.now();
      const lost = await limiter[method]('slots', 'acme');
      expect(await job(1, 'slots')).toMatchObject({ allowed: true });
      expect(performance.now() - startedAt).toBeGreaterThanOrEqual(95);
      expect(logs[0]).toContain(`policy 'slots' from ${method}() for 100 ms (maxHoldMs)`);
      lost.settle();
      await until(async () => (await left('slots')) === 1);
    },
  );

  test('waiting is no refusal: it sends no event, and leads to no ban', async () => {
    const { job, events, testing } = await start({ calls: { limit: 1, blockMs: 9e6 } });
    await job(1, 'calls');
    const waiting = job(2, 'calls');
    await job(3, 'calls', { maxWaitMs: 20 });
    testing.advance(60_000);
    expect([await waiting, events]).toMatchObject([{ allowed: true }, []]);
  });

  test('a shadow policy is counted and reported, and never waited for', async () => {
    const { job, events } = await start({ calls: { limit: 1, shadow: true } });
    await job(1, 'calls');
    expect(await job(2, 'calls', { cost: 5 })).toMatchObject({ allowed: true });
    expect(events).toMatchObject([{ type: 'would-refuse', decision: { policy: 'calls' } }]);
  });
});

test('it works on a store that has only what every store must', async () => {
  const { job, limiter } = await startWorker({ calls: { limit: 1 } }, { store: leastStore() });
  const first = await job(1, 'calls');
  const second = job(2, 'calls');
  expect(await job(3, 'calls', { maxWaitMs: 20 })).toMatchObject({ reason: 'max-wait' });
  first.settle(0);
  expect(await second).toMatchObject({ allowed: true });
  expect(await limiter.inspect('calls', 'acme')).toMatchObject({ remaining: 0 });
});

test("a job queue's own kind of signal ends a wait, and later calls are served", async () => {
  const { job } = await startWorker({ calls: { limit: 2 } });
  const signal = new EmitterSignal();
  expect(await job(1, 'calls', { signal })).toMatchObject({ allowed: true });
  const waiting = job(2, 'calls', { signal, cost: 2 });
  signal.abort('enough');
  expect([await waiting, await job(3, 'calls')]).toMatchObject(['enough', { allowed: true }]);
});

test('maxWaitMs ends a wait in a line that moves at every look', async () => {
  const store = (host) => {
    const own = leastStore()(host);
    const peek = (hits) => {
      testing.advance(60_000);
      return own.peek(hits);
    };
    return { ...own, peek };
  };
  const { job, testing } = await startWorker({ calls: { limit: 1 } }, { store });
  const jobs = [1, 2, 3].map((name) => job(name, 'calls'));
  const impatient = job(4, 'calls', { maxWaitMs: 0 });
  expect(await impatient).toMatchObject({ reason: 'max-wait' });
  expect(await Promise.all(jobs)).toMatchObject([{ allowed: true }, { allowed: true }, { allowed: true }]);
});

describe('while the store is taking its hits', () => {
  /** A store that runs `meanwhile` once, between a peek and the take that follows it. */
  async function racing(meter, meanwhile) {
    let isArmed = false;
    const store = (host) => {
      const own = leastStore()(host);
      const take = async (hits) => {
        const isDue = isArmed;
        isArmed = false;
        if (isDue) await meanwhile(worker);
        return own.take(hits);
      };
      return { ...own, take };
    };
    const worker = await startWorker({ calls: meter }, { store });
    worker.testing.advance(0);
    isArmed = true;
    return worker;
  }

  test('a waiter that is aborted gives them back', async () => {
    const controller = new AbortController();
    const { job, left } = await racing({ limit: 5 }, () => controller.abort('enough'));
    expect(await job(1, 'calls', { signal: controller.signal })).toBe('enough');
    await job(2, 'calls');
    expect(await left('calls')).toBe(4);
  });

  test('a waiter that loses the room to another waits on, with no event and no ban', async () => {
    const meter = { limit: 1, blockMs: 9e6 };
    const { job, events, testing, left } = await racing(meter, ({ limiter }) =>
      limiter.consume('calls', 'acme'),
    );
    const waiting = job(1, 'calls');
    await job(2, 'calls', { maxWaitMs: 20 });
    expect(await left('calls')).toBe(0);
    testing.advance(60_000);
    expect([await waiting, events]).toMatchObject([{ allowed: true }, []]);
  });
});

test('the waiters of a subject are capped, with an error that says so', async () => {
  const { job, served, testing } = await startWorker({ calls: { limit: 10_000 } });
  testing.advance(0);
  await job('first', 'calls', { cost: 10_000 });
  const jobs = Array.from({ length: 10_000 }, (_, at) => job(at, 'calls'));
  expect(await job('more', 'calls')).toMatchObject({
    reason: 'queue-full',
    message: expect.stringContaining('10000 calls are already waiting'),
  });
  testing.advance(61_000);
  await Promise.all(jobs);
  expect(served.slice(1).every((name, at) => name === at) && served.length).toBe(10_001);
});

test.each([
  [[{}, 'acme'], "a policy's name, or costs by name"],
  [[['calls'], 'acme'], "a policy's name, or costs by name"],
  [['call', 'acme'], "needs a policy named 'call'"],
  [[{ calls: undefined }, 'acme'], "the cost for 'calls' must be a number"],
  [[{ calls: 1 }, 'acme', { cost: 2 }], 'Remove the cost option'],
  [['calls', undefined], 'The subject'],
  [['calls', 'acme', { timeout: 5 }], "has no option 'timeout'"],
  [['calls', 'acme', { maxWaitMs: -1 }], 'maxWaitMs must be a whole number'],
  [['calls', 'acme', { marginMs: 'wide' }], 'marginMs must be a whole number from 0 to 60000'],
  [['calls', 'acme', { signal: {} }], 'signal must be an AbortSignal'],
  [['plan', 'acme'], "Pass the subject's limit"],
])('acquire(...%j) names its mistake', async (args, message) => {
  const { limiter } = await startWorker({ calls: { limit: 1 }, plan: { limit: () => 1 } });
  await expect(limiter.acquire(...args)).rejects.toThrow(message);
});

test('a bare figure settles the one policy that is no slot, and is logged where there are several', async () => {
  const { job, left, logs } = await startWorker({
    calls: { limit: 10 },
    tokens: { limit: 100 },
    slots: { limit: 1, concurrent: true },
  });
  (await job(1, { tokens: 50, slots: 1 })).settle(20);
  (await job(2, { calls: 1, tokens: 50, slots: 1 })).settle(5);
  expect([await left('calls'), await left('tokens'), await left('slots')]).toEqual([9, 30, 1]);
  expect(logs).toEqual([expect.stringContaining("that was acquired, by name: 'calls', 'slots', 'tokens'")]);
});

test('fractions are rounded up, and a figure that is none leaves the estimate with a log line', async () => {
  const { job, left, logs } = await startWorker({ tokens: { limit: 100 } });
  (await job(1, { tokens: 9.5 })).settle({ tokens: NaN });
  (await job(2, 'tokens', { cost: 50 })).settle(19.5);
  expect([await left('tokens'), logs]).toEqual([70, [expect.stringContaining('RL_SETTLE_FAILED')]]);
});

test('closing a server whose handler waits answers the request, and does not hang', async () => {
  let isWaiting = false;
  @Controller()
  class Api {
    constructor(@Inject(RateLimiter) private readonly limiter) {}
    @Get() async call() {
      isWaiting = true;
      const ended = await this.limiter.acquire('spent', 'acme').catch(({ reason }) => reason);
      return { ended, isServedIfFree: (await this.limiter.acquire('free', 'acme')).allowed };
    }
  }
  const policy = (limit) => ({ by: 'token', limit, routes: { include: [] } });
  const { app, get } = await startApp({
    adapter: 'fastify',
    adapterOptions: { forceCloseConnections: false },
    options: { policies: { spent: policy(0), free: policy(1) } },
    controllers: [Api],
  });
  const response = get('/');
  await until(() => isWaiting);
  await app.close();
  expect((await response).body).toEqual({ ended: 'closed', isServedIfFree: true });
});
