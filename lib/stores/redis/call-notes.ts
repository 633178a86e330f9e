import { randomBytes } from 'node:crypto';
import { pause } from '../pause.js';
import type { Keys } from './keys.js';
import type { Operation, QuotaClaim } from './operations.js';
import { NOTE_MS } from './quota.lua.js';

const RETRY_MS = 100;

/** Where one call writes down what it did to quotas. */
export interface Note {
  readonly key: string;
  readonly callNumber: number;
}

/** Sends the script's `undo` for the claim at `place` among those of the note's call. */
type Undo = (note: Note, claim: QuotaClaim, place: number) => Promise<unknown>;

/**
 * Makes a failed call leave quotas as they were, so that what was admitted in its stead can be added without
 * counting twice. Each call notes its claims under a key that no other uses until its fate is known.
 */
export class CallNotes {
  private readonly writer = randomBytes(6).toString('base64url');
  private readonly keysInUse = new Set<string>();
  private readonly retries = new Set<Promise<void>>();
  private calls = 0;
  private isClosed = false;

  constructor(
    private readonly keys: Keys,
    private readonly undo: Undo,
  ) {}

  /** The note for a new call, in the slot of `subject`. */
  open(subject: string): Note {
    let key: string;
    let lane = 0;
    do key = this.keys.note(subject, this.writer, lane++);
    while (this.keysInUse.has(key));
    this.keysInUse.add(key);
    return { key, callNumber: ++this.calls };
  }

  /** The call was answered, or never sent. */
  release({ key }: Note): void {
    this.keysInUse.delete(key);
  }

  /** The call may have run, so its claims are taken back. */
  async revoke(note: Note, batch: readonly Operation[]): Promise<void> {
    const claims = batch.flatMap((operation) => operation.quotaClaims?.() ?? []);
    await Promise.all(claims.map((claim, place) => this.retry(() => this.undo(note, claim, place))));
    this.release(note);
  }

  /** Makes a call until it succeeds, for as long as a note can last. It never fails. */
  async retry(call: () => Promise<unknown>): Promise<void> {
    const attempts = this.attempt(call);
    this.retries.add(attempts);
    await attempts;
    this.retries.delete(attempts);
  }

  /** Settles when each call that is being retried has had one more attempt. */
  async close(): Promise<void> {
    this.isClosed = true;
    await Promise.all(this.retries);
  }

  private async attempt(call: () => Promise<unknown>): Promise<void> {
    for (const endAt = performance.now() + NOTE_MS; performance.now() < endAt; await pause(RETRY_MS)) {
      const isLast = this.isClosed;
      try {
        return void (await call());
      } catch {
        if (isLast) return;
      }
    }
  }
}
