/**
 * A copy of `text` that shares no memory with it. V8 keeps a substring as a view of the whole, so an
 * address cut from a forwarded header would keep that header alive for as long as its bucket.
 */
export function detach(text: string): string {
  return Buffer.from(text).toString();
}
