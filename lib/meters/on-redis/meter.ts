import type { Clock } from '../../core/clock.js';
import type { Budget, Hit } from '../hit.js';

/** A call of a Lua function, which is given `args` and then `keys`, and may return a number or a list of them. */
export interface Change {
  /** The path of its file in `lib`, without the ending. */
  readonly module: string;
  readonly run: string;
  readonly args: object;
  readonly keys: readonly string[];
  /** The bucket that it touches, for an algorithm that frames its calls. */
  readonly access?: Access;
  /** It leaves before `send` returns, rather than at the end of the event loop's turn. */
  readonly isUrgent?: boolean;
  /** Takes in what the function has returned, in order with the other answers of its call. */
  receive?(reply: unknown): void;
}

/** A step's use of a hit's bucket. */
export interface Access {
  readonly hit: Hit;
  /** What it may add to the bucket. Undefined for a step that is safe to repeat, such as a peek or a reset. */
  readonly units: number | undefined;
  /** The hit is an earlier one, whose period may have another end by now. */
  readonly isCorrection?: boolean;
  /** What the bucket held after that hit, for an algorithm that restores buckets. */
  readonly view?: string | undefined;
}

/** The steps that an algorithm puts around those of one call. One of its two endings follows. */
export interface Frame {
  readonly first: Change;
  readonly last: Change;
  /** For what JSON would make slow. The script has it in `ARGV[2]`, so only one algorithm can have frames. */
  readonly bytes: Buffer;
  /** The call was answered, or did not run. */
  release(): void;
  /** The call failed, and may have run. */
  revoke(): void;
}

/** Something for a shared store that no request waits for. */
export interface Delivery {
  readonly subject: string;
  /** Makes one attempt. If that rejects, another follows. */
  send(): Promise<unknown>;
}

/** `kind` is a letter of docs/stored-format.md. */
export interface KeyNames {
  of(kind: string, subject: string, name: string): string;
  counter(kind: string, hit: Hit): string;
  override(budget: Budget, subject: string): string;
  /** Holds when the bucket was last emptied. */
  reset(hit: Hit): string;
}

/** What the Redis store lends to an algorithm. */
export interface Link {
  readonly clock: Clock;
  readonly keys: KeyNames;
  readonly outbox: { add(delivery: Delivery): void; delete(delivery: Delivery): void };
  /** All keys of the change are in the slot of `subject`. Resolves to what its function returns, or 0. */
  send(subject: string, change: Change): Promise<unknown>;
  /** Reports that the hit's count had been lost, and is restored. */
  restored(hit: Hit): void;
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
  /**
   * For an algorithm with work of its own in each call that touches its buckets. The call runs in the slot of
   * `subject`.
   */
  frame?(accesses: readonly Access[], subject: string): Frame;
  /** It may keep this much in the process, to restore what the server loses. */
  remember?(maxBytes: number): void;
  /** These are the store's methods of the same names. */
  correct(hit: Hit, receipt: unknown, units: number): Promise<void>;
  addUsage?(hit: Hit, units: number, receipt: unknown): Promise<unknown>;
  holdSlots?(hit: Hit): unknown;
  clear?(): void;
  close?(): void;
}

/** Makes a receipt count for `units`, and returns the difference. Done before sending, so that none is sent twice. */
export function recount(receipt: { units: number }, units: number): number {
  const change = units - receipt.units;
  receipt.units = units;
  return change;
}
