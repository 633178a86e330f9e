import { PackedEntries, type LogEntry } from './packed-entries.js';

/** Up to this limit every hit keeps its own millisecond. Above it, the window is cut into this many slots. */
const EXACT_UP_TO = 1000;

/** The date that a hit gets: the present, or the end of the current slot when the limit is too high for that. */
export function hitDate(nowMs: number, limit: number, windowMs: number): number {
  if (limit <= EXACT_UP_TO) return nowMs;
  const slotMs = Math.ceil(windowMs / EXACT_UP_TO);
  return Math.ceil(nowMs / slotMs) * slotMs;
}

/**
 * The hits of one bucket, oldest first. An entry is a date and the units spent on it, and counts until
 * `date + windowMs`. Time is always an argument.
 */
export class SlidingLog extends PackedEntries {
  /** The units of all entries. */
  used = 0;
  // The queue has the entries before the newest. A log of one hit packs nothing, and most decisions unpack nothing.
  private oldestDate = 0;
  private newestDate = 0;
  private newestUnits = 0;

  /** Drops the entries that have left the window. */
  expire(nowMs: number, windowMs: number): void {
    const expired = nowMs - windowMs;
    if (this.oldestDate > expired) return;
    if (this.start === this.end || this.newestDate <= expired) return this.clear();
    while (this.oldestDate <= expired) {
      const { units, gapMs, next } = this.read(this.start);
      this.start = next;
      this.used -= units;
      this.oldestDate += gapMs;
    }
  }

  /** Records a hit and returns its date, which is never before the newest entry's. */
  add(date: number, units: number): number {
    if (this.used === 0) this.oldestDate = this.newestDate = date;
    else if (date > this.newestDate) {
      if (units === 0) return date;
      this.push({ units: this.newestUnits, gapMs: date - this.newestDate });
      this.newestDate = date;
      this.newestUnits = 0;
    }
    this.newestUnits += units;
    this.used += units;
    return this.newestDate;
  }

  /** Adds `change` units, which may be negative, to the entry of `date`. */
  amend(date: number, change: number): void {
    change = Math.min(change, Number.MAX_SAFE_INTEGER - this.used);
    if (this.used === 0 || date > this.newestDate) {
      if (change > 0) this.add(date, change);
    } else if (date === this.newestDate && this.newestUnits + change > 0) {
      this.newestUnits += change;
      this.used += change;
    } else if (date === this.newestDate && this.used === this.newestUnits) this.clear();
    else this.amendOlder(date, change);
  }

  /** The time until `units` of those in use have left the window. */
  timeToFree(units: number, nowMs: number, windowMs: number): number {
    let date = this.oldestDate;
    for (let at = this.start, left = units; left > 1 && at < this.end;) {
      const entry = this.read(at);
      left -= entry.units;
      if (left > 0) date += entry.gapMs;
      at = entry.next;
    }
    return date + windowMs - nowMs;
  }

  /** Frees the older entries. Their units stay in use for as long as the newest's. */
  collapse(): void {
    this.oldestDate = this.newestDate;
    this.newestUnits = this.used;
    this.dropAll();
  }

  clear(): void {
    this.used = 0;
    this.newestUnits = 0;
    this.dropAll();
  }

  /** Makes a change that moves packed entries. */
  private amendOlder(date: number, change: number): void {
    // The first entry that is not older than `date`, and the one before it.
    let at = this.start;
    let atDate = this.oldestDate;
    let before: LogEntry | undefined;
    let beforeAt = at;
    while (atDate < date) {
      const entry = this.read(at);
      before = entry;
      beforeAt = at;
      at = entry.next;
      atDate += entry.gapMs;
    }
    const isNewest = at === this.end;
    const { units, gapMs, next } = isNewest ? { units: this.newestUnits, gapMs: 0, next: at } : this.read(at);

    change = Math.max(change, atDate === date ? -units : 0);
    if (change === 0) return;
    this.used += change;
    if (atDate > date) {
      const added = { units: change, gapMs: atDate - date };
      if (before === undefined) {
        this.splice(at, at, added);
        this.oldestDate = date;
      } else this.splice(beforeAt, at, { units: before.units, gapMs: before.gapMs - added.gapMs }, added);
    } else if (units + change > 0) this.splice(at, next, { units: units + change, gapMs });
    else if (before === undefined) {
      this.start = next;
      this.oldestDate += gapMs;
    } else if (isNewest) {
      this.splice(beforeAt, at);
      this.newestDate -= before.gapMs;
      this.newestUnits = before.units;
    } else this.splice(beforeAt, next, { units: before.units, gapMs: before.gapMs + gapMs });
  }
}
