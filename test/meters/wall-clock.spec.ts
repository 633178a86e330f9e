import { randomUUID } from 'node:crypto';
import { afterEach, describe, expect, jest, test } from '@jest/globals';
import { days, hours, memoryStore, minutes, redisStore } from 'nestjs-scoped-rate-limit';
import { Clock } from '../../lib/core/clock.js';
import { Calendar } from '../../lib/meters/quota/calendar.js';
import { onTestEnd } from '../faults/support/cleanup.js';
import { hitOf, openGuarded } from '../stores/support.js';
import { startApp } from '../support/app.js';
import { controllerOf } from '../support/controllers.js';
import { statuses } from '../support/http.js';
import { useRedis } from '../support/redis.js';

const redis = useRedis();
const trueNow = Date.now;
const MIDNIGHT = Date.UTC(2040, 5, 10);
const STORES = {
  memory: () => memoryStore(),
  Redis: () => redisStore(redis.url, { prefix: randomUUID(), timeoutMs: 5000 }),
};
afterEach(() => jest.restoreAllMocks());

/** Sets the wall clock, which runs on from there. The monotonic clock knows nothing of it. */
function setWall(toMs) {
  const offsetMs = toMs - trueNow();
  jest.spyOn(Date, 'now').mockImplementation(() => trueNow() + offsetMs);
}

async function serve(store, policy) {
  const options = { store, policies: { ip: { by: 'ip', limit: 2, ...policy } } };
  const { get } = await startApp({ controllers: [controllerOf({ 'GET /a': [] })], options });
  return (count) => statuses(count, () => get('/a'));
}

/** A process with a daily quota of 2. `admitted` tries three hits. */
async function open(factory) {
  const [clock, calendar] = [new Clock(), new Calendar('day', 'UTC')];
  const store = factory({ clock, evicted() {} });
  onTestEnd(() => store.close());
  await store.open?.();
  const hit = () => hitOf(2, { meter: 'quota' }, { period: calendar.presentPeriod(clock) });
  async function admitted() {
    store.sweep?.(100);
    let count = 0;
    for (let n = 0; n < 3; n++) count += Number((await store.take([hit()]))[0].verdict === 'admitted');
    return count;
  }
  const hoursLeft = async () => Math.round((await store.peek([hit()]))[0].resetMs / hours(1));
  return { store, clock, hit, admitted, hoursLeft };
}

/** Lets time pass, on the monotonic clock too. */
function pass(ms) {
  const monotonic = performance.now.getMockImplementation?.() ?? performance.now.bind(performance);
  setWall(Date.now() + ms);
  jest.spyOn(performance, 'now').mockImplementation(() => monotonic() + ms);
}

describe.each(Object.keys(STORES))('on %s, a daily quota', (name) => {
  test.each([
    ['a suspension of two days', days(2)],
    ['a correction by a day', days(1)],
  ])('is in the new period after %s', async (_name, stepMs) => {
    setWall(MIDNIGHT + hours(12));
    const send = await serve(STORES[name](), { period: 'day' });
    expect(await send(3)).toEqual([200, 200, 429]);
    setWall(Date.now() + stepMs);
    expect(await send(3)).toEqual([200, 200, 429]);
  });

  test.each([minutes(2), hours(5), days(1), days(400)])(
    'stays spent after a step back of %i ms',
    async (stepMs) => {
      setWall(MIDNIGHT + minutes(1));
      const send = await serve(STORES[name](), { period: 'day' });
      await send(2);
      setWall(Date.now() - stepMs);
      expect(await send(1)).toEqual([429]);
    },
  );
});

test('a window in memory ages across a suspension, and not by a step back or its undoing', async () => {
  setWall(MIDNIGHT);
  const send = await serve(memoryStore(), { windowMs: minutes(1) });
  await send(2);
  for (const wallMs of [MIDNIGHT - days(1), MIDNIGHT]) {
    setWall(wallMs);
    expect(await send(1)).toEqual([429]);
  }
  setWall(MIDNIGHT + days(2));
  expect(await send(3)).toEqual([200, 200, 429]);
});

test('after a step back within a period, it ends when the wall clock says so, and no sweep ends it sooner', async () => {
  setWall(MIDNIGHT + hours(20));
  const { admitted, hoursLeft } = await open(memoryStore());
  expect(await admitted()).toBe(2);
  setWall(MIDNIGHT + hours(10));
  expect(await hoursLeft()).toBe(14);
  pass(hours(13));
  expect([await admitted(), await hoursLeft()]).toEqual([0, 1]);
  pass(hours(2));
  expect(await admitted()).toBe(2);
});

test('a step back over midnight does not bring back a day that has been spent and swept', async () => {
  setWall(MIDNIGHT - minutes(1));
  const { store, admitted } = await open(memoryStore());
  await admitted();
  pass(minutes(2));
  store.sweep(100);
  expect(store.size).toBe(0);
  setWall(MIDNIGHT - minutes(1));
  expect(await admitted()).toBe(2);
  pass(minutes(2));
  expect(await admitted()).toBe(0);
});

test('a clock that was a year ahead is followed once the period has had its time', async () => {
  setWall(MIDNIGHT + days(365) + hours(20));
  const { hit, admitted, hoursLeft } = await open(memoryStore());
  await admitted();
  setWall(MIDNIGHT + hours(1));
  expect([await admitted(), await hoursLeft()]).toEqual([0, 4]);
  pass(hours(5));
  expect([hit().period.startMs, await admitted(), await hoursLeft()]).toEqual([MIDNIGHT, 2, 18]);
});

test("a correction that Redis's clock bears out is followed at once, and no other step back", async () => {
  setWall(trueNow() + days(3));
  const [{ clock }, calendar] = [await openGuarded(STORES.Redis()), new Calendar('day', 'UTC')];
  clock.heldMs = undefined;
  setWall(trueNow() - days(3));
  expect(calendar.presentPeriod(clock).startMs).toBeGreaterThan(trueNow());
  setWall(trueNow());
  expect(calendar.presentPeriod(clock).startMs).toBeLessThanOrEqual(trueNow());
});

test('a process whose clock is two minutes ahead does not make the shared counter expire before its period ends', async () => {
  const prefix = randomUUID();
  const period = { startMs: trueNow() - days(1), endMs: trueNow() + minutes(2) + 5000 };
  setWall(trueNow() + minutes(2));
  const { store } = await open(redisStore(redis.url, { prefix, timeoutMs: 5000 }));
  await store.take([hitOf(10, { meter: 'quota' }, { period, cost: 10 })]);
  const admin = redis.client();
  const [key] = await admin.keys(`${prefix}:1:q:*`);
  expect(await admin.pexpiretime(key)).toBeGreaterThan(period.endMs);
});
