import type { Clock } from '../../core/clock.js';
import type { Budget, Hit } from '../hit.js';

/** A call of a Lua function, which is given `args` and then `keys`, and may return a number. */
export interface Change {
  /** The path of its file in `lib`, without the ending. */
  readonly module: string;
  readonly run: string;
  readonly args: object;
  readonly keys: readonly string[];
  /** What it may add to a bucket, under a meter that keeps notes. */
  readonly claim?: Claim;
  /** It leaves before `send` returns, rather than at the end of the event loop's turn. */
  readonly isUrgent?: boolean;
}

/** Units that a call may add to a hit's bucket. */
export interface Claim {
  readonly hit: Hit;
  readonly units: number;
}

/** The record that one call leaves of its claims. One of its two endings follows. */
export interface Note {
  /** Writes it, as the last step of the call. */
  readonly change: Change;
  /** The call was answered, or never sent. */
  release(): void;
  /** The call failed but may have run, so its claims are taken back. */
  revoke(): void;
}

/** `kind` is a letter of docs/stored-format.md. */
export interface KeyNames {
  of(kind: string, subject: string, name: string): string;
  counter(kind: string, hit: Hit): string;
  override(budget: Budget, subject: string): string;
  /** Holds when the bucket was last emptied. */
  reset(hit: Hit): string;
}

export const RETRY_FOR_MS = 900_000;

/** What the Redis store lends to a meter. */
export interface Link {
  readonly clock: Clock;
  readonly keys: KeyNames;
  /** All keys of the change are in the slot of `subject`. Resolves to its number, or 0. */
  send(subject: string, change: Change): Promise<number>;
  /** Makes a call until it succeeds, for `RETRY_FOR_MS` at most. It never fails. */
  retry(call: () => Promise<unknown>): Promise<void>;
}

/**
 * A meter's side of one Redis store. Its Lua module has:
 *
 * - `charge(hit, counterKey, limit, intent)`, which returns the wait (0: it fits), the remaining units, the time to
 *   the reset, a date (0: nothing was spent) and any marks. It spends only if `intent` is `'spend'`. A take may also
 *   be `'held-back'` by another hit or `'banned'`; `'peek'` is no take at all.
 * - `empty(hit, counterKey, resetKey)`.
 *
 * A `Change` may name any other function, of that module or another.
 */
export interface RedisMeter {
  readonly module: string;
  /** The kind of its counters' keys. */
  readonly kind: string;
  /** How many marks `charge` returns for a spent hit. */
  readonly markCount?: number;
  /** What Lua's `hit` has besides the limit, the cost and the window. Hits that differ only in their bucket share it. */
  termsOf?(hit: Hit): object;
  /** A take of the hit is on its way. `receiptOf` or `lost` follows. */
  asked?(hit: Hit): void;
  /** Takes in the answer to a take. `stamp` puts it in order with resets. Undefined if `date` is 0. */
  receiptOf(hit: Hit, date: number, stamp: number, marks: readonly number[]): unknown;
  /** The take failed, and may have run. */
  lost?(hit: Hit): void;
  /** For a meter that a failed call must leave as it was: opens the note of a call, in the slot of `subject`. */
  note?(claims: readonly Claim[], subject: string): Note;
  /** These are the store's methods of the same names. */
  correct(hit: Hit, receipt: unknown, units: number): Promise<void>;
  addUsage?(hit: Hit, units: number, receipt: unknown): Promise<unknown>;
  holdSlots?(hit: Hit): unknown;
  clear?(): void;
  close?(): Promise<void>;
}

/** Makes a receipt count for `units`, and returns the difference. Done before sending, so that none is sent twice. */
export function recount(receipt: { units: number }, units: number): number {
  const change = units - receipt.units;
  receipt.units = units;
  return change;
}
