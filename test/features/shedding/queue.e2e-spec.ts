import { describe, expect, jest, test } from '@jest/globals';
import { Controller, Get, Version, VersioningType } from '@nestjs/common';
import {
  ietfContract,
  laravelContract,
  RateLimitMiddleware,
  RateLimitPriority,
  scopedContract,
} from 'nestjs-scoped-rate-limit';
import { ADAPTERS } from '../../support/app.js';
import { budgetOf, ipLimit } from '../../support/controllers.js';
import { repeat, until } from '../../support/http.js';
import { IMPATIENT, startQueue, statusesOf } from './support/queue.js';

describe.each(ADAPTERS)('on %s', (adapter) => {
  const start = (options, rest) => startQueue({ adapter, options, ...rest });

  /** Queues each `[path, init]` in turn behind a held request, and gives the order in which they are then served. */
  async function orderOf(api, requests) {
    await api.hold();
    const calls = await repeat(requests.length, (index) => api.enqueue(...requests[index]));
    expect(api.served).toEqual([]);
    api.release();
    expect(new Set(await statusesOf(calls))).toEqual(new Set([200]));
    await api.idle();
    return api.served;
  }

  describe('the order', () => {
    test("is critical, normal, low, then the oldest, and a method's priority overrides its class's", async () => {
      const paths = ['/low/e', '/normal/c', '/critical/a', '/restored/d', '/low/f', '/critical/b'];
      const requests = paths.map((path) => [path]);
      expect((await orderOf(await start(), requests)).join('')).toBe('abcdef');
    });

    test.each([
      ['keeps its address and bearer value', () => ({ from: '127.0.0.2', token: 'heavy' })],
      ['rotates its address', (n) => ({ from: `127.0.1.${n + 1}`, token: 'heavy' })],
      ['rotates its bearer value', (n) => ({ from: '127.0.0.2', token: `heavy-${n}` })],
      ['rotates within an IPv6 network', (n) => ({ headers: { 'x-forwarded-for': `2001:db8::${n + 1}` } })],
    ])('has a light caller ahead of a heavy one that %s', async (_name, initOf) => {
      const api = await start({ proxies: 1 });
      await api.hold();
      // Weights halve each second, so these all come at once. They are too few to be an overload.
      const heavy = Array.from({ length: 14 }, (_, n) => api.get('/normal/heavy', initOf(n)));
      await until(() => api.controller.queued === 14);
      const light = await api.enqueue('/normal/light', { from: '127.0.0.3', token: 'light' });
      api.release();
      await Promise.all([...heavy, light.response]);
      expect([api.served[0], api.served.length]).toEqual(['light', 15]);
    });

    test('follows the priority of the version that is asked for', async () => {
      @Controller('versioned')
      class Versions {
        @Get() @Version('1') one() {
          return api.serve('one');
        }
        @Get() @Version('2') @RateLimitPriority('critical') two() {
          return api.serve('two');
        }
        @Get() @Version('3') @RateLimitPriority('low') three() {
          return api.serve('three');
        }
      }
      const setup = (app) => app.enableVersioning({ type: VersioningType.HEADER, header: 'version' });
      const api = await start({}, { controllers: [Versions], setup });
      const requests = ['3', '1', '2'].map((version) => ['/versioned', { headers: { version } }]);
      expect(await orderOf(api, requests)).toEqual(['two', 'one', 'three']);
      expect(await api.used()).toBe(3);
    });

    test.each([
      ['where the app mounts it', (app) => app.use(app.get(RateLimitMiddleware).use), []],
      ['at the guard if it is not mounted', undefined, ['/low/b', '/critical/a']],
    ])("holds with gate: 'manual', %s", async (_name, setup, passed) => {
      const api = await start({ gate: 'manual' }, { setup });
      await api.hold();
      const calls = [await api.enqueue('/low/b'), await api.enqueue('/critical/a')];
      expect(api.passed).toEqual(['/held', ...passed]);
      api.release();
      expect([await statusesOf(calls), api.served, await api.used()]).toEqual([[200, 200], ['a', 'b'], 2]);
      await api.idle();
    });
  });

  describe('who queues', () => {
    test('a request spends nothing and meets no middleware until its turn, and then spends once', async () => {
      const api = await start();
      await api.hold();
      const { response } = await api.enqueue('/normal/a');
      expect([await api.used(), api.passed]).toEqual([0, ['/held']]);
      api.release();
      expect([budgetOf(await response), await api.used()]).toEqual(['119/120', 1]);
    });

    test('a request that its own limit refuses gets its 429 at once, and takes no place', async () => {
      const api = await start();
      await api.get('/once/a');
      await api.hold();
      const response = await api.get('/once/b');
      expect([response.status, budgetOf(response), api.controller.queued]).toEqual([429, '0/1', 0]);
      expect(api.events.map(({ type }) => type)).toEqual(['refused']);
    });

    test('requests that queue on the last unit of a budget get no more than that', async () => {
      const api = await start();
      await api.hold();
      const calls = await repeat(3, (n) => api.enqueue(`/once/${n}`));
      api.release();
      expect(await statusesOf(calls)).toEqual([200, 429, 429]);
      await api.idle();
    });

    test('exempt routes, allowlisted addresses and skipped callers pass a standing queue', async () => {
      const api = await start({ allowlist: ['127.0.0.9'], skip: ({ headers }) => 'x-probe' in headers });
      await api.hold();
      await api.enqueue('/critical/waiting');
      const responses = [
        await api.get('/health'),
        await api.get('/low/allowlisted', { from: '127.0.0.9' }),
        await api.get('/low/skipped', { headers: { 'x-probe': '1' } }),
      ];
      expect(responses.map(({ status }) => status)).toEqual([200, 200, 200]);
      expect(api.served).toEqual(['allowlisted', 'skipped']);
      expect([api.controller.inFlight, api.controller.queued]).toEqual([1, 1]);
    });

    test('a long poll waits for its turn, and then holds no seat', async () => {
      const api = await start();
      const polls = await repeat(3, () => api.hold('/poll'));
      expect([(await api.get('/normal/a')).status, api.controller.inFlight]).toEqual([200, 0]);
      await api.hold();
      polls.push(await api.enqueue('/poll'));
      api.release();
      await api.idle();
      await until(() => api.passed.filter((path) => path === '/poll').length === 4);
      expect((await api.get('/normal/b')).status).toBe(200);
      api.release();
      expect(await statusesOf(polls)).toEqual([200, 200, 200, 200]);
    });

    test.each([[{ maxInFlight: 1 }], [{ maxInFlight: '1', maxWaitMs: '0' }]])(
      'nobody does with %j, where even a critical request is shed at once',
      async (capacity) => {
        const api = await start({ capacity });
        const join = jest.spyOn(api.controller, 'join');
        await api.hold();
        expect((await api.get('/critical/a')).status).toBe(503);
        expect(join).not.toHaveBeenCalled();
        expect(api.logs).toEqual([
          expect.stringMatching(
            /^warn: RL_PRIORITY_WITHOUT_QUEUE: @RateLimitPriority on ALL \/low\/:name has no effect.*capacity: 'auto'/,
          ),
        ]);
      },
    );
  });

  describe('a request that is shed', () => {
    test.each([
      ['scoped', scopedContract(), { detail: expect.objectContaining({ code: 'service_unavailable' }) }],
      ['Laravel', laravelContract(), { message: 'Service Unavailable' }],
      ['IETF', ietfContract(), expect.objectContaining({ title: 'Temporary Reduced Capacity', status: 503 })],
    ])(
      "gets the %s contract's 503 with jitter and CORS headers, and spends nothing",
      async (_name, contract, body) => {
        const api = await start({ contract, capacity: IMPATIENT }, { setup: (app) => app.enableCors() });
        await api.hold();
        const init = { headers: { origin: 'https://shop.example' } };
        const responses = await Promise.all(Array.from({ length: 50 }, () => api.get('/normal/a', init)));
        const headers = expect.objectContaining({
          'cache-control': 'no-store',
          'access-control-allow-origin': '*',
          'access-control-expose-headers': expect.stringMatching(/retry-after/i),
        });
        expect(responses).toEqual(Array(50).fill({ status: 503, body, headers }));
        expect(new Set(responses.map(({ headers }) => headers['retry-after']))).toEqual(
          new Set(['1', '2', '3']),
        );
        expect([await api.used(), api.passed]).toEqual([0, ['/held']]);
      },
    );

    test('shows its budget, and is reported with its route, priority and address', async () => {
      const api = await start({ capacity: IMPATIENT });
      await api.get('/normal/a');
      await api.hold();
      expect(budgetOf(await api.get('/critical/b', { from: '127.0.0.7' }))).toBe('120/120');
      expect(budgetOf(await api.get('/normal/c'))).toBe('119/120');
      expect(api.events).toEqual([
        { type: 'shed', reason: 'capacity', route: 'ALL /critical/:name', priority: 'critical' },
        { type: 'shed', reason: 'capacity', route: 'ALL /normal/:name' },
      ]);
      expect(api.events.map(({ id }) => id)).toEqual(['127.0.0.7', '127.0.0.1']);
    });

    test('shows no budget if its caller has no limit', async () => {
      const api = await start({ capacity: IMPATIENT, gate: 'manual', ...ipLimit(() => Infinity) });
      api.limiter.setMaintenance(true);
      expect(budgetOf(await api.get('/normal/a'))).toBeUndefined();
      api.limiter.setMaintenance(false);
      await api.hold();
      const response = await api.get('/normal/a');
      expect([response.status, budgetOf(response)]).toEqual([503, undefined]);
    });
  });

  describe('a switch', () => {
    test.each(['shadow', 'off'])("of enforcement to '%s' lets all that wait go on", async (mode) => {
      const api = await start();
      await api.hold();
      const calls = await repeat(3, (n) => api.enqueue(`/low/${n}`));
      api.limiter.setEnforcement(mode);
      expect([await statusesOf(calls), api.events]).toEqual([[200, 200, 200], []]);

      api.limiter.setEnforcement('on');
      const later = await api.enqueue('/low/later');
      api.release();
      expect(await statusesOf([later])).toEqual([200]);
      await api.idle();
    });

    test('to maintenance turns away those that wait, before they do any work', async () => {
      const api = await start();
      await api.hold();
      const calls = await repeat(3, (n) => api.enqueue(`/normal/${n}`));
      api.limiter.setMaintenance(true);
      expect((await api.get('/normal/new')).status).toBe(503);
      api.release();
      expect(await statusesOf(calls)).toEqual([503, 503, 503]);
      expect(api.events.map(({ reason }) => reason)).toEqual(Array(4).fill('maintenance'));
      expect([api.passed, await api.used()]).toEqual([['/held'], 0]);
      await api.idle();
    });
  });

  describe('in shadow mode', () => {
    test.each([[IMPATIENT], [{ maxInFlight: 1 }]])(
      'with %j, a request that would be shed is served, and reported once',
      async (capacity) => {
        const api = await start({ capacity, enforcement: 'shadow' });
        const calls = [await api.hold(), await api.hold()];
        await until(() => api.events.length > 0);
        api.release();
        expect(await statusesOf(calls)).toEqual([200, 200]);
        await api.idle();
        expect(api.events).toEqual([{ type: 'would-shed', reason: 'capacity', route: 'ALL /held' }]);
      },
    );

    test('nobody waits, and a request that would have had its turn is not reported', async () => {
      const api = await start({ enforcement: 'shadow' });
      await api.hold();
      expect((await api.get('/low/a')).status).toBe(200);
      api.release();
      await api.idle();
      expect(api.events).toEqual([]);
    });
  });
});
