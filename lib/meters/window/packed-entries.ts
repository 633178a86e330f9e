/** The recent entries join the older ones past this length, so that a push copies a short string. */
const MAX_RECENT_BYTES = 48;
/** The most that a string takes in V8 besides its characters. */
const STRING_BYTES = 24;
/** An allowance for the gaps that long strings leave in the heap when they are replaced. */
const WASTE = 1 / 16;

/** The units spent on one date, and the time until the next entry's. */
export interface LogEntry {
  readonly units: number;
  readonly gapMs: number;
}

function packNumber(value: number): string {
  let text = '';
  for (; value >= 128; value = Math.floor(value / 128)) text += String.fromCharCode((value & 127) | 128);
  return text + String.fromCharCode(value);
}

const pack = ({ units, gapMs }: LogEntry): string =>
  units === 1 ? packNumber(2 * gapMs) : packNumber(2 * gapMs + 1) + packNumber(units);

/** The position after the number that starts at `at`. */
function endOfNumber(text: string, at: number): number {
  while (text.charCodeAt(at) >= 128) at++;
  return at + 1;
}

function unpackNumber(text: string, from: number, to: number): number {
  let value = 0;
  for (let at = to - 1; at >= from; at--) value = value * 128 + (text.charCodeAt(at) & 127);
  return value;
}

/**
 * A queue of a log's entries. Numbers take seven bits to a byte. The lowest bit of a gap says that units follow it;
 * without it they are 1. The bytes are Latin-1 strings, since a typed array takes 300 bytes more than its contents.
 *
 * A log extends its queue, so that the two are one object in memory. Positions hold until the next write.
 */
export class PackedEntries {
  private older = '';
  private recent = '';
  /** The position of the first entry. Moving it on drops entries. */
  protected start = 0;

  /** The memory that the entries take beyond the object's own fields. */
  get extraBytes(): number {
    if (this.end === 0) return 0;
    return Math.ceil(this.older.length * (1 + WASTE)) + MAX_RECENT_BYTES + 2 * STRING_BYTES;
  }

  /** The position after the last entry. */
  protected get end(): number {
    return this.older.length + this.recent.length;
  }

  /** The entry at a position, with the position of the next. */
  protected read(position: number): LogEntry & { readonly next: number } {
    const isOlder = position < this.older.length;
    const text = isOlder ? this.older : this.recent;
    const offset = isOlder ? 0 : this.older.length;
    const unitsAt = endOfNumber(text, position - offset);
    const head = unpackNumber(text, position - offset, unitsAt);
    const gapMs = Math.floor(head / 2);
    const hasUnits = head > 2 * gapMs;
    const end = hasUnits ? endOfNumber(text, unitsAt) : unitsAt;
    return { units: hasUnits ? unpackNumber(text, unitsAt, end) : 1, gapMs, next: offset + end };
  }

  protected push(entry: LogEntry): void {
    // `+` would keep both parts, and 32 bytes to link them.
    this.recent = [this.recent, pack(entry)].join('');
    if (this.recent.length > MAX_RECENT_BYTES) this.splice(this.end, this.end);
  }

  /** Puts `entries` in the place of those from position `from` up to `to`. */
  protected splice(from: number, to: number, ...entries: LogEntry[]): void {
    const all = this.older + this.recent;
    const text = all.slice(this.start, from) + entries.map(pack).join('') + all.slice(to);
    this.dropAll();
    // A copy, since a slice keeps the whole of its source.
    this.older = Buffer.from(text, 'latin1').toString('latin1');
  }

  protected dropAll(): void {
    this.older = '';
    this.recent = '';
    this.start = 0;
  }
}
