import type { MaybePromise } from '../core/maybe-promise.js';

/** Named strings that expire, shared by all processes. `traffic()` keeps its statistics in them. */
export interface ValueStore {
  /** The value of each name, or undefined. A name has letters, digits and `-_.!~*'()%@:`. */
  readValues: (names: readonly string[]) => MaybePromise<(string | undefined)[]>;
  /**
   * An atomic compare-and-set: sets a value if the current one is `expected`, and returns whether it was. With
   * undefined, it expects no value.
   */
  replaceValue: (
    name: string,
    expected: string | undefined,
    value: string,
    expiresInMs: number,
  ) => MaybePromise<boolean>;
}

export const hasValues = <T extends Partial<ValueStore>>(store: T): store is T & ValueStore =>
  store.readValues !== undefined && store.replaceValue !== undefined;
