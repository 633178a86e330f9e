import type { StoredBan } from '../../limiter/store.js';
import type { Bucket } from '../../meters/bucket.js';
import type { Hit } from '../../meters/hit.js';
import { LogBucket } from '../../meters/window/memory.js';
import { hitDate } from '../../meters/window/sliding-log.js';
import { bucketKey } from '../bucket-names.js';
import type { Contents } from './contents.js';
import type { Ruling } from './ruling.js';

/** No subject has a `!`, so this is the key of no hit's bucket. */
const keyOf = (hit: Hit): string => `!${hit.budget.ban?.perBucket ? bucketKey(hit) : hit.subject}`;

/** The bans among the `pinned` buckets, whose dates count from `epochMs`. */
export function bansAmong(pinned: readonly Bucket[], epochMs: number): StoredBan[] {
  return pinned
    .filter(({ key }) => key.startsWith('!'))
    .map(({ budget, key, pinnedUntil }) => {
      const [subject, partition = ''] = key.slice(1).split(' ') as [string, string?];
      return { budgetId: budget.id, subject, partition, untilMs: epochMs + pinnedUntil };
    });
}

/**
 * Refusals on the way to a ban, and the bans. Under any algorithm, each subject's are one sliding log among the
 * buckets: its entries are the recent refusals, and it is pinned until the end of the ban.
 */
export class Bans {
  constructor(private readonly contents: Contents) {}

  /** 0 if the hit's subject is not banned. */
  leftMs(hit: Hit, nowMs: number): number {
    const log = this.find(hit);
    return log === undefined ? 0 : Math.max(0, log.pinnedUntil - nowMs);
  }

  /** Returns the length of the ban that this refusal starts, or 0. */
  countRefusal(ruling: Ruling): number {
    const { hit, nowMs } = ruling;
    const { ban, windowMs } = hit.budget;
    if (ban === undefined) return 0;
    const log = this.logOf(ruling);
    log.prune(nowMs);
    log.add(hitDate(nowMs, ban.afterRefusals, windowMs), 1);
    this.contents.recount(log, nowMs);
    if (log.used < ban.afterRefusals) return 0;
    this.start(ruling, ban.forMs);
    return ban.forMs;
  }

  start(ruling: Ruling, forMs: number): void {
    if (ruling.hit.budget.ban?.perBucket) this.contents.remove(ruling.bucket);
    const log = this.logOf(ruling);
    log.clear();
    log.pinnedUntil = ruling.nowMs + forMs;
  }

  lift(hit: Hit): void {
    this.contents.remove(this.find(hit));
  }

  private find(hit: Hit): LogBucket | undefined {
    return this.contents.banLogOf(hit.budget, keyOf(hit)) as LogBucket | undefined;
  }

  private logOf({ hit, nowMs }: Ruling): LogBucket {
    let log = this.find(hit);
    if (log === undefined) {
      log = new LogBucket(hit.budget, keyOf(hit), this.contents.slab);
      this.contents.insert(log, nowMs);
    }
    return log;
  }
}
