import type { Page, Slab, Tenant } from '../slab.js';

/** A gap below 2 ** 48 and units below 2 ** 56. */
const MAX_ENTRY_BYTES = 15;
/** A queue that has reached the end of its cell gets this many times the room that it needs. */
const HEADROOM = 1.1;

/** The units spent on one date, and the time until the next entry's. */
export interface LogEntry {
  readonly units: number;
  readonly gapMs: number;
}

/** The position after the number that starts at `at`. */
function endOfNumber(data: Uint8Array, at: number): number {
  while (data[at]! >= 128) at++;
  return at + 1;
}

function readNumber(data: Uint8Array, from: number, to: number): number {
  let value = 0;
  for (let at = to - 1; at >= from; at--) value = value * 128 + (data[at]! & 127);
  return value;
}

/** Returns the position after the number. */
function writeNumber(data: Uint8Array, at: number, value: number): number {
  for (; value >= 128; value = Math.floor(value / 128)) data[at++] = (value & 127) | 128;
  data[at] = value;
  return at + 1;
}

/**
 * A queue of a log's entries, each its units and the gap to the next entry's date. Numbers take seven bits to a
 * byte. The lowest bit of a gap says that units follow it; without it they are 1.
 *
 * A log extends its queue, so that the two are one object in memory. Positions hold until any queue of the slab
 * is written to or released.
 */
export class PackedEntries implements Tenant {
  page: Page;
  cell = 0;
  /** The positions of the first entry, and of the end of the last. */
  start = 0;
  end = 0;

  constructor(slab: Slab) {
    this.page = slab.nowhere;
  }

  /** The memory that the entries take beyond the object's own fields. */
  get extraBytes(): number {
    return this.page.cellCost;
  }

  /** The entry at a position, with the position of the next. */
  protected read(at: number): LogEntry & { readonly next: number } {
    const { data } = this.page;
    const unitsAt = endOfNumber(data, at);
    const head = readNumber(data, at, unitsAt);
    const gapMs = Math.floor(head / 2);
    const hasUnits = head > 2 * gapMs;
    const next = hasUnits ? endOfNumber(data, unitsAt) : unitsAt;
    return { units: hasUnits ? readNumber(data, unitsAt, next) : 1, gapMs, next };
  }

  protected push({ units, gapMs }: LogEntry): void {
    this.makeRoom(MAX_ENTRY_BYTES);
    const { data } = this.page;
    this.end = writeNumber(data, this.end, units === 1 ? 2 * gapMs : 2 * gapMs + 1);
    if (units !== 1) this.end = writeNumber(data, this.end, units);
  }

  /** Puts `entries` in the place of those from position `from` up to `to`. */
  protected splice(from: number, to: number, ...entries: LogEntry[]): void {
    const rest = this.page.data.slice(to, this.end);
    this.end = from;
    for (const entry of entries) this.push(entry);
    this.makeRoom(rest.length);
    this.page.data.set(rest, this.end);
    this.end += rest.length;
  }

  /** Drops every entry, and frees their memory. */
  protected dropAll(): void {
    this.page.slab.release(this);
  }

  private makeRoom(bytes: number): void {
    if (this.end + bytes <= this.cell + this.page.cellBytes) return;
    this.page.slab.fit(this, (this.end - this.start + bytes) * HEADROOM);
  }
}
