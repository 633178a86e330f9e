// Switches between the variants within one busy process, every few milliseconds. A change in the machine's speed, and
// the code that V8 happens to have compiled, are then the same for all of them.
import { hash } from 'node:crypto';
import { getHeapStatistics } from 'node:v8';
import { calibrate, switchTo, VARIANTS } from './variants.js';

/** Each of the load's connections sends about one request in a turn. */
const TURN_REQUESTS = 64;

/** A fixed order could keep in step with the clients, or with garbage collection. */
const shuffled = (names, seed) =>
  names
    .map((name) => [hash('sha1', `${seed} ${name}`), name])
    .sort()
    .map(([, name]) => name);

/**
 * Resolves to `count` rounds. Each has, for every variant, the CPU time and the heap's growth per request in its turn.
 * The growth is negative if garbage was collected.
 */
export async function interleave(limiter, afterRequests, { count, seed, requestMicros }) {
  /** The next turn starts within the arrival that ends this one, so that no request falls between them. */
  const takeTurns = (names) =>
    new Promise((resolve) => {
      const turns = [];
      const next = () => {
        if (turns.length === names.length) return resolve(turns);
        switchTo(limiter, names[turns.length]);
        const heapBefore = getHeapStatistics().used_heap_size;
        const cpuBefore = process.cpuUsage();
        afterRequests(TURN_REQUESTS, () => {
          const { user, system } = process.cpuUsage(cpuBefore);
          const bytes = getHeapStatistics().used_heap_size - heapBefore;
          turns.push({ micros: (user + system) / TURN_REQUESTS, bytes: bytes / TURN_REQUESTS });
          next();
        });
      };
      afterRequests(1, next);
    });

  const orders = Array.from({ length: count }, (_, n) => shuffled(Object.keys(VARIANTS), `${seed} ${n}`));
  calibrate(requestMicros);
  const turns = await takeTurns(orders.flat());
  return orders.map((order, round) =>
    Object.fromEntries(order.map((name, at) => [name, turns[round * order.length + at]])),
  );
}
