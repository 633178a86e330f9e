import { randomUUID } from 'node:crypto';
import { Clock } from '../core/clock.js';
import { CodedError } from '../core/codes.js';
import type { Store, StoreFactory } from '../limiter/store.js';
import type { Budget, Hit } from '../meters/hit.js';
import { STORE_BEHAVIOURS, type Behaviours, type StoreBench } from './store-behaviours.js';
import { OPTIONAL_BEHAVIOURS, type Feature } from './store-optional-behaviours.js';

export interface StoreCheck {
  readonly name: string;
  /** Rejects with an assertion error if the store misbehaves. */
  readonly run: () => Promise<void>;
}

/**
 * The conformance tests of a store, as checks for any test runner. The checks hold and move `host.clock`, so the
 * store has to use `clock.heldMs` for its time while that is set. Some of them clear the store.
 * Those of an algorithm or an optional method that the store lacks are left out, and named in `skipped`.
 *
 * @example
 * const checks = storeContract(myStore());
 * for (const { name, run } of checks) test(name, run);
 * for (const name of checks.skipped) test.skip(name, () => {});
 */
export function storeContract(factory: StoreFactory): StoreCheck[] & { readonly skipped: string[] } {
  const sample = sampleOf(factory);
  const checks: StoreCheck[] = [];
  const skipped: string[] = [];
  const groups: [Feature[], Behaviours][] = [[[], STORE_BEHAVIOURS], ...OPTIONAL_BEHAVIOURS];
  for (const [needs, behaviours] of groups) {
    const condition = needs.length === 0 ? '' : `with ${needs.map(({ name }) => name).join(' and ')}, `;
    const isLacking = sample !== undefined && needs.some(({ isIn }) => !isIn(sample));
    for (const [title, behaviour] of Object.entries(behaviours)) {
      const name = condition + title;
      if (isLacking) skipped.push(name);
      else checks.push({ name, run: () => check(factory, needs, behaviour) });
    }
  }
  return Object.assign(checks, { skipped });
}

/**
 * A store that is only inspected for its methods. A factory that depends on a hook of the test runner cannot make one
 * yet.
 */
function sampleOf(factory: StoreFactory): Store | undefined {
  try {
    const store = factory({ clock: new Clock(), evicted: () => undefined });
    const close = async (): Promise<void> => store.close();
    // It was never opened, so a failure to close says nothing about it.
    close().catch(() => undefined);
    return store;
  } catch {
    return undefined;
  }
}

async function check(factory: StoreFactory, needs: Feature[], behaviour: Behaviours[string]): Promise<void> {
  const clock = new Clock();
  // A whole number of days, so that the slots of every window start with the check.
  const startMs = Math.ceil(Date.now() / 86_400_000) * 86_400_000;
  clock.heldMs = startMs;
  const store = factory({ clock, evicted: () => undefined });
  try {
    await store.open?.();
    const lacking = needs.find(({ isIn }) => !isIn(store));
    if (lacking !== undefined) {
      throw new CodedError(
        'RL_STORE_UNSUPPORTED',
        `Nothing was checked, since the store lacks ${lacking.name}. To have such checks skipped, let the ` +
          'factory return the store as soon as storeContract() is called. It need not connect before open().',
      );
    }
    await behaviour(benchOf(store, clock, startMs));
  } finally {
    await store.close();
  }
}

function benchOf(store: Store, clock: Clock, startMs: number): StoreBench {
  return {
    store,
    startMs,
    at(ms) {
      clock.heldMs = startMs + ms;
    },
    hit(limit, windowMs, ban): Hit {
      const id = randomUUID().slice(0, 8);
      const budget: Budget = { name: id, id, windowMs, ban, stage: 'before-auth' };
      return { budget, subject: '203.0.113.7', partition: '', limit, cost: 1, shadow: false };
    },
    take: async (hit) => (await store.take([hit]))[0]!,
    peek: async (hit) => (await store.peek([hit]))[0]!,
  };
}
