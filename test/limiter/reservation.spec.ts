import { afterEach, beforeEach, describe, expect, test } from '@jest/globals';
import { Clock } from '../../lib/core/clock.js';
import { Notices } from '../../lib/core/log.js';
import { Signals } from '../../lib/limiter/events.js';
import { peek } from '../../lib/limiter/limiter.js';
import { Reservation } from '../../lib/limiter/reservation.js';
import { Switches } from '../../lib/limiter/switches.js';
import { readPolicy } from '../../lib/policy/policy.js';
import { createGuardedStore } from '../../lib/stores/guarded-store.js';
import { useStores } from '../support/stores.js';

describe.each(useStores())('with the %s store', (_name, storeOf) => {
  let limiter, errors;
  beforeEach(() => {
    errors = [];
    const log = { log() {}, warn() {}, error: (message) => errors.push(message) };
    const [clock, signals] = [new Clock(), new Signals()];
    const store = createGuardedStore(storeOf(), { clock, evicted() {} }, signals, log);
    limiter = { store, signals, switches: new Switches('on', clock), notices: new Notices(log) };
  });
  afterEach(() => limiter.store.close());

  function hitOf(name, limit, options, cost = 1) {
    const budget = readPolicy(name, { by: 'ip', limit, ...options }, 'local');
    return { budget, subject: '203.0.113.7', partition: '', limit, cost, shadow: budget.shadow };
  }

  async function reserve(...hits) {
    const reservation = new Reservation(limiter, { idOf: () => undefined });
    await reservation.add(hits);
    return reservation;
  }

  const left = async (...hits) => (await peek(limiter, hits)).map(({ remaining }) => remaining);

  test('it spends only the hits that it lacks', async () => {
    const [a, b] = [hitOf('a', 5), hitOf('b', 5)];
    await (await reserve(a)).add([{ ...a }, b]);
    expect(await left(a, b)).toEqual([4, 4]);
  });

  test('hits that are refused together spend nothing, and earlier ones stand', async () => {
    const [a, b, none] = [hitOf('a', 5), hitOf('b', 5), hitOf('none', 0)];
    const reservation = await reserve(a);
    await reservation.add([b, none]);
    expect([reservation.refusal, await left(a, b)]).toEqual(['budget', [4, 5]]);
  });

  test('a shadow hit refuses nothing, and is not shown', async () => {
    const { refusal, decisions } = await reserve(hitOf('a', 5), hitOf('watched', 0, { shadow: true }));
    expect([refusal, decisions.map(({ policy }) => policy)]).toEqual([undefined, ['a']]);
  });

  test('a hit at another cost takes the place of the one that it held', async () => {
    const a = hitOf('a', 5);
    const dearer = { ...a, cost: 3 };
    const reservation = await reserve(a);
    reservation.keepOnly([dearer]);
    await reservation.add([dearer]);
    expect([await left(a), reservation.decisions.length]).toEqual([[2], 1]);
  });

  test('a hit has one ending', async () => {
    const a = hitOf('a', 10, { countIf: () => false }, 4);
    const [settled, cancelled] = [await reserve(a), await reserve(a)];
    expect([settled.settle('a', 3), settled.settle('a', 1)]).toEqual([true, false]);
    for (const reservation of [cancelled, settled, cancelled]) {
      reservation.cancel();
      reservation.judge(200, {});
    }
    expect([await left(a), cancelled.decisions[0].remaining]).toEqual([[7], 6]);
  });

  test('shedding gives everything back, and says so', async () => {
    const [a, events] = [hitOf('a', 5), []];
    limiter.signals.events.listen((event) => events.push(event));
    const reservation = await reserve(a);
    reservation.shed('maintenance');
    expect([reservation.refusal, await left(a), events]).toEqual([
      'maintenance',
      [5],
      [{ type: 'shed', reason: 'maintenance' }],
    ]);
  });

  test('hits that it has taken over are not spent again, and are its own to give back', async () => {
    const a = hitOf('a', 5);
    const [first, second] = [await reserve(a), await reserve()];
    second.takeOver(first);
    await second.add([a]);
    first.cancel();
    expect(await left(a)).toEqual([4]);
    second.cancel();
    expect(await left(a)).toEqual([5]);
  });

  test('a freed slot is taken again only when the work asks for it', async () => {
    const [slot, a] = [hitOf('slot', 2, { concurrent: true }), hitOf('a', 5)];
    const reservation = await reserve(slot, a);
    reservation.freeSlots();
    await reservation.add([slot]);
    expect(await left(slot, a)).toEqual([2, 4]);
    await reservation.add(reservation.forgetFreedSlots());
    expect([await left(slot), reservation.slots]).toEqual([[1], [slot]]);
  });

  test.each([
    ['throws', () => JSON.parse('{')],
    ['rejects', async () => JSON.parse('{')],
  ])('a countIf that %s is asked once, leaves its hit, and is logged', async (_name, fail) => {
    let asked = 0;
    const a = hitOf('a', 5, { countIf: () => (asked++, fail()) });
    const reservation = await reserve(a);
    reservation.judge(200, {});
    reservation.judge(200, {});
    expect([asked, await left(a), errors]).toEqual([
      1,
      [4],
      [expect.stringMatching(/^RL_CALLBACK_FAILED: countIf of policy 'a' failed/)],
    ]);
  });
});
