import type { Log } from '../core/log.js';
import type { Signals } from '../limiter/events.js';
import type { GuardedStore, StoreFactory, StoreHost } from '../limiter/store.js';
import { FailoverStore } from './failover/failover-store.js';
import { MemoryStore } from './memory/memory-store.js';

/** Builds the store that `factory` describes. Any but the memory store can fail, and gets a failover. */
export function createGuardedStore(
  factory: StoreFactory,
  host: StoreHost,
  signals: Signals,
  log: Log,
): GuardedStore {
  const store = factory({
    clock: host.clock,
    evicted: (budget) => host.evicted(budget),
    logError: (message) => log.error(message),
    logWarning: (message) => log.warn(message),
    countsAtRisk: (cause) => signals.events.send({ type: 'counts-at-risk', cause }),
  });
  return store instanceof MemoryStore ? store : new FailoverStore(store, host, signals, log);
}
