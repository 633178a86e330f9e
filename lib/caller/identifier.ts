import { isUtf8 } from 'node:buffer';
import { atOnce } from '../core/maybe-promise.js';

/** An identifier as text: undefined if there is none, and null if it is an object with no text of its own. */
export function textOf(id: unknown, source: string): string | null | undefined {
  if (typeof id === 'string') return id === '' ? undefined : id;
  if (id === undefined || id === null) return undefined;
  if (typeof id === 'number') return String(id);
  // Such as the `sub` method of a `request.user` that is a string.
  if (typeof id === 'function') return null;
  if (id instanceof Promise) void atOnce(id, source, 'the identifier itself');
  // Read as text, bytes that are none would all become the same character.
  if (Buffer.isBuffer(id) && !isUtf8(id)) return `bytes ${id.toString('hex')}`;
  try {
    const text = (id as { toString(): string }).toString();
    return text.startsWith('[object ') ? null : text;
  } catch {
    return null;
  }
}
