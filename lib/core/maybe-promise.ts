/** With the memory store, nothing on the way of a request makes a promise. */
export type MaybePromise<T> = T | Promise<T>;

/** `then` for a value that may be there already. */
export const andThen = <T, R>(
  value: MaybePromise<T>,
  next: (value: T) => MaybePromise<R>,
): MaybePromise<R> => (value instanceof Promise ? value.then(next) : next(value));

/** Turns what `ask` returns or throws into a promise, in less time than an `async` function takes. */
export function attempt<T>(ask: () => MaybePromise<T>): Promise<T> {
  try {
    return Promise.resolve(ask());
  } catch (error) {
    const failure = error as Error;
    return Promise.reject(failure);
  }
}

/** `Promise.all` for values that may all be there already. */
export const allOf = <T>(values: readonly MaybePromise<T>[]): MaybePromise<T[]> =>
  values.some((value) => value instanceof Promise) ? Promise.all(values) : (values as T[]);
