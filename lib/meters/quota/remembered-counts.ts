import { detach } from '../../core/detach.js';
import type { Stage } from '../hit.js';
import type { View } from './views.js';

/** The most that a count takes in 64-bit V8 besides the bytes of its views, with its key and its place in a map. */
const COUNT_BYTES = 328;
/** Subjects that anyone can invent cannot displace the others. */
const SHARES: Record<Stage, number> = { 'before-auth': 0.2, 'after-auth': 0.8 };

const bytesOf = (views: readonly View[] | undefined): number =>
  views?.reduce((sum, view) => sum + view.length, COUNT_BYTES) ?? 0;

/** Keeps the counts that were set last, in half of `maxBytes` at least. A count has one view, unless Redis has just failed. */
class RecentCounts {
  private newer = new Map<string, readonly View[]>();
  private older = new Map<string, readonly View[]>();
  private newerBytes = 0;

  constructor(private readonly maxBytes: number) {}

  get(key: string): readonly View[] | undefined {
    return this.newer.get(key) ?? this.older.get(key);
  }

  set(key: string, views: readonly View[]): void {
    const known = this.newer.get(key);
    if (known === undefined) this.older.delete(key);
    this.newer.set(known === undefined ? detach(key) : key, views);
    this.newerBytes += bytesOf(views) - bytesOf(known);
    if (this.newerBytes < this.maxBytes / 2) return;
    this.older = this.newer;
    this.newer = new Map();
    this.newerBytes = 0;
  }

  keys(): string[] {
    return [...this.older.keys(), ...this.newer.keys()];
  }
}

/** For each stage, by the count's key. */
export type RememberedCounts = Record<Stage, RecentCounts>;

export function newRememberedCounts(maxBytes: number): RememberedCounts {
  const of = (stage: Stage): RecentCounts => new RecentCounts(maxBytes * SHARES[stage]);
  return { 'before-auth': of('before-auth'), 'after-auth': of('after-auth') };
}
