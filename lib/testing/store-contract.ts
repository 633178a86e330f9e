import { randomUUID } from 'node:crypto';
import { Clock } from '../core/clock.js';
import type { StoreFactory } from '../limiter/store.js';
import type { Budget, Hit } from '../meters/hit.js';
import { STORE_BEHAVIOURS, type StoreBench } from './store-behaviours.js';
import { OPTIONAL_BEHAVIOURS } from './store-optional-behaviours.js';

export interface StoreCheck {
  readonly name: string;
  /** Rejects with an assertion error if the store misbehaves. */
  readonly run: () => Promise<void>;
}

/**
 * What every store must do, as checks for any test runner. The checks hold and move `host.clock`, so the
 * store has to use `clock.heldMs` for its time while that is set. Some of them clear the store.
 * The checks of a meter, of `correct` and of the switches run only for a store that has them.
 *
 * @example for (const { name, run } of storeContract(myStore())) test(name, run);
 */
export function storeContract(factory: StoreFactory): StoreCheck[] {
  return Object.entries({ ...STORE_BEHAVIOURS, ...OPTIONAL_BEHAVIOURS }).map(([name, check]) => ({
    name,
    async run() {
      const clock = new Clock();
      // A whole number of days, so that the slots of every window start with the check.
      clock.heldMs = Math.ceil(Date.now() / 86_400_000) * 86_400_000;
      const startMs = clock.heldMs;
      const store = factory({ clock, evicted: () => undefined });
      const bench: StoreBench = {
        store,
        startMs,
        at: (ms) => void (clock.heldMs = startMs + ms),
        hit: (limit, windowMs, ban): Hit => {
          const id = randomUUID().slice(0, 8);
          const budget: Budget = { name: id, id, windowMs, ban, stage: 'before-auth' };
          return { budget, subject: '203.0.113.7', partition: '', limit, cost: 1, shadow: false };
        },
        take: async (hit) => (await store.take([hit]))[0]!,
        peek: async (hit) => (await store.peek([hit]))[0]!,
      };
      try {
        await store.open?.();
        await check(bench);
      } finally {
        await store.close();
      }
    },
  }));
}
