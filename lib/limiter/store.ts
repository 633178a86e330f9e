import type { Clock } from '../core/clock.js';
import { coded } from '../core/codes.js';
import type { MaybePromise } from '../core/maybe-promise.js';
import type { Budget, Hit, Meter, Outcome } from '../meters/hit.js';
import type { Link } from '../meters/on-redis/meter.js';
import type { Policy } from '../policy/policy.js';
import type { HitUnderSetLimit } from './set-limit.js';
import { Shared } from '../core/shared.js';
import type { ValueStore } from './values.js';

export type { MaybePromise };

export const DEFAULT_TIMEOUT_MS = 500;

/** The subject of what belongs to no client: the health probe and the switches. */
export const NOBODY = '-';

/** A hit as the limiter makes it, with the whole policy behind its budget. */
export interface PolicyHit extends Hit {
  readonly budget: Policy;
  /** Whether its cost is an estimate of the handler's work, which is not kept if the handler never runs. */
  readonly isEstimate?: boolean | undefined;
  /** Set if its limit comes from `setLimit`. */
  readonly setLimit?: HitUnderSetLimit | undefined;
  /** A slot, taken with it, that counts the hits of its bucket which may yet be refunded. */
  readonly underWay?: PolicyHit | undefined;
}

/** Whether a stage may go on. A hit without an outcome is one that an outage has let through. */
export function passes(hits: readonly Hit[], outcomes: readonly (Outcome | undefined)[]): boolean {
  for (let at = 0; at < outcomes.length; at++)
    if ((outcomes[at]?.verdict ?? 'admitted') !== 'admitted' && !hits[at]!.shadow) return false;
  return true;
}

export const isSameBucket = (one: PolicyHit, other: PolicyHit): boolean =>
  one.budget === other.budget && one.subject === other.subject && one.partition === other.partition;

/** A limit for one subject that replaces the policy's. */
export interface Override {
  /** If there is a `factor`, this is 0 and must be ignored. */
  readonly limit: number;
  /**
   * Multiplies each hit's limit and burst, rounded down but not to 0. Only a store with `listOverridesAndBans` gets
   * one.
   */
  readonly factor?: number | undefined;
  /** The operator's note. Only a store with `listOverridesAndBans` gets one. */
  readonly note?: string | undefined;
  readonly expiresInMs?: number | undefined;
}

export interface StoredOverride extends Omit<Override, 'expiresInMs'> {
  readonly budgetId: string;
  readonly subject: string;
  /** The expiry, in Unix milliseconds. */
  readonly untilMs?: number | undefined;
}

export interface StoredBan {
  readonly budgetId: string;
  readonly subject: string;
  /** Empty, unless the ban belongs to one bucket. */
  readonly partition: string;
  /** The expiry, in Unix milliseconds. */
  readonly untilMs: number;
}

export interface OverridesAndBans {
  readonly overrides: readonly StoredOverride[];
  /** A store may return only the 10,000 that expire last. */
  readonly bans: readonly StoredBan[];
}

export const MAX_LISTED_BANS = 10_000;

export interface StoredBlock {
  /** The expiry, in Unix milliseconds by `host.clock`. After it, the store may delete the block. */
  readonly untilMs?: number | undefined;
  readonly note?: string | undefined;
}

/** The switch that gets a new value whenever the blocks change. */
export const BLOCKS_SWITCH = 'blocks';

/**
 * Stores counts, bans and overrides, and supplies the time by which they expire. Return an outcome when a hit is over
 * its limit, and throw only when the store fails. `storeContract` in the `/testing` entry point tests an
 * implementation.
 */
export interface Store {
  /** The timeout of each call to the store. Default: 500. */
  readonly timeoutMs?: number;
  /** The maximum memory for the in-process fallback copy of the counts. Default: 64 MB. */
  readonly maxLocalBytes?: number | undefined;
  /** The algorithms that it supports besides the sliding window. An app that needs another throws at startup. */
  readonly meters?: readonly Meter[] | undefined;
  /** Called before `open`. The store may use this much process memory to restore quotas that its server loses. */
  rememberQuotas?(maxBytes: number): void;
  /** Connects. It must settle quickly even if the server is down, and keep reconnecting in the background. */
  open?(): Promise<void>;
  /**
   * The server's Unix time, estimated without a round trip. It distinguishes a corrected local clock from a wrong
   * one.
   */
  serverMs?(): number;
  /** Names the shard that holds a subject, if shards can fail separately. It must not throw. */
  shardOf?(subject: string): string;
  /** Atomically charges all of the hits or none. Returns their outcomes in the same order. */
  take(hits: readonly Hit[]): MaybePromise<Outcome[]>;
  /** Returns what `take` would for each hit, without changing anything. */
  peek(hits: readonly Hit[]): MaybePromise<Outcome[]>;
  /** Refunds a hit, unless it has left its window. For a concurrency limit, this releases its slots. */
  refund(hit: Hit, receipt: unknown): MaybePromise<void>;
  /**
   * Changes the cost of an earlier hit to `units`, at its original time, even if that exceeds the limit. It does
   * nothing once the hit has left its window or its bucket has been reset. A token bucket refunds only what has not
   * been refilled, and charges extra only within one window or the time it takes to fill, whichever is longer.
   */
  correct?(hit: Hit, receipt: unknown, units: number): MaybePromise<void>;
  /**
   * Adds usage that was admitted during an outage to the hit's quota, even past the limit. `units` may be negative.
   * Returns a receipt; given one, it does nothing if the quota has been reset since. A failed call is retried, so
   * neither it nor a failed `take` may leave a quota changed.
   */
  addUsage?(hit: Hit, units: number, receipt: unknown): MaybePromise<unknown>;
  /**
   * Records slots that were admitted during an outage as soon as it can, and returns their receipt. It must not
   * throw. `refund` is then called during an outage too, and must release the slots when the store is back.
   */
  holdSlots?(hit: Hit): unknown;
  /** Empties the hit's bucket and lifts its subject's ban. It keeps any override. */
  reset(hit: Hit): MaybePromise<void>;
  /** Sets the subject's override, or clears it when given undefined. */
  override(budget: Budget, subject: string, override: Override | undefined): MaybePromise<void>;
  /** The switches shared by all processes, by name. A process with traffic polls them once a second. */
  readSwitches?(): MaybePromise<Record<string, string>>;
  /** Sets a switch with no expiry, or removes it when given undefined. */
  writeSwitch?(name: string, value: string | undefined): MaybePromise<void>;
  /**
   * Sets a block, or removes it when given undefined. Either way, it must set the switch `'blocks'` to a new, unique
   * value.
   */
  writeBlock?(name: string, block: StoredBlock | undefined): MaybePromise<void>;
  /** All blocks by name. A process reads them when the switch `'blocks'` changes. */
  readBlocks?(): MaybePromise<ReadonlyMap<string, StoredBlock>>;
  /** The active overrides and bans, for `state()`. It may take up to a minute. */
  listOverridesAndBans?(): MaybePromise<OverridesAndBans>;
  /** `traffic()` needs both `readValues` and `replaceValue`. */
  readValues?: ValueStore['readValues'] | undefined;
  replaceValue?: ValueStore['replaceValue'] | undefined;
  /** Deletes everything. Only the test helpers call it. */
  clear(): MaybePromise<void>;
  close(): MaybePromise<void>;
}

/** What the limiter provides to a store. */
export interface StoreHost {
  readonly clock: Clock;
  /** The names of the policies with `period.current`, whose periods may change their end. */
  readonly billedPolicies?: readonly string[] | undefined;
  /** Reports that the store evicted a live bucket, or did not keep a new one, because it is full. */
  evicted(budget: Budget): void;
  /** Reports that a working store may have lost counts, as in a failover. */
  countsAtRisk?(cause: string): void;
  /** Writes an error to the app's log, under the code `RL_CUSTOM_STORE` unless it starts with a code of its own. */
  logError?(message: string): void;
  logWarning?(message: string): void;
}

/** Creates a store. Each app calls it once. It must not connect: `open` does that. */
export type StoreFactory = (host: StoreHost) => Store;

/** Thrown when the store is unavailable and the operation has no fallback. */
@Shared('StoreUnavailableError')
export class StoreUnavailableError extends Error {
  override readonly name = 'StoreUnavailableError';
  readonly code = 'RL_STORE_UNAVAILABLE';

  constructor(message = '', options?: ErrorOptions) {
    super(coded('RL_STORE_UNAVAILABLE', message), options);
  }
}

export const storeUnavailable = (cause: string): StoreUnavailableError =>
  new StoreUnavailableError(`The rate-limit store is unavailable (${cause}). Retry when it is back.`);

/** Each is undefined if the store has no such method. */
export type OperatorMethods = {
  readonly [Name in 'readSwitches' | 'writeSwitch' | 'readBlocks' | 'writeBlock' | 'listOverridesAndBans']?:
    Store[Name] | undefined;
};

/** A store that handles its own failures. A hit that was admitted by failing open has no outcome. */
export interface GuardedStore
  extends
    OperatorMethods,
    Omit<Store, 'take' | 'peek' | 'correct' | 'addUsage' | 'holdSlots' | keyof OperatorMethods> {
  /** False from a failed call until the store, with all of its shards, is seen to work again. */
  readonly available: boolean;
  /** Retries background work until the store has it. Undefined for the memory store, which cannot fail. */
  readonly outbox?: Link['outbox'];
  /** Brings `available` up to date, for a process that has had no traffic. */
  check?(): Promise<void>;
  /** As `Store.correct`, and it never fails. It is undefined if the store has no such method. */
  readonly correct?: ((hit: Hit, receipt: unknown, units: number) => void) | undefined;
  /** The receipt of a quota's hit that passed with no outcome. It is counted later, so it can still be corrected. */
  receiptOf?(hit: Hit): unknown;
  /** Whether `take` would refuse these hits without asking a shared store. */
  remembersRefusal?(hits: readonly PolicyHit[]): boolean;
  take(hits: readonly PolicyHit[]): MaybePromise<(Outcome | undefined)[]>;
  peek(hits: readonly PolicyHit[]): MaybePromise<(Outcome | undefined)[]>;
}
