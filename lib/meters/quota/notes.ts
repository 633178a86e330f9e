import { randomBytes } from 'node:crypto';
import type { Hit } from '../hit.js';
import type { Link } from '../on-redis/meter.js';

const KIND = 'n';
const KEEP_MS = 900_000;

/** Units that a call may add to a hit's quota. */
export interface Claim {
  readonly hit: Hit;
  readonly units: number;
  /** The quota's key, and its place among those of the call. */
  readonly key: string;
  readonly quota: number;
}

export interface Note {
  readonly key: string;
  readonly args: { readonly callNumber: number; readonly keepMs: number };
}

/**
 * A failed call leaves quotas as they were, so that what was admitted in its place can be added without counting
 * twice. Each call notes its claims under a key that no other uses until its fate is known.
 */
export class Notes {
  private readonly writer = randomBytes(6).toString('base64url');
  private readonly inUse = new Set<string>();
  private calls = 0;

  constructor(private readonly link: Link) {}

  /** Reserves a key in the slot of `subject`. `release` or `revoke` must follow. */
  open(subject: string): Note {
    for (let lane = 0; ; lane++) {
      const key = this.link.keys.of(KIND, subject, `@${this.writer}:${lane}`);
      if (this.inUse.has(key)) continue;
      this.inUse.add(key);
      return { key, args: { callNumber: ++this.calls, keepMs: KEEP_MS } };
    }
  }

  /** The call was answered, or did not run. */
  release({ key }: Note): void {
    this.inUse.delete(key);
  }

  /** The call failed but may have run, so its claims are refunded. */
  revoke(note: Note, claims: readonly Claim[]): void {
    const { link } = this;
    let left = claims.length;
    if (left === 0) return this.release(note);
    claims.forEach(({ hit, units, key, quota }, place) => {
      const send = async (): Promise<void> => {
        await link.send(hit.subject, {
          module: 'meters/quota/changes',
          run: 'undo',
          args: { ...note.args, place, quota, units },
          keys: [key, note.key],
          access: { hit, units: undefined, isCorrection: true },
        });
        if (--left === 0) this.release(note);
      };
      link.outbox.add({ subject: hit.subject, send });
    });
  }
}
