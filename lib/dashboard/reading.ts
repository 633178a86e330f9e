import { RateLimitConfigError, StoreUnavailableError, type RateLimiter } from '../index.js';

/** An error's message without its code, which is for logs. */
export const textOf = ({ message }: Error): string => message.replace(/^RL_[A-Z_]+: /, '');

/** A part of the page, or why the limiter cannot give it. The other parts are still shown. */
export type Reading<T> = { value: T; error?: undefined } | { value?: undefined; error: string };

/** Reads the parts of one answer. */
export class Reader {
  private constructor(readonly store: 'up' | 'down') {}

  static async of(limiter: RateLimiter): Promise<Reader> {
    return new Reader((await limiter.checkStore()).status);
  }

  /** A store that is down is not asked: a listing would wait long for it, and a count would be one process's own. */
  async read<T>(ask: () => Promise<T>): Promise<Reading<T>> {
    if (this.store === 'down') return { error: 'The store is down.' };
    try {
      return { value: await ask() };
    } catch (error) {
      if (error instanceof RateLimitConfigError || error instanceof StoreUnavailableError)
        return { error: textOf(error) };
      throw error;
    }
  }
}

/** Few enough calls at once that the store goes on answering requests in time. */
const AT_ONCE = 10;

export async function inBatches<T, R>(items: readonly T[], ask: (item: T) => Promise<R>): Promise<R[]> {
  const results: R[] = [];
  for (let from = 0; from < items.length; from += AT_ONCE)
    results.push(...(await Promise.all(items.slice(from, from + AT_ONCE).map(ask))));
  return results;
}
