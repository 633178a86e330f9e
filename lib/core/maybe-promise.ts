import { configError } from './validation.js';

/** With the memory store, nothing on the way of a request makes a promise. */
export type MaybePromise<T> = T | Promise<T>;

export const isThenable = (value: unknown): value is PromiseLike<unknown> =>
  typeof (value as PromiseLike<unknown> | undefined)?.then === 'function';

/** `then` for a value that may be there already. */
export const andThen = <T, R>(
  value: MaybePromise<T>,
  next: (value: T) => MaybePromise<R>,
): MaybePromise<R> => (value instanceof Promise ? value.then(next) : next(value));

/** Turns what `ask` returns or throws into a promise. */
export const attempt = async <T>(ask: () => MaybePromise<T>): Promise<T> => ask();

/** `Promise.all` for values that may all be there already. */
export const allOf = <T extends readonly unknown[]>(
  values: T,
): MaybePromise<{ -readonly [K in keyof T]: Awaited<T[K]> }> =>
  values.some((value) => value instanceof Promise) ? Promise.all(values) : (values as never);

/**
 * Checks that a user-supplied function returned synchronously. A promise is a mistake, and must not reject unhandled.
 */
export function atOnce<T>(value: T, source: string, expected: string): T {
  if (typeof (value as PromiseLike<unknown> | undefined)?.then !== 'function') return value;
  Promise.resolve(value).catch(() => undefined);
  throw configError(
    'RL_CALLBACK_FAILED',
    `${source} returned a promise. It must return ${expected} synchronously.`,
  );
}
