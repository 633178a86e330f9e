import { detach } from './detach.js';

/** With these two, a full cache takes about 3 MB. */
const MAX_ENTRIES = 16_384;
const MAX_KEY_LENGTH = 64;
/**
 * It keeps the result of one miss in so many. A string that comes often is soon kept, and a scan of rare ones costs
 * little.
 */
const MISSES_PER_ENTRY = 4;

/** Remembers what a pure function gives for short strings, and starts again when it is full. */
export function memoize<T>(compute: (text: string) => T): (text: string) => T {
  const known = new Map<string, T>();
  let misses = 0;
  return (text) => {
    const found = known.get(text);
    if (found !== undefined) return found;
    if (text.length > MAX_KEY_LENGTH || misses++ % MISSES_PER_ENTRY !== 0) return compute(text);
    const key = detach(text);
    const result = compute(key);
    if (known.size >= MAX_ENTRIES) known.clear();
    if (result !== undefined) known.set(key, result);
    return result;
  };
}
