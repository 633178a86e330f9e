import { coded, type Coded, codeOf, withoutCode } from '../core/codes.js';
import type { Log } from '../core/log.js';
import type { Signals } from '../limiter/events.js';
import type { GuardedStore, StoreFactory, StoreHost } from '../limiter/store.js';
import type { PlaceId } from '../routes/place-ids.js';
import { withAliases } from './aliases/aliased-store.js';
import { FailoverStore } from './failover/failover-store.js';
import { MemoryStore } from './memory/memory-store.js';

/** A custom store's message need not have a code of its own. */
const fromStore = (message: string): Coded =>
  coded(codeOf(message) ?? 'RL_CUSTOM_STORE', withoutCode(message));

/** Builds the store that `factory` describes. Any but the memory store can fail, and gets a failover. */
export function createGuardedStore(
  factory: StoreFactory,
  host: StoreHost,
  signals: Signals,
  log: Log,
  placesOf: () => readonly PlaceId[] = () => [],
): GuardedStore {
  const store = factory({
    clock: host.clock,
    billedPolicies: host.billedPolicies,
    evicted: (budget) => host.evicted(budget),
    logError: (message) => log.error(fromStore(message)),
    logWarning: (message) => log.warn(fromStore(message)),
    countsAtRisk: (cause) => signals.events.send({ type: 'counts-at-risk', cause }),
  });
  if (store instanceof MemoryStore) return store;
  return new FailoverStore(withAliases(store, placesOf, host.clock), host, signals, log);
}
