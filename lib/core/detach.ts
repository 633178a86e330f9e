/**
 * A copy of `text` that shares no memory with it. V8 keeps a substring as a view of the whole, so an
 * address cut from a forwarded header would keep that header alive for as long as its bucket.
 */
export function detach(text: string): string {
  const copy = Buffer.from(text).toString();
  // UTF-8 cannot spell half of a surrogate pair.
  return copy === text ? copy : Buffer.from(text, 'utf16le').toString('utf16le');
}
