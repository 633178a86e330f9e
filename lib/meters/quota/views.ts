/** A quota's value in Redis as this process has seen it, with one character for each byte. count.lua has its layout. */
export type View = string;

const firstOf = (view: View): string => view.slice(2, 9);
/** It is big-endian, so strings compare as the numbers do. */
const lastOf = (view: View): string => view.slice(9, 16);
const HISTORY_AT = 37;
const NEVER_RESET = '\0'.repeat(7);
const resetOf = (view: View): string => view.slice(HISTORY_AT, HISTORY_AT + 7) || NEVER_RESET;

export const hasHistory = (view: View): boolean => view.length > HISTORY_AT;

export const endMsOf = (view: View): number => Buffer.from(view, 'latin1').readUIntBE(23, 6);

/** Whether one view is sure to have all that another has. */
export const includes = (one: View, other: View): boolean =>
  firstOf(one) === firstOf(other) && lastOf(one) >= lastOf(other);

/** Whether the count has been restored, or has moved to another server, between two views. */
export const isInterrupted = (before: View, after: View): boolean =>
  firstOf(before) !== firstOf(after) && resetOf(before) === resetOf(after);

export interface Offer {
  readonly leftMs: number;
  readonly endMs: number;
  readonly views: readonly View[];
}

/** As `open` in redis.lua reads them. */
export function encodeOffers(offers: readonly Offer[]): Buffer {
  let size = 0;
  for (const { views } of offers) size += views.reduce((sum, view) => sum + 2 + view.length, 14);
  const bytes = Buffer.allocUnsafe(size);
  let at = 0;
  for (const { leftMs, endMs, views } of offers) {
    at = bytes.writeUIntBE(leftMs, at, 6);
    at = bytes.writeUIntBE(endMs, at, 6);
    at = bytes.writeUInt16BE(views.length, at);
    for (const view of views) {
      at = bytes.writeUInt16BE(view.length, at);
      at += bytes.write(view, at, 'latin1');
    }
  }
  return bytes;
}

export interface Result {
  readonly wasLost: boolean;
  /** Empty if there is no count. */
  readonly view: View;
}

/** As `close` in redis.lua writes them. */
export function decodeResults(bytes: Buffer): Result[] {
  const results: Result[] = [];
  for (let at = 0; at < bytes.length;) {
    const end = at + 3 + bytes.readUInt16BE(at + 1);
    results.push({ wasLost: bytes[at] === 1, view: bytes.toString('latin1', at + 3, end) });
    at = end;
  }
  return results;
}
