import { atOnce } from '../core/maybe-promise.js';

/** An identifier as text: undefined if there is none, and null if it is an object with no text of its own. */
export function textOf(id: unknown, source: string): string | null | undefined {
  if (typeof id === 'string') return id === '' ? undefined : id;
  if (id === undefined || id === null) return undefined;
  // Such as the `sub` method of a `request.user` that is a string.
  if (typeof id === 'function') return null;
  if (id instanceof Promise) void atOnce(id, source, 'the identifier itself');
  try {
    const text = (id as { toString(): string }).toString();
    return text.startsWith('[object ') ? null : text;
  } catch {
    return null;
  }
}
