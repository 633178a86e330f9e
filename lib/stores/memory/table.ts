import { detach } from '../../core/detach.js';
import { HashIndex, hashOf } from './hash-index.js';
import type { Budget, Period } from '../../meters/hit.js';

/** An array is copied whole when it grows, so the rows are kept in pages. */
const PAGE_BITS = 12;
const IN_PAGE = 2 ** PAGE_BITS - 1;
/** Steps of this share of a table spread evenly over it, however many are taken. */
const GOLDEN_RATIO = (Math.sqrt(5) - 1) / 2;

/** These three properties together tell an entry from all others. */
export interface Entry {
  readonly budget: Budget;
  key: string;
  readonly period?: Period;
}

const hashFor = (budget: Budget, key: string, period: Period | undefined): number =>
  hashOf(key, hashOf(budget.id, period === undefined ? 0 : period.startMs | 0));

const hashOfEntry = ({ budget, key, period }: Entry): number => hashFor(budget, key, period);

type IsSame = (one: Budget, other: Budget) => boolean;

const isSameBudget: IsSame = (one, other) => one.id === other.id && one.meter === other.meter;

/**
 * Counts are apart for each algorithm, but overrides and bans hold under all: a plan may have another than its
 * policy.
 */
export const underAnyMeter: IsSame = (one, other) => one.id === other.id;

const isSamePeriod = (one: Period | undefined, other: Period | undefined): boolean =>
  one?.startMs === other?.startMs;

/** Entries that can be looked up, sampled and swept in steps. Its rows are numbered from 0, with no gaps. */
export class Table<T extends Entry> {
  size = 0;
  /** The sum of `bytesOf` over the entries. Whoever changes an entry's size changes this too. */
  bytes = 0;
  private readonly index: HashIndex;
  private readonly pages: T[][] = [];
  /** The sweep goes down the rows, so the entry that fills a removed one's row is one that it has passed. */
  private sweptRow = 0;
  private sampledShare = 0;

  constructor(
    expectedRows: number,
    private readonly bytesOf: (entry: T) => number,
  ) {
    this.index = new HashIndex(expectedRows);
  }

  get(budget: Budget, key: string, period?: Period, isSame = isSameBudget): T | undefined {
    if (this.size === 0) return undefined;
    const hash = hashFor(budget, key, period);
    for (let skip = 0; ; skip++) {
      const row = this.index.find(hash, skip);
      if (row < 0) return undefined;
      const entry = this.at(row);
      const isOfBudget = entry.budget === budget || isSame(entry.budget, budget);
      if (isOfBudget && entry.key === key && (entry.period === period || isSamePeriod(entry.period, period)))
        return entry;
    }
  }

  filter(matches: (entry: T) => boolean): T[] {
    return this.pages.flatMap((page) => page.filter(matches));
  }

  has(entry: T): boolean {
    return this.rowOf(entry, hashOfEntry(entry)) >= 0;
  }

  /** The table must not have its like. */
  add(entry: T): void {
    entry.key = detach(entry.key);
    const row = this.size++;
    (this.pages[row >> PAGE_BITS] ??= []).push(entry);
    this.index.add(hashOfEntry(entry), row);
    this.bytes += this.bytesOf(entry);
  }

  /** The last entry takes the row of the one that goes. */
  remove(entry: T): void {
    const hash = hashOfEntry(entry);
    const row = this.rowOf(entry, hash);
    if (row < 0) return;
    this.index.remove(hash, row);
    this.bytes -= this.bytesOf(entry);

    const lastRow = --this.size;
    const last = this.pages[lastRow >> PAGE_BITS]!.pop()!;
    if ((lastRow & IN_PAGE) === 0) this.pages.pop();
    if (last === entry) return;
    this.pages[row >> PAGE_BITS]![row & IN_PAGE] = last;
    this.index.renumber(hashOfEntry(last), lastRow, row);
  }

  /** An entry far from the last few samples, since entries that came together are alike. The table must have one. */
  sample(): T {
    this.sampledShare = (this.sampledShare + GOLDEN_RATIO) % 1;
    return this.at(Math.floor(this.sampledShare * this.size));
  }

  /** Looks at up to `count` entries, from where it last stopped, and removes the idle ones. Returns how many. */
  sweep(count: number, isIdle: (entry: T) => boolean): number {
    const before = this.size;
    // Only a round from the top is sure to meet every entry, and the sweep may be part of the way down.
    for (let left = Math.min(count, 2 * before); left > 0 && this.size > 0; left--) {
      if (this.sweptRow === 0 || this.sweptRow > this.size) this.sweptRow = this.size;
      const entry = this.at(--this.sweptRow);
      if (isIdle(entry)) this.remove(entry);
    }
    return before - this.size;
  }

  private at(row: number): T {
    return this.pages[row >> PAGE_BITS]![row & IN_PAGE]!;
  }

  private rowOf(entry: T, hash: number): number {
    for (let skip = 0; ; skip++) {
      const row = this.index.find(hash, skip);
      if (row < 0 || this.at(row) === entry) return row;
    }
  }
}
