import { detach } from '../../core/detach.js';
import type { Stage } from '../hit.js';

/** A quota's counter as this process last saw it. */
export interface Sighting {
  /** The counter's stamp. */
  born: number;
  used: number;
  /** The server's stamp. */
  seenAt: number;
  /** Over which connection it was seen, and the history that the server then had. */
  visit: string;
  history: number;
}

/** The most that one takes in 64-bit V8, with its key and its place in a map. */
const SIGHTING_BYTES = 365;
/** Subjects that anyone can make up cannot displace the others. */
const SHARES: Record<Stage, number> = { 'before-auth': 0.2, 'after-auth': 0.8 };

/** Keeps at least the `size` sightings that were used last, and at most twice as many. */
class Recent {
  private newer = new Map<string, Sighting>();
  private older = new Map<string, Sighting>();

  constructor(private readonly size: number) {}

  get(key: string): Sighting | undefined {
    const sighting = this.newer.get(key);
    if (sighting !== undefined) return sighting;
    const old = this.older.get(key);
    if (old !== undefined) this.set(key, old);
    return old;
  }

  set(key: string, sighting: Sighting): void {
    this.older.delete(key);
    if (this.newer.size >= this.size) [this.older, this.newer] = [this.newer, new Map<string, Sighting>()];
    this.newer.set(detach(key), sighting);
  }

  delete(key: string): void {
    this.newer.delete(key);
    this.older.delete(key);
  }
}

/** For each stage, by the counter's key. */
export type Sightings = Record<Stage, Recent>;

export function newSightings(maxBytes: number): Sightings {
  const of = (stage: Stage): Recent => new Recent((maxBytes * SHARES[stage]) / SIGHTING_BYTES / 2);
  return { 'before-auth': of('before-auth'), 'after-auth': of('after-auth') };
}
