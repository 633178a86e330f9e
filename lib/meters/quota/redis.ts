import { randomBytes } from 'node:crypto';
import type { Hit } from '../hit.js';
import {
  recount,
  RETRY_FOR_MS,
  type Claim,
  type Link,
  type Note,
  type RedisMeter,
} from '../on-redis/meter.js';
import type { Sighting } from './sightings.js';
import { timeLeftMs } from './time-left.js';

const NOTE_KIND = 'n';
const LEDGER_KIND = 'm';
const CHANGES = 'meters/quota/changes';

export interface QuotaReceipt {
  /** The stamp of the counter that was charged. */
  readonly born: number;
  /** That of the take, or 0. */
  readonly stamp: number;
  units: number;
}

/** Makes a change to a hit's counter, and returns the stamp of that counter, or 0 if it is gone. */
type Changer = (hit: Hit, change: () => Promise<number>) => Promise<number>;

/**
 * A failed call leaves quotas as they were, so that what was admitted in its stead can be added without counting
 * twice. Each call notes its claims under a key that no other uses until its fate is known.
 */
export class QuotaOnRedis implements RedisMeter {
  readonly module = 'meters/quota/redis';
  readonly kind = 'q';
  private readonly writer = randomBytes(6).toString('base64url');
  private readonly notesInUse = new Set<string>();
  private calls = 0;

  /** A store that restores counts puts its own in this place. */
  changer: Changer = (_hit, change) => change();

  constructor(private readonly link: Link) {}

  keyOf(hit: Hit): string {
    return this.link.keys.counter(this.kind, hit);
  }

  termsOf({ period }: Hit): { leftMs: number; endMs: number } {
    return { leftMs: Math.max(1, Math.ceil(timeLeftMs(period!, this.link.clock))), endMs: period!.endMs };
  }

  receiptOf(hit: Hit, born: number, stamp: number): QuotaReceipt | undefined {
    return born === 0 ? undefined : { born, stamp, units: hit.cost };
  }

  async correct(hit: Hit, receipt: QuotaReceipt, units: number): Promise<void> {
    await this.addUsage(hit, recount(receipt, units), receipt);
  }

  async addUsage(hit: Hit, units: number, receipt: QuotaReceipt | undefined): Promise<QuotaReceipt> {
    const born = await this.changer(hit, () =>
      this.link.send(hit.subject, {
        module: CHANGES,
        run: 'correct',
        args: { ...this.termsOf(hit), born: receipt?.born ?? 0, change: units },
        keys: this.keysOf(hit),
        claim: { hit, units },
      }),
    );
    return receipt ?? { born, stamp: 0, units };
  }

  /** One figure of the hit's counter, or the server's stamp. */
  look(hit: Hit, figure: 'born' | 'used' | 'stamp'): Promise<number> {
    return this.link.send(hit.subject, { module: CHANGES, run: figure, args: {}, keys: [this.keyOf(hit)] });
  }

  /** Offers a count to restore.lua, during `visit`. Resolves to whether that has changed the counter. */
  async offer(hit: Hit, { visit: seenDuring, ...count }: Sighting, visit: string): Promise<boolean> {
    const args = { ...this.termsOf(hit), ...count, hasReconnected: visit !== seenDuring };
    const change = { module: 'meters/quota/restore', run: 'restore', args, keys: this.keysOf(hit) };
    return (await this.link.send(hit.subject, change)) === 1;
  }

  /** The server's history if an offer of the same call has had to read it, and otherwise 0. */
  historyIfRead(hit: Hit): Promise<number> {
    return this.link.send(hit.subject, {
      module: 'meters/quota/history',
      run: 'ifRead',
      args: {},
      keys: [this.keyOf(hit)],
    });
  }

  note(claims: readonly Claim[], subject: string): Note {
    const { link, module } = this;
    const key = this.freeNoteKey(subject);
    const args = { callNumber: ++this.calls, keepMs: RETRY_FOR_MS };
    const undo = ({ hit, units }: Claim, place: number): Promise<number> =>
      link.send(hit.subject, {
        module: CHANGES,
        run: 'undo',
        args: { ...args, ...this.termsOf(hit), place, units },
        keys: [...this.keysOf(hit), key],
      });
    const release = (): void => {
      this.notesInUse.delete(key);
    };
    const revoke = (): void => {
      void Promise.all(claims.map((claim, place) => link.retry(() => undo(claim, place)))).then(release);
    };
    this.notesInUse.add(key);
    return { change: { module, run: 'note', args, keys: [key] }, release, revoke };
  }

  private keysOf(hit: Hit): string[] {
    return [this.keyOf(hit), this.link.keys.counter(LEDGER_KIND, hit)];
  }

  private freeNoteKey(subject: string): string {
    for (let lane = 0; ; lane++) {
      const key = this.link.keys.of(NOTE_KIND, subject, `@${this.writer}:${lane}`);
      if (!this.notesInUse.has(key)) return key;
    }
  }
}
