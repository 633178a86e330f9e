import { setTimeout } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import { Controller, Get } from '@nestjs/common';
import { RateLimitPriority } from 'nestjs-scoped-rate-limit';
import { ADAPTERS, startApp } from '../support/app.js';
import { ipLimit } from '../support/controllers.js';
import { statuses, until } from '../support/http.js';
import { flood } from '../support/flood.js';

/** An app whose routes share two connections, each held for 50 ms: it can serve 40 requests a second. */
async function start(adapter, options) {
  const pool = { asked: 0, isSlow: true };
  const connections = [Promise.resolve(), Promise.resolve()];
  const query = () => {
    const index = pool.asked++ % connections.length;
    return (connections[index] = connections[index].then(() => pool.isSlow && setTimeout(50)));
  };
  @Controller()
  class Shop {
    @Get('browse') browse() {
      return query();
    }
    @Get('pay') @RateLimitPriority('critical') pay() {
      return query();
    }
  }
  const api = await startApp({
    adapter,
    controllers: [Shop],
    options: { capacity: 'auto', ...ipLimit(100_000), ...options },
  });
  const events = [];
  api.limiter.events$.subscribe((event) => events.push(event));
  return { ...api, pool, eventsOf: (type) => events.filter((event) => event.type === type) };
}

describe.each(ADAPTERS)("with capacity: 'auto' on %s", (adapter) => {
  test('a lasting overload has ordinary calls shed and critical ones served, and is logged once at each end', async () => {
    const api = await start(adapter, { capacity: { maxInFlight: 'auto', maxWaitMs: 1500 } });
    const stop = flood(() => api.get('/browse'));
    let browsing, payments;
    try {
      await until(() => api.eventsOf('overload-started').length > 0, 20_000);
      payments = await statuses(5, () => api.get('/pay', { from: '127.0.0.2' }));
    } finally {
      api.pool.isSlow = false;
      browsing = await stop();
    }
    await until(() => api.eventsOf('overload-ended').length > 0);

    // A long pause of the machine may cost one.
    expect(payments.filter((status) => status === 200).length).toBeGreaterThanOrEqual(4);
    const shed = api.eventsOf('shed').filter(({ route }) => route === 'GET /browse');
    expect(Object.keys(browsing)).toEqual(['200', '503']);
    expect(browsing[503]).toBe(shed.length);
    expect((await api.limiter.inspect('ip', '127.0.0.1')).remaining).toBe(100_000 - browsing[200]);
    expect(api.eventsOf('overload-started')).toHaveLength(1);
    expect(api.eventsOf('overload-ended')).toEqual([
      { type: 'overload-ended', durationMs: expect.any(Number), shed: api.eventsOf('shed').length },
    ]);
    expect(api.logs).toEqual([
      expect.stringMatching(/^warn: RL_OVERLOADED: .* get a 503/),
      expect.stringMatching(/^log: The overload is over .* were shed: [1-9]/),
    ]);
  });

  test('shadow mode reports that overload, and lets every call through to its handler', async () => {
    const api = await start(adapter, {
      capacity: { maxInFlight: 'auto', maxWaitMs: 1500 },
      enforcement: 'shadow',
    });
    const stop = flood(() => api.get('/browse'));
    let browsing;
    try {
      await until(() => api.eventsOf('overload-started').length > 0, 20_000);
    } finally {
      api.pool.isSlow = false;
      browsing = await stop();
    }
    expect(browsing).toEqual({ 200: api.pool.asked });
    expect([api.eventsOf('would-shed').length > 0, api.eventsOf('shed')]).toEqual([true, []]);
    expect(api.logs[1]).toMatch(/^warn: RL_OVERLOADED: .* would get a 503/);
  });
});
