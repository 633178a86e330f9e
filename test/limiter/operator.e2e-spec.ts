import { inspect } from 'node:util';
import { describe, expect, test } from '@jest/globals';
import { hours, RateLimit, RateLimitConfigError } from 'nestjs-scoped-rate-limit';
import { Engine } from '../../lib/nest/engine.js';
import { minimalStore } from '../stores/scripts/minimal-store.js';
import { startApp } from '../support/app.js';
import { authenticated, budgetOf, controllerOf } from '../support/controllers.js';
import { repeat, statuses } from '../support/http.js';
import { useStores } from '../support/stores.js';

const controllers = [
  controllerOf({
    'GET /a': [authenticated()],
    'GET /own': [RateLimit({ ip: { limit: 90, windowMs: hours(1) } }), RateLimit(9)],
    'GET /items/:id': [RateLimit({ ip: { limit: 1, per: 'url', blockMs: 600_000 } })],
  }),
];
const ann = { token: 'ok-ann' };
const PLANS = { ann: { limit: 10 }, bob: { limit: 100, windowMs: hours(1), burst: 4 } };
const nowhere = { routes: { include: [] } };
const policies = {
  ip: { by: 'ip', limit: 120 },
  token: { by: 'token', limit: ({ user }) => PLANS[user.sub] },
  api: { by: 'bearer', limit: 5, burst: 7, ...nowhere },
  monthly: { by: 'token', limit: 2, period: 'month', ban: { afterRefusals: 1, forMs: 60_000 }, ...nowhere },
};

const UNCHANGED = {
  enforcement: { mode: 'on', everywhere: false },
  maintenance: { on: false, everywhere: false },
  limits: [],
  blocks: [],
  overrides: [],
  bans: [],
};

async function start(store) {
  const started = await startApp({ controllers, options: { store, policies } });
  started.testing.advance(0);
  const changes = [];
  started.limiter.events$.subscribe((event) => event.type === 'changed' && changes.push(event));
  const { clock } = started.app.get(Engine);
  return { ...started, changes, inMs: (ms) => new Date(clock.now() + ms) };
}

describe.each(useStores())('with the %s store', (_name, store) => {
  async function changeAll({ limiter, get }, options) {
    await limiter.consume('monthly', 'ann', { cost: 3 });
    await statuses(2, () => get('/items/7'));
    await limiter.setOverride('token', 'ann', { factor: '2', ...options });
    await limiter.setOverride('ip.2', '10.0.0.1', { route: 'get /own', limit: 0, ...options });
    await limiter.setLimit('token', { factor: 0.5, ...options });
    await limiter.setLimit('ip', 3, { route: '/own', ...options });
    await limiter.block({ ip: '10.0.0.9/8' }, options);
    await limiter.block({ policy: 'api', id: 'hunter2' }, options);
    await limiter.setEnforcement('shadow', { everywhere: true, ...options });
    limiter.setMaintenance(true, { retryAfterMs: 5000, ...options });
  }

  test('state() lists each change with its end and its note, until it expires', async () => {
    const app = await start(store());
    const { limiter, inMs } = app;
    expect(await limiter.state()).toStrictEqual(UNCHANGED);
    await changeAll(app, { expiresInMs: 600_000, note: ' <b>Ticket 7</b> ' });
    const terms = { expiresAt: inMs(600_000), note: '<b>Ticket 7</b>' };
    const subject = limiter.subjectOf('token', 'ann');
    expect(await limiter.state()).toStrictEqual({
      enforcement: { mode: 'shadow', everywhere: true, ...terms },
      maintenance: { on: true, everywhere: false, retryAfterMs: 5000, ...terms },
      limits: [
        { policy: 'token', factor: 0.5, ...terms },
        { policy: 'ip', route: 'GET /own', limit: 3, ...terms },
      ],
      blocks: [
        { ip: '10.0.0.0/8', ...terms },
        { policy: 'api', subject: limiter.subjectOf('api', 'hunter2'), ...terms },
      ],
      overrides: [
        { policy: 'ip.2', route: 'GET /own', subject: '10.0.0.1', limit: 0, ...terms },
        { policy: 'token', subject, factor: 2, ...terms },
      ],
      bans: [
        {
          policy: 'ip',
          route: 'GET /items/:id',
          subject: '127.0.0.1',
          bucket: expect.any(String),
          expiresAt: inMs(600_000),
        },
        { policy: 'monthly', subject, expiresAt: inMs(60_000) },
      ],
    });
    app.testing.advance(600_000);
    expect(await limiter.state()).toStrictEqual(UNCHANGED);
    expect(budgetOf(await app.get('/a', ann))).toBe('119/120');
  });

  test('each entry undoes itself, also after JSON', async () => {
    const app = await start(store());
    const { limiter } = app;
    await limiter.consume('monthly', 'ann');
    await changeAll(app, { note: 'Old' });
    const { limits, blocks, overrides, bans } = JSON.parse(JSON.stringify(await limiter.state()));
    app.changes.length = 0;
    for (const [method, entries] of Object.entries({
      clearLimit: limits,
      unblock: blocks,
      clearOverride: overrides,
      reset: bans,
    }))
      for (const entry of entries) await limiter[method](entry, { note: 'New' });
    expect(await limiter.state()).toMatchObject({ limits: [], blocks: [], overrides: [], bans: [] });
    expect(app.changes.map(({ note }) => note)).toEqual(Array(8).fill('New'));
    expect(await limiter.inspect('monthly', 'ann')).toMatchObject({ allowed: true, remaining: 1 });
  });

  test('each change is one event, which shows no secret when it is logged', async () => {
    const app = await start(store());
    const { limiter, changes, inMs } = app;
    await changeAll(app, { expiresInMs: 1000, note: 'Why' });
    await limiter.reset('token', 'hunter2');
    const common = { type: 'changed', expiresAt: inMs(1000), note: 'Why' };
    expect(changes).toStrictEqual([
      {
        ...common,
        action: 'setOverride',
        policy: 'token',
        subject: limiter.subjectOf('token', 'ann'),
        factor: 2,
      },
      { ...common, action: 'setOverride', policy: 'ip.2', route: 'GET /own', subject: '10.0.0.1', limit: 0 },
      { ...common, action: 'setLimit', policy: 'token', factor: 0.5 },
      { ...common, action: 'setLimit', policy: 'ip', route: 'GET /own', limit: 3 },
      { ...common, action: 'block', ip: '10.0.0.0/8' },
      { ...common, action: 'block', policy: 'api', subject: limiter.subjectOf('api', 'hunter2') },
      { ...common, action: 'setEnforcement', mode: 'shadow', everywhere: true },
      { ...common, action: 'setMaintenance', on: true, everywhere: false },
      { type: 'changed', action: 'reset', policy: 'token', subject: limiter.subjectOf('token', 'hunter2') },
    ]);
    expect([changes[0].id, changes[5].id]).toEqual(['ann', undefined]);
    expect(inspect(changes) + JSON.stringify(changes)).not.toContain('hunter2');
  });

  test("a factor multiplies each customer's own plan and its burst, and follows a change of plan", async () => {
    const { limiter, get } = await start(store());
    const passing = async (name) =>
      (await statuses(35, () => get('/a', { token: `ok-${name}` }))).filter((status) => status === 200)
        .length;
    for (const name of ['ann', 'bob']) await limiter.setOverride('token', name, { factor: 2.5 });
    expect([await passing('ann'), await passing('bob')]).toEqual([25, 10]);
    expect((await get('/a', { token: 'ok-bob' })).body.detail).toMatchObject({ limit: 250, burst: 10 });
    expect(await limiter.inspect('token', 'ann', { limit: 20 })).toMatchObject({ limit: 50, remaining: 25 });
    await expect(limiter.inspect('token', 'ann')).rejects.toThrow('as { limit }');
  });

  test('setLimit multiplies every plan in its own window, and an override multiplies that', async () => {
    const { limiter, get } = await start(store());
    await limiter.setLimit('token', { factor: 0.5 });
    await limiter.setOverride('token', 'ann', { factor: 3 });
    const last = (await repeat(3, () => get('/a', { token: 'ok-bob' }))).at(-1);
    expect(last.body.detail).toMatchObject({ limit: 50, burst: 2, window_seconds: 3600 });
    expect(await limiter.inspect('token', 'ann', PLANS.ann)).toMatchObject({ limit: 15 });
  });

  test('a settlement under a factor goes by the burst that applied', async () => {
    const { limiter } = await start(store());
    await limiter.setOverride('api', 'key', { factor: 10 });
    (await limiter.reserve('api', 'key', { cost: 60 })).settle(20);
    expect(await limiter.inspect('api', 'key')).toMatchObject({ limit: 50, remaining: 50 });
  });

  test('every method takes { subject }', async () => {
    const { limiter } = await start(store());
    const who = { subject: ` ${limiter.subjectOf('api', 'key')} ` };
    await limiter.consume('api', who);
    await limiter.reserve('api', who);
    await limiter.acquire('api', who);
    expect(await limiter.inspect('api', 'key')).toMatchObject({ remaining: 4 });
    await limiter.reset('api', who);
    await limiter.setOverride('api', who, { limit: 0 });
    expect(await limiter.inspect('api', 'key')).toMatchObject({ limit: 0 });
    await limiter.clearOverride('api', who);
    expect(await limiter.inspect('api', who)).toMatchObject({ remaining: 7 });
    expect(limiter.subjectOf('ip', { subject: '2001:db8::1' })).toBe('2001:db8::');
  });

  test("a switch of this process hides the fleet's until it expires", async () => {
    const { limiter, testing, get } = await start(store());
    await limiter.setMaintenance(true, { everywhere: true, expiresInMs: 9000 });
    limiter.setMaintenance(false, { expiresInMs: 1000 });
    const after = async (ms) => (testing.advance(ms), (await get('/a', ann)).status);
    expect([await after(999), await after(1), await after(7999), await after(1)]).toEqual([
      200, 503, 503, 200,
    ]);
  });

  test('a mistaken call is rejected with its cause, and changes nothing', async () => {
    const { limiter, changes } = await start(store());
    const note = 'n'.repeat(501);
    const mistakes = [
      [() => limiter.block({ ip: '10.0.0.0/33' }), 'must be an IP address or a CIDR range'],
      [() => limiter.block('10.0.0.1'), 'must be an object'],
      [() => limiter.block({}), '{ ip }, { policy, id } or { policy, subject }'],
      [() => limiter.block({ id: 'ann' }), '{ ip }, { policy, id }'],
      [() => limiter.block({ ip: '10.0.0.1', policy: 'token', id: 'ann' }), '{ ip }, { policy, id }'],
      [() => limiter.block({ ip: '10.0.0.1', expiresInMs: 5 }), "no option 'expiresInMs'"],
      [() => limiter.block({ policy: 'tokn', id: 'ann' }), "needs a policy named 'tokn'"],
      [() => limiter.block({ policy: 'token', id: '' }), 'a string or a number'],
      [() => limiter.block({ policy: 'token', subject: 'ann' }), 'a hash of 22 characters'],
      [() => limiter.block({ ip: '10.0.0.1' }, { expiresInMs: 0 }), 'expiresInMs must be a whole number'],
      [() => limiter.block({ ip: '10.0.0.1' }, { note }), 'has 501 characters, and may have at most 500'],
      [() => limiter.block({ ip: '10.0.0.1' }, { note: {} }), 'note must be a string'],
      [() => limiter.setOverride('token', 'ann', { factor: 0 }), 'factor must be a number above 0'],
      [() => limiter.setOverride('token', 'ann', { factor: 'two' }), 'factor must be a number above 0'],
      [() => limiter.setOverride('token', 'ann', { factor: 2, limit: 2 }), 'both limit and factor'],
      [() => limiter.setOverride('token', 'ann', { limit: 2, note }), 'at most 500'],
      [() => limiter.setOverride('ip', '10.0.0.0/8', { limit: 0 }), 'must be an IP address'],
      [() => limiter.setLimit('token', { factor: Infinity }), 'up to 1000000'],
      [() => limiter.setLimit('token', 2, { note }), 'at most 500'],
      [() => limiter.setEnforcement('off', { note }), 'at most 500'],
      [() => limiter.setMaintenance(true, { everywhere: true, expiresInMs: -1 }), 'a whole number'],
      [() => limiter.reset({ policy: 'ip', subject: '10.0.0.1', bucket: '{x}' }), 'as state() gives it'],
    ];
    for (const [call, message] of mistakes) {
      const error = await (async () => call())().catch((it) => it);
      expect([error instanceof RateLimitConfigError, error?.message]).toEqual([
        true,
        expect.stringContaining(message),
      ]);
    }
    expect([await limiter.state(), changes]).toEqual([UNCHANGED, []]);
  });

  test('any text of 500 characters is a note', async () => {
    const { limiter } = await start(store());
    const note = `${'\0"\\/\n€😀'.repeat(62)}end\ud83d`;
    await limiter.setOverride('ip', '10.0.0.1', { limit: 1, note });
    await limiter.block({ ip: '10.0.0.1' }, { note });
    await limiter.setLimit('ip', 1, { note });
    const { overrides, blocks, limits } = await limiter.state();
    expect([...overrides, ...blocks, ...limits].map((it) => it.note)).toEqual(
      Array(3).fill(note.toWellFormed()),
    );
  });
});

test('policies() describes each policy and each budget of a route', async () => {
  const common = { per: 'subject', shadow: false };
  const window = { ...common, by: 'ip', algorithm: 'sliding-window', windowMs: 60_000 };
  expect((await start()).limiter.policies()).toStrictEqual([
    { ...window, name: 'ip', limit: 120 },
    { ...window, name: 'token', by: 'token' },
    { ...window, name: 'api', by: 'bearer', algorithm: 'token-bucket', limit: 5, burst: 7 },
    { ...common, name: 'monthly', by: 'token', algorithm: 'quota', limit: 2, period: 'month' },
    { ...window, name: 'ip', route: 'GET /own', limit: 9 },
    { ...window, name: 'ip.2', route: 'GET /own', limit: 90, windowMs: hours(1) },
    { ...window, name: 'ip', route: 'GET /items/:id', limit: 1, per: 'url' },
  ]);
});

test('a store that lacks the optional methods keeps limiting, and each call that needs one names it', async () => {
  const { limiter, get } = await startApp({ controllers, options: { store: minimalStore() } });
  await expect(limiter.block({ ip: '127.0.0.1' })).rejects.toThrow('block() needs a store with readBlocks()');
  await expect(limiter.unblock({ ip: '127.0.0.1' })).rejects.toThrow('writeBlock()');
  await expect(limiter.state()).rejects.toThrow('state() needs a store with listOverridesAndBans()');
  for (const options of [{ factor: 2 }, { limit: 0, note: 'Why' }])
    await expect(limiter.setOverride('ip', '127.0.0.1', options)).rejects.toThrow('listOverridesAndBans()');
  await limiter.setOverride('ip', { subject: '127.0.0.1' }, { limit: 1, expiresInMs: 60_000 });
  expect(await statuses(2, () => get('/a', ann))).toEqual([200, 429]);
});
