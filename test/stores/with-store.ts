import { Clock } from '../../lib/core/clock.js';

export const START_MS = 20_000 * 86_400_000;

/** Gives `run` an open store, and its clock, which is held at `START_MS`. */
export async function withStore(factory, run) {
  const clock = Object.assign(new Clock(), { heldMs: START_MS });
  const store = factory({ clock, evicted: () => {} });
  await store.open?.();
  try {
    await run(store, clock);
  } finally {
    await store.close();
  }
}
