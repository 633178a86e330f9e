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

/** The subject of what belongs to no caller: the health probe and the switches. */
export const NOBODY = '-';

/** A hit as the limiter makes it, with the whole policy behind its budget. */
export interface PolicyHit extends Hit {
  readonly budget: Policy;
  /** Whether its cost is a guess at the handler's work, which is not kept if the handler never runs. */
  readonly isEstimate?: boolean | undefined;
  /** Set if its limit comes from `setLimit`. */
  readonly setLimit?: HitUnderSetLimit | undefined;
  /** A slot, taken with it, that counts the hits of its bucket which may yet be given back. */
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

/** A limit for one subject, in place of the policy's. */
export interface Override {
  /** It is 0, and to be ignored, if there is a `factor`. */
  readonly limit: number;
  /** Multiplies each hit's limit and burst, rounded down but not to 0. Only a store that can list is given one. */
  readonly factor?: number | undefined;
  /** The same goes for a note. */
  readonly note?: string | undefined;
  readonly expiresInMs?: number | undefined;
}

export interface StoredOverride extends Omit<Override, 'expiresInMs'> {
  readonly budgetId: string;
  readonly subject: string;
  /** In Unix milliseconds. */
  readonly untilMs?: number | undefined;
}

export interface StoredBan {
  readonly budgetId: string;
  readonly subject: string;
  /** Empty, unless the ban belongs to one bucket. */
  readonly partition: string;
  /** In Unix milliseconds. */
  readonly untilMs: number;
}

export interface OverridesAndBans {
  readonly overrides: readonly StoredOverride[];
  /** A store may leave out all but the 10,000 that end last. */
  readonly bans: readonly StoredBan[];
}

export const MAX_LISTED_BANS = 10_000;

export interface StoredBlock {
  /** In Unix milliseconds by `host.clock`. After it, the store may drop the block. */
  readonly untilMs?: number | undefined;
  readonly note?: string | undefined;
}

/** The switch that gets a new value whenever the blocks change. */
export const BLOCKS_SWITCH = 'blocks';

/**
 * Keeps buckets, bans and overrides, and owns the time by which they age. A refusal is an outcome;
 * an outage is an error. `storeContract` in the `/testing` entry point checks an implementation.
 */
export interface Store {
  /** How long the limiter waits for any call. Default: 500. */
  readonly timeoutMs?: number;
  /** The most memory that the limiter's copy of this process's counts may take. Default: 64 MB. */
  readonly maxLocalBytes?: number | undefined;
  /** The meters that it has besides the sliding log. An app that needs another does not start. */
  readonly meters?: readonly Meter[] | undefined;
  /** Is called before `open`. The store may keep this much in the process, to put back quotas that its server loses. */
  rememberQuotas?(maxBytes: number): void;
  /** Connects. It must settle soon even if the server is away, and go on trying by itself. */
  open?(): Promise<void>;
  /** The server's Unix time, as far as it is known without a call. It tells a corrected clock from a wrong one. */
  serverMs?(): number;
  /** Names the part of the store that holds a subject, if parts can fail by themselves. It must not throw. */
  shardOf?(subject: string): string;
  /** In one atomic step, spends all of the hits or none. Outcomes are in the order of the hits. */
  take(hits: readonly Hit[]): MaybePromise<Outcome[]>;
  /** What `take` would say of each hit, changing nothing. */
  peek(hits: readonly Hit[]): MaybePromise<Outcome[]>;
  /** Gives back a hit, unless it has left its window. Under concurrency, that frees its slots. */
  refund(hit: Hit, receipt: unknown): MaybePromise<void>;
  /**
   * Makes an earlier hit count for `units`, at its own date, even if that is more than the limit. It changes
   * nothing once the hit has left its window or its bucket has been reset. A token bucket gives back only what has
   * not been refilled, and charges more for a window or for as long as it takes to fill, whichever is longer.
   */
  correct?(hit: Hit, receipt: unknown, units: number): MaybePromise<void>;
  /**
   * Adds to the hit's quota what was admitted without the store, even past the limit; `units` may be fewer than
   * none. Given a receipt of that quota, it changes nothing after a reset. It returns such a receipt. A call that
   * fails is repeated, so neither it nor a failed `take` may leave a quota changed.
   */
  addUsage?(hit: Hit, units: number, receipt: unknown): MaybePromise<unknown>;
  /**
   * Holds slots that were admitted without the store, from when it can, and returns their receipt. It must not
   * throw. `refund` is then called during an outage too, and has to free slots when the store is back.
   */
  holdSlots?(hit: Hit): unknown;
  /** Empties the hit's bucket and lifts its subject's ban. An override stays. */
  reset(hit: Hit): MaybePromise<void>;
  /** Sets the subject's override, or clears it when given undefined. */
  override(budget: Budget, subject: string, override: Override | undefined): MaybePromise<void>;
  /** The switches that hold for every process on the store, by name. A process with traffic reads them once a second. */
  readSwitches?(): MaybePromise<Record<string, string>>;
  /** Sets one of them until it is set again, or removes it when given undefined. */
  writeSwitch?(name: string, value: string | undefined): MaybePromise<void>;
  /** Sets a block, or removes it when given undefined. Either way, the switch `'blocks'` gets a value that it never had. */
  writeBlock?(name: string, block: StoredBlock | undefined): MaybePromise<void>;
  /** All blocks by name. A process reads them when it finds that switch changed. */
  readBlocks?(): MaybePromise<ReadonlyMap<string, StoredBlock>>;
  /** Those that are in force, for `state()`. It may take a minute. */
  listOverridesAndBans?(): MaybePromise<OverridesAndBans>;
  /** `traffic()` needs both. */
  readValues?: ValueStore['readValues'] | undefined;
  replaceValue?: ValueStore['replaceValue'] | undefined;
  /** Forgets everything. Only the test helpers call it. */
  clear(): MaybePromise<void>;
  close(): MaybePromise<void>;
}

/** What the app lends to its store. */
export interface StoreHost {
  readonly clock: Clock;
  /** The names of the policies with `period.current`, whose periods may change their end. */
  readonly billedPolicies?: readonly string[] | undefined;
  /** Reports that a cap made the store drop, or decline to keep, a live bucket. */
  evicted(budget: Budget): void;
  /** Reports that a store which works may have lost counts, as in a change of primary. */
  countsAtRisk?(cause: string): void;
  /** Writes an error to the app's log. */
  logError?(message: string): void;
  logWarning?(message: string): void;
}

/** Describes a store. Each app calls it once, and it opens no connection. */
export type StoreFactory = (host: StoreHost) => Store;

/** The store did not answer, and the call had nothing to fall back on. */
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

/** A store with its failures dealt with: a hit that `onStoreFailure: 'allow'` let through has no outcome. */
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
