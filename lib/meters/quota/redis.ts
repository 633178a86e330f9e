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

const NOTE_KIND = 'n';

interface Receipt {
  /** The stamp of the counter that was charged. */
  readonly born: number;
  units: number;
}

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

  constructor(private readonly link: Link) {}

  termsOf({ period }: Hit): { leftMs: number } {
    return { leftMs: Math.max(1, Math.ceil(period!.endMs - this.link.clock.now())) };
  }

  receiptOf(hit: Hit, born: number): Receipt | undefined {
    return born === 0 ? undefined : { born, units: hit.cost };
  }

  async correct(hit: Hit, receipt: Receipt, units: number): Promise<void> {
    await this.addUsage(hit, recount(receipt, units), receipt);
  }

  async addUsage(hit: Hit, units: number, receipt: Receipt | undefined): Promise<Receipt> {
    const born = await this.link.send(hit.subject, {
      module: this.module,
      run: 'correct',
      args: { ...this.termsOf(hit), born: receipt?.born ?? 0, change: units },
      keys: [this.link.keys.counter(this.kind, hit)],
      claim: { hit, units },
    });
    return receipt ?? { born, units };
  }

  note(claims: readonly Claim[], subject: string): Note {
    const { link, module } = this;
    const key = this.freeNoteKey(subject);
    const args = { callNumber: ++this.calls, keepMs: RETRY_FOR_MS };
    const undo = ({ hit, units }: Claim, place: number): Promise<number> =>
      link.send(hit.subject, {
        module,
        run: 'undo',
        args: { ...args, ...this.termsOf(hit), place, units },
        keys: [link.keys.counter(this.kind, hit), key],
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

  private freeNoteKey(subject: string): string {
    for (let lane = 0; ; lane++) {
      const key = this.link.keys.of(NOTE_KIND, subject, `@${this.writer}:${lane}`);
      if (!this.notesInUse.has(key)) return key;
    }
  }
}
