import { afterEach, describe, expect, test } from '@jest/globals';
import { Controller, Get, Res, UseInterceptors } from '@nestjs/common';
import { scopedContract } from 'nestjs-scoped-rate-limit';
import { Observable, timeout } from 'rxjs';
import { ADAPTERS, startApp } from '../support/app.js';
import { controllerOf, ipLimit } from '../support/controllers.js';
import { repeat, statuses, until } from '../support/http.js';
import { closeSessions, connectHttp2 } from '../support/http2.js';

const slots = (rest) => ({ policies: { work: { by: 'ip', limit: 2, concurrent: true, ...rest } } });
const TWO_AT_ONCE = [
  ['two slots', slots(), 429],
  ['a capacity of two', { capacity: { maxInFlight: 2 } }, 503],
];
const impatient = { intercept: (_context, next) => next.handle().pipe(timeout(10)) };

async function start(adapter, options, rest) {
  const running = [];
  const work = () => new Promise((resolve) => running.push(resolve));
  const stopped = [];
  @Controller()
  class Work {
    @Get('quick') quick() {}
    @Get('slow') slow() {
      return work();
    }
    @Get('by-hand') async byHand(@Res() response) {
      await work();
      (response.raw ?? response).end();
    }
    @Get('timed') @UseInterceptors(impatient) timed() {
      return work();
    }
    @Get('cancellable') @UseInterceptors(impatient) cancellable() {
      return new Observable(() => () => stopped.push(true));
    }
  }
  return { ...(await startApp({ adapter, controllers: [Work], options, ...rest })), running, stopped };
}

describe.each(TWO_AT_ONCE)('on HTTP/2, with %s', (_name, options, refused) => {
  afterEach(closeSessions);

  test.each(['GET /slow', 'HEAD /slow', 'GET /by-hand'])(
    'a cancelled %s holds its slot until its handler returns',
    async (route) => {
      const [method, path] = route.split(' ');
      const { port, running } = await start('fastify', options, { adapterOptions: { http2: true } });
      const send = connectHttp2(port);
      const cancel = new AbortController();
      const cancelled = [0, 1].map(() => send(path, { method, signal: cancel.signal }));
      await until(() => running.length === 2);
      cancel.abort();
      await Promise.all(cancelled);
      expect((await send('/quick')).status).toBe(refused);

      for (const finish of running.splice(0)) finish();
      await until(async () => (await send('/quick')).status === 200);
      const again = [send('/slow'), send('/slow')];
      await until(() => running.length === 2);
      for (const finish of running) finish();
      expect(await Promise.all(again)).toEqual([{ status: 200 }, { status: 200 }]);
    },
  );
});

describe.each(ADAPTERS)('on %s', (adapter) => {
  describe.each(TWO_AT_ONCE)('with %s', (_name, options, refused) => {
    test('a handler that an interceptor has given up on keeps its slot', async () => {
      const { get, running } = await start(adapter, options);
      expect(await statuses(20, () => get('/timed'))).toEqual([500, 500, ...Array(18).fill(refused)]);
      expect(running).toHaveLength(2);
      running[0]();
      await until(async () => (await get('/quick')).status === 200);
    });

    test('an Observable that an interceptor has given up on is stopped, and frees its slot', async () => {
      const { get, stopped } = await start(adapter, options);
      expect([await statuses(3, () => get('/cancellable')), stopped.length]).toEqual([[500, 500, 500], 3]);
    });
  });

  test('a handler that never returns loses its slot maxHoldMs after its caller has left, with a warning', async () => {
    const { get, running, logs } = await start(adapter, slots({ maxHoldMs: '50' }));
    const leave = new AbortController();
    for (let n = 0; n < 2; n++) get('/slow', { signal: leave.signal }).catch(() => {});
    await until(() => running.length === 2);
    await new Promise((resolve) => setTimeout(resolve, 100));
    expect((await get('/quick')).status).toBe(429);
    leave.abort();
    await until(async () => (await get('/quick')).status === 200);
    expect(logs).toEqual([
      expect.stringMatching(/^warn: RL_SLOT_TIMEOUT: The handler of GET \/slow .* 50 ms .* policy 'work'/),
    ]);
  });

  test.each([
    ['throws', () => JSON.parse('{')],
    ['rejects', async () => JSON.parse('{')],
  ])('a message function that %s after middleware has answered is one log line', async (_name, message) => {
    const waiting = [];
    const { get, logs } = await startApp({
      adapter,
      controllers: [controllerOf({ 'GET /a': [] })],
      options: { ...ipLimit(() => 1), contract: scopedContract({ message }) },
      setup: (app) => app.use((_request, response) => waiting.push(() => response.writeHead(401).end())),
    });
    const responses = [get('/a'), get('/a')];
    await until(() => waiting.length === 2);
    for (const answer of waiting) answer();
    expect((await Promise.all(responses)).map(({ status }) => status)).toEqual([401, 401]);
    await until(() => logs.length > 0);
    expect(logs).toEqual([
      expect.stringMatching(/^error: RL_CALLBACK_FAILED: A request that reached no guard/),
    ]);
  });

  test('a contract whose headers fail costs an admitted request only its headers', async () => {
    const contract = { ...scopedContract(), headers: () => ({ 'X-Left': 'two\nlines' }) };
    const { get, logs } = await start(adapter, { ...ipLimit(2), contract });
    expect(await statuses(3, () => get('/quick'))).toEqual([200, 200, 429]);
    expect(logs).toEqual([
      expect.stringMatching(/^error: RL_CALLBACK_FAILED: The contract's headers\(\) failed/),
    ]);
  });

  test('a late refusal does not give back what the gate took for a request that middleware has served', async () => {
    const policies = {
      ip: { by: 'ip', limit: 3 },
      own: { by: { stage: 'before-auth', key: (it) => it.url }, limit: 0 },
    };
    const setup = (app) => app.use((_request, response) => response.writeHead(401).end());
    const { get } = await start(adapter, { policies }, { setup });
    expect((await repeat(4, (n) => get(`/quick?${n}`))).map(({ status }) => status)).toEqual([
      401, 401, 401, 429,
    ]);
  });
});

test('maxHoldMs on a policy without slots stops the start', async () => {
  await expect(start('express', ipLimit(2, { maxHoldMs: 5 }))).rejects.toThrow(/maxHoldMs.*concurrent: true/);
});
