import type { Hit, Outcome } from '../hit.js';
import type { QuotaOnRedis, QuotaReceipt } from './redis.js';
import { newSightings, type Sighting, type Sightings } from './sightings.js';

/** As in redis.lua. Sealing a counter does not make it another. */
const SEAL = 2 ** 52;
/** Answers of one call may be handled out of order. A stamp that is older by more is from a clock that has stepped back. */
const DISORDER_US = 1_000_000;

/** What the store knows of the server that holds a subject. */
export interface Servers {
  /** Undefined unless the connection is being replaced, so that nobody knows yet which server the next call meets. */
  whenConnected(): Promise<unknown> | undefined;
  /** It is another text whenever that may be another server, or one that has been restarted. */
  visitOf(subject: string): string;
  /** As history.lua gives it. */
  historyOf(subject: string): number;
  noteHistory(subject: string, history: number): void;
}

type Count = Pick<Sighting, 'born' | 'used' | 'seenAt'>;

const isSameCounter = (one: number, other: number): boolean => one % SEAL === other % SEAL;

/**
 * Remembers each quota's counter as Redis last showed it. When an answer does not follow on from that, it offers what
 * it remembers to restore.lua, which tells a loss from a reset or a refund. That is the *review* of a counter.
 */
export class Restorer {
  private sightings: Sightings;
  private readonly reviews = new Map<string, Promise<void>>();

  constructor(
    private readonly quota: QuotaOnRedis,
    private readonly servers: Servers,
    private readonly maxBytes: number,
    private readonly restored: (hit: Hit) => void,
  ) {
    this.sightings = newSightings(maxBytes);
  }

  /** Undefined unless the hit's counter may be an older copy, which is best reviewed before anything changes it. */
  prepare(hit: Hit): Promise<void> | undefined {
    return this.servers.whenConnected()?.then(() => this.reviewIfMoved(hit)) ?? this.reviewIfMoved(hit);
  }

  /** Takes note of a hit's outcome. Undefined if that can be trusted, and otherwise the review of its counter. */
  check(
    hit: Hit,
    { verdict, limit, remaining, receipt }: Outcome,
    intent: 'spend' | 'peek',
  ): Promise<void> | undefined {
    if (verdict === 'banned' || verdict === 'newly-banned') return undefined;
    const used = limit - remaining;
    if (receipt !== undefined) {
      const { born, stamp } = receipt as QuotaReceipt;
      return this.follow(hit, { born, used, seenAt: stamp }) ? undefined : this.review(hit);
    }
    // Without a receipt there is only the count, and none above the limit.
    const knownUsed = Math.min(this.sightingOf(hit)?.used ?? 0, limit);
    const isWorthKeeping = intent === 'peek' || verdict === 'refused';
    return used < knownUsed || (used > knownUsed && isWorthKeeping) ? this.review(hit) : undefined;
  }

  /** The units in use as last seen. */
  usedOf(hit: Hit): number {
    return this.sightingOf(hit)?.used ?? 0;
  }

  /** Has `change` change a counter, and return which. If it has found none because of a loss, it is called again. */
  async change(hit: Hit, change: () => Promise<number>): Promise<number> {
    const preparing = this.prepare(hit);
    if (preparing !== undefined) await preparing;
    const [born, isTrusted] = await this.changeAndLook(hit, change);
    if (born === 0) {
      await this.review(hit);
      return (await this.changeAndLook(hit, change))[0];
    }
    // The change has been made, so nothing may fail from here on. The next hit has the counter reviewed.
    if (!isTrusted) await this.review(hit).catch(() => undefined);
    return born;
  }

  /** Called when this process has reset the hit's bucket. It then knows better than any that saw the earlier count. */
  async followReset(hit: Hit): Promise<void> {
    this.sightings[hit.budget.stage].delete(this.quota.keyOf(hit));
    await this.reviewAfresh(hit).catch(() => undefined);
  }

  clear(): void {
    this.sightings = newSightings(this.maxBytes);
  }

  private sightingOf(hit: Hit): Sighting | undefined {
    return this.sightings[hit.budget.stage].get(this.quota.keyOf(hit));
  }

  /** Remembers a count, unless it does not follow on from the last. Returns whether it does. */
  private follow(hit: Hit, count: Count): boolean {
    const known = this.sightingOf(hit);
    if (known === undefined) {
      this.keep(hit, count, this.servers.visitOf(hit.subject));
      return true;
    }
    if (!isSameCounter(known.born, count.born) || known.visit !== this.servers.visitOf(hit.subject))
      return false;
    const earlierByUs = known.seenAt - count.seenAt;
    if (earlierByUs > 0 && earlierByUs < DISORDER_US) return true;
    known.born = count.born;
    known.used = count.used;
    known.seenAt = count.seenAt;
    known.history = this.servers.historyOf(hit.subject);
    return true;
  }

  private keep(hit: Hit, { born, used, seenAt }: Count, visit: string): void {
    const [sightings, key] = [this.sightings[hit.budget.stage], this.quota.keyOf(hit)];
    if (born === 0) sightings.delete(key);
    else sightings.set(key, { born, used, seenAt, visit, history: this.servers.historyOf(hit.subject) });
  }

  /** The steps leave in one call. Returns the counter that was changed, and whether it follows on from the last. */
  private async changeAndLook(hit: Hit, change: () => Promise<number>): Promise<[number, boolean]> {
    const changed = change();
    const looked = Promise.all([this.quota.look(hit, 'used'), this.quota.look(hit, 'stamp')]).catch(
      () => undefined,
    );
    const [born, look] = await Promise.all([changed, looked]);
    return [
      born,
      born !== 0 && look !== undefined && this.follow(hit, { born, used: look[0], seenAt: look[1] }),
    ];
  }

  private reviewIfMoved(hit: Hit): Promise<void> | undefined {
    const known = this.sightingOf(hit);
    return known === undefined || known.visit === this.servers.visitOf(hit.subject)
      ? undefined
      : this.review(hit);
  }

  /** The hits of one counter share a review. */
  private review(hit: Hit): Promise<void> {
    const key = this.quota.keyOf(hit);
    let review = this.reviews.get(key);
    if (review === undefined) {
      review = this.reviewAfresh(hit).finally(() => this.reviews.delete(key));
      this.reviews.set(key, review);
    }
    return review;
  }

  private async reviewAfresh(hit: Hit): Promise<void> {
    const { quota, servers } = this;
    const known = this.sightingOf(hit);
    const visit = servers.visitOf(hit.subject);
    const [isRestored, history, born, used, seenAt] = await Promise.all([
      known !== undefined && quota.offer(hit, known, visit),
      quota.historyIfRead(hit),
      quota.look(hit, 'born'),
      quota.look(hit, 'used'),
      quota.look(hit, 'stamp'),
    ]);
    if (isRestored) this.restored(hit);
    // The offer may have met another server than it was made for.
    if (servers.visitOf(hit.subject) !== visit) return this.reviewAfresh(hit);
    if (history !== 0) servers.noteHistory(hit.subject, history);
    this.keep(hit, { born, used, seenAt }, visit);
  }
}
