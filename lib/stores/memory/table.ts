import { HashIndex, hashOf } from '../../core/hash-index.js';
import type { Budget, Period } from '../../meters/hit.js';

/** An array is copied whole when it grows, so the rows are kept in pages. */
const PAGE_BITS = 12;
const IN_PAGE = 2 ** PAGE_BITS - 1;

export interface Entry {
  key: string;
  /** Entries of one key are distinct if their periods are. In one table, all have a period or none has. */
  readonly period?: Period;
}

const hashFor = (key: string, period: Period | undefined): number =>
  hashOf(key, period === undefined ? 0 : period.endMs | 0);

const isSamePeriod = (one: Period, other: Period): boolean =>
  one === other || (one.startMs === other.startMs && one.endMs === other.endMs);

/** What is kept of one kind for one budget, by key. Its rows are numbered from 0, with no gaps. */
export class Table<T extends Entry> {
  size = 0;
  private readonly index: HashIndex;
  private readonly pages: T[][] = [];

  constructor(
    readonly budget: Budget,
    maxKeys: number,
  ) {
    this.index = new HashIndex(maxKeys);
  }

  at(row: number): T {
    return this.pages[row >> PAGE_BITS]![row & IN_PAGE]!;
  }

  get(key: string, period?: Period): T | undefined {
    if (this.size === 0) return undefined;
    const hash = hashFor(key, period);
    for (let skip = 0; ; skip++) {
      const row = this.index.find(hash, skip);
      if (row < 0) return undefined;
      const entry = this.at(row);
      if (entry.key === key && (period === undefined || isSamePeriod(period, entry.period!))) return entry;
    }
  }

  has(entry: T): boolean {
    return this.rowOf(entry, hashFor(entry.key, entry.period)) >= 0;
  }

  /** The table must not have the entry's key. */
  add(entry: T): void {
    const row = this.size++;
    (this.pages[row >> PAGE_BITS] ??= []).push(entry);
    this.index.add(hashFor(entry.key, entry.period), row);
  }

  /** The last entry takes the row of the one that goes. Returns false if the table does not have that. */
  remove(entry: T): boolean {
    const hash = hashFor(entry.key, entry.period);
    const row = this.rowOf(entry, hash);
    if (row < 0) return false;
    this.index.remove(hash, row);

    const lastRow = --this.size;
    const last = this.pages[lastRow >> PAGE_BITS]!.pop()!;
    if ((lastRow & IN_PAGE) === 0) this.pages.pop();
    if (last === entry) return true;
    this.pages[row >> PAGE_BITS]![row & IN_PAGE] = last;
    this.index.renumber(hashFor(last.key, last.period), lastRow, row);
    return true;
  }

  private rowOf(entry: T, hash: number): number {
    for (let skip = 0; ; skip++) {
      const row = this.index.find(hash, skip);
      if (row < 0 || this.at(row) === entry) return row;
    }
  }
}
