import { detach } from '../../core/detach.js';
import type { Entry, Table } from './table.js';

export interface Place<T extends Entry> {
  readonly table: Table<T>;
  readonly entry: T;
}

/** Tables that are counted together, and a cursor that goes round and round their entries. */
export class Pool<T extends Entry> {
  readonly tables: Table<T>[] = [];
  size = 0;
  bytes = 0;
  // The cursor goes down the rows, so the entry that fills a removed one's row is one that it has passed.
  private tableAt = 0;
  private rowAt = 0;

  constructor(
    readonly bytesOf: (entry: T) => number,
    private readonly onRemoved?: (entry: T) => void,
  ) {}

  /** The pool must not be empty. */
  next(): Place<T> {
    let table = this.tables[this.tableAt]!;
    this.rowAt = Math.min(this.rowAt, table.size);
    while (this.rowAt === 0) {
      this.tableAt = (this.tableAt + 1) % this.tables.length;
      table = this.tables[this.tableAt]!;
      this.rowAt = table.size;
    }
    return { table, entry: table.at(--this.rowAt) };
  }

  /** The table must not have the entry's key. */
  add(table: Table<T>, entry: T): void {
    entry.key = detach(entry.key);
    table.add(entry);
    this.size++;
    this.bytes += this.bytesOf(entry);
  }

  remove(table: Table<T>, entry: T | undefined): void {
    if (entry === undefined || !table.remove(entry)) return;
    this.size--;
    this.bytes -= this.bytesOf(entry);
    this.onRemoved?.(entry);
  }

  /** Looks at up to `count` entries and removes the idle ones. Returns how many it removed. */
  sweep(count: number, isIdle: (place: Place<T>) => boolean): number {
    const before = this.size;
    // Only a round from the top is sure to meet every entry, and the cursor may be part of the way down.
    for (let left = Math.min(count, 2 * before); left > 0 && this.size > 0; left--) {
      const place = this.next();
      if (isIdle(place)) this.remove(place.table, place.entry);
    }
    return before - this.size;
  }
}
