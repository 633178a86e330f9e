import { afterEach } from '@jest/globals';
import { Clock } from '../../lib/core/clock.js';
import { Signals } from '../../lib/limiter/events.js';
import { createGuardedStore } from '../../lib/stores/guarded-store.js';

const opened = [];
afterEach(() => Promise.all(opened.splice(0).map((store) => store.close())));

/** A hit of cost 1. The members of `budget` go to its policy. */
export const hitOf = (limit, budget, more) => ({
  budget: { id: 'p', name: 'p', windowMs: 10_000, stage: 'before-auth', onStoreFailure: 'local', ...budget },
  ...{ subject: 'a', partition: '', limit, cost: 1, shadow: false, ...more },
});

/** By the meter's name, each under a budget of its own. The token bucket holds 5. */
export const hitsOfEachMeter = (limit) => ({
  'a sliding log': hitOf(limit, { id: 'log' }),
  'a quota': hitOf(limit, { id: 'quota', meter: 'quota' }, { period: { startMs: 1.8e12, endMs: 1.9e12 } }),
  'a token bucket': hitOf(limit, { id: 'bucket', meter: 'bucket' }, { burst: 5 }),
  slots: hitOf(limit, { id: 'slots', meter: 'concurrency' }),
});

/** The store as the limiter has it, on a held clock, until the test ends. */
export async function openGuarded(factory) {
  const clock = Object.assign(new Clock(), { heldMs: 1_800_000_000_000 });
  const [signals, events, logs] = [new Signals(), [], []];
  signals.events.listen((event) => events.push(event));
  const write = (line) => logs.push(line);
  const log = { log: write, warn: write, error: write };
  const store = createGuardedStore(factory, { clock, evicted: () => {} }, signals, log);
  opened.push(store);
  await store.open?.();
  const take = async (hit) => (await store.take([hit]))[0];
  const peek = async (hit) => (await store.peek([hit]))[0];
  return { store, clock, events, logs, take, peek };
}
