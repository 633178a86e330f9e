import { randomInt } from 'node:crypto';

/** A shard is rebuilt all at once when it grows or shrinks, so no single one is allowed to get large. */
const ROWS_PER_SHARD = 32_768;
const MAX_SHARDS = 1024;
const MIN_SLOTS = 8;
/** The shares of a shard's slots in use at which it doubles and halves. */
const MAX_LOAD = 0.75;
const MIN_LOAD = 0.2;

/** The most memory that an index takes for each row. */
export const INDEX_BYTES_PER_ROW = 8 / MIN_LOAD;

/** Every shard without a row. Nothing is written to it. */
const NO_SLOTS = new Int32Array(2);

/** Clients cannot know it, so they cannot choose strings that collide. */
const SEED = randomInt(2 ** 30);

/** Under Jest, each use of a global is a slow call. */
const { imul } = Math;

/** A hash of 32 bits that holds for this process only. Each `salt` gives a string another one. */
export function hashOf(text: string, salt = 0): number {
  let hash = SEED ^ salt;
  for (let at = 0; at < text.length; at++) {
    hash = imul(hash ^ text.charCodeAt(at), 0x9e3779b1);
    hash ^= hash >>> 15;
  }
  return hash;
}

/** The position of the slot where the search for a hash starts. */
const homeOf = (hash: number, slots: Int32Array): number => (hash << 1) & (slots.length - 1);
const after = (at: number, slots: Int32Array): number => (at + 2) & (slots.length - 1);

function put(slots: Int32Array, hash: number, mark: number): void {
  let at = homeOf(hash, slots);
  while (slots[at + 1] !== 0) at = after(at, slots);
  slots[at] = hash;
  slots[at + 1] = mark;
}

function positionOf(slots: Int32Array, hash: number, row: number): number {
  let at = homeOf(hash, slots);
  while (slots[at + 1] !== row + 1) at = after(at, slots);
  return at;
}

/**
 * Finds the rows of a list by the hashes of their keys. A Map would take 50 bytes more for each, and would hold the
 * event loop for a quarter of a second whenever it rehashed two million.
 *
 * A slot is two numbers: a hash, and its row plus one, which is 0 in a free slot. Probing is linear.
 */
export class HashIndex {
  private readonly shards: Int32Array[];
  private readonly counts: number[];

  constructor(expectedRows: number) {
    const length = Math.min(
      MAX_SHARDS,
      2 ** Math.ceil(Math.log2(Math.max(1, expectedRows / ROWS_PER_SHARD))),
    );
    this.shards = Array.from({ length }, () => NO_SLOTS);
    this.counts = Array.from({ length }, () => 0);
  }

  /** A row that has the hash, or -1. Keys can share a hash: `skip` is the number of such rows to pass over. */
  find(hash: number, skip: number): number {
    const slots = this.shards[this.shardOf(hash)]!;
    for (let at = homeOf(hash, slots); ; at = after(at, slots)) {
      const mark = slots[at + 1]!;
      if (mark === 0 || (slots[at] === hash && skip-- === 0)) return mark - 1;
    }
  }

  add(hash: number, row: number): void {
    put(this.resize(this.shardOf(hash), 1), hash, row + 1);
  }

  /** The index must have the row. */
  renumber(hash: number, row: number, newRow: number): void {
    const slots = this.shards[this.shardOf(hash)]!;
    slots[positionOf(slots, hash, row) + 1] = newRow + 1;
  }

  /** The index must have the row. */
  remove(hash: number, row: number): void {
    const shard = this.shardOf(hash);
    const slots = this.shards[shard]!;
    const mask = slots.length - 1;
    let gap = positionOf(slots, hash, row);
    // A search stops at a free slot, so each later row whose search passes the gap moves into it.
    for (let at = after(gap, slots); slots[at + 1] !== 0; at = after(at, slots)) {
      if (((at - homeOf(slots[at]!, slots)) & mask) < ((at - gap) & mask)) continue;
      slots[gap] = slots[at]!;
      slots[gap + 1] = slots[at + 1]!;
      gap = at;
    }
    slots[gap + 1] = 0;
    this.resize(shard, -1);
  }

  private shardOf(hash: number): number {
    return (hash >>> 22) & (this.shards.length - 1);
  }

  /** Counts a row into or out of a shard, and returns slots that suit the new count. */
  private resize(shard: number, change: 1 | -1): Int32Array {
    const count = (this.counts[shard]! += change);
    if (count === 0) return (this.shards[shard] = NO_SLOTS);
    const old = this.shards[shard]!;
    const capacity = old.length / 2;
    const isTight = count > capacity * MAX_LOAD;
    if (!isTight && (count >= capacity * MIN_LOAD || capacity === MIN_SLOTS)) return old;

    const slots = new Int32Array(2 * Math.max(MIN_SLOTS, isTight ? capacity * 2 : capacity / 2));
    for (let at = 0; at < old.length; at += 2) if (old[at + 1] !== 0) put(slots, old[at]!, old[at + 1]!);
    return (this.shards[shard] = slots);
  }
}
