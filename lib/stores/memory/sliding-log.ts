import { PackedEntries, seen } from './packed-entries.js';

/** Up to this limit every hit keeps its own millisecond. Above it, the window is cut into this many slots. */
export const EXACT_UP_TO = 1000;

/** The date that a hit gets: the present, or the end of the present slot when the limit is too high for that. */
export function hitDate(nowMs: number, limit: number, windowMs: number): number {
  if (limit <= EXACT_UP_TO) return nowMs;
  const slotMs = Math.ceil(windowMs / EXACT_UP_TO);
  return Math.ceil(nowMs / slotMs) * slotMs;
}

/**
 * The hits of one bucket, oldest first. An entry is a date and the units spent on it, and counts until
 * `date + windowMs`. Time is always an argument. The Redis store's script is the twin of this class.
 */
export class SlidingLog extends PackedEntries {
  /** The units of all entries. */
  used = 0;
  // The queue has the entries before the newest. A log of one hit needs no cell, and most decisions read none.
  private oldestDate = 0;
  private newestDate = 0;
  private newestUnits = 0;

  /** Drops the entries that have left the window. */
  prune(nowMs: number, windowMs: number): void {
    const expired = nowMs - windowMs;
    if (this.oldestDate > expired) return;
    if (this.start === this.end || this.newestDate <= expired) return this.clear();
    while (this.oldestDate <= expired) {
      this.start = this.read(this.start);
      this.used -= seen.units;
      this.oldestDate += seen.gap;
    }
  }

  /** Records a hit and returns its date, which is never before the newest entry's. */
  add(date: number, units: number): number {
    if (this.used === 0) this.oldestDate = this.newestDate = date;
    else if (date > this.newestDate) {
      if (units === 0) return date;
      this.push(this.newestUnits, date - this.newestDate);
      this.newestDate = date;
      this.newestUnits = 0;
    }
    this.newestUnits += units;
    this.used += units;
    return this.newestDate;
  }

  /** Adds `change` units, which may be fewer than none, to the entry of `date`. */
  amend(date: number, change: number): void {
    change = Math.min(change, Number.MAX_SAFE_INTEGER - this.used);
    if (this.used === 0 || date > this.newestDate) return void (change > 0 && this.add(date, change));
    if (date === this.newestDate && this.newestUnits + change > 0) {
      this.newestUnits += change;
      this.used += change;
    } else if (date === this.newestDate && this.used === this.newestUnits) this.clear();
    else this.amendOlder(date, change);
  }

  /** The time until `units` of those in use have left the window. */
  timeToFree(units: number, nowMs: number, windowMs: number): number {
    let date = this.oldestDate;
    if (units > 1) {
      for (let at = this.start; at < this.end; date += seen.gap) {
        at = this.read(at);
        if ((units -= seen.units) <= 0) break;
      }
    }
    return date + windowMs - nowMs;
  }

  /** Frees the older entries. Their units stay in use for as long as the newest's. */
  collapse(): void {
    this.oldestDate = this.newestDate;
    this.newestUnits = this.used;
    this.release();
  }

  clear(): void {
    this.used = 0;
    this.newestUnits = 0;
    this.release();
  }

  /** Makes a change that moves packed entries. */
  private amendOlder(date: number, change: number): void {
    let before = -1;
    let at = this.start;
    let atDate = this.oldestDate;
    for (; atDate < date; atDate += seen.gap) at = this.read((before = at));
    const { units: unitsBefore, gap: gapBefore } = seen;
    const isNewest = at === this.end;
    const after = isNewest ? at : this.read(at);
    const { units, gap } = isNewest ? { units: this.newestUnits, gap: 0 } : seen;

    change = Math.max(change, atDate === date ? -units : 0);
    if (change === 0) return;
    this.used += change;
    if (atDate > date) {
      const sinceMs = atDate - date;
      if (before >= 0) return this.splice(before, at, [unitsBefore, gapBefore - sinceMs], [change, sinceMs]);
      this.splice(at, at, [change, sinceMs]);
      this.oldestDate = date;
    } else if (units + change > 0) this.splice(at, after, [units + change, gap]);
    else if (isNewest) {
      this.end = before;
      this.newestDate -= gapBefore;
      this.newestUnits = unitsBefore;
    } else if (before >= 0) this.splice(before, after, [unitsBefore, gapBefore + gap]);
    else {
      this.start = after;
      this.oldestDate += gap;
    }
  }
}
