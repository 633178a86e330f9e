import { setTimeout as sleep } from 'node:timers/promises';
import { inBackground } from '../../core/background.js';
import { detach } from '../../core/detach.js';
import { attempt, type MaybePromise } from '../../core/maybe-promise.js';
import type { Hit } from '../../meters/hit.js';
import { meterOf } from '../../meters/meters.js';
import { bucketName } from '../bucket-names.js';
import { pause } from '../pause.js';

/** The most buckets that can wait. Subjects that anyone can make up get half of the places at most. */
export const MAX_SHORTFALLS = 100_000;
/** So many are sent at a time, which leaves the store room for requests. */
const ROUND = 256;
const RETRY_MS = 200;
const FLUSH_POLL_MS = 10;

/** What one bucket in the shared store is short of. */
export interface Shortfall {
  readonly name: string;
  readonly hit: Hit;
  /** Fewer than none if the store has counted too much. */
  units: number;
  /** From the first addition. With it, later corrections stop at a reset. */
  receipt: unknown;
  isForgotten: boolean;
}

export interface BacklogHost {
  /** As `Store.addUsage`. */
  add(hit: Hit, units: number, receipt: unknown): MaybePromise<unknown>;
  shardOf(subject: string): string;
  /** Whether no shard is in doubt. */
  isWorking(): boolean;
  whenWorking(subject: string, act: () => void): void;
  overflowed(cause: string): void;
}

const nameOf = (hit: Hit): string => `${hit.budget.id} ${bucketName(hit)}`;

/** What lasting buckets admitted without the shared store, as one sum for each, until the store has it. */
export class UsageBacklog {
  /** The shortfalls that have not been sent yet, which further hits join. */
  private readonly unsent = new Map<string, Shortfall>();
  /** All that wait or are being sent, by shard, so that a shard that is down holds up no other. */
  private readonly queues = new Map<string, Set<Shortfall>>();
  private readonly rounds = new Map<Set<Shortfall>, Promise<boolean>>();
  private correctionsUnderWay = 0;
  private hasOverflowed = false;
  private isClosed = false;

  constructor(private readonly host: BacklogHost) {}

  get size(): number {
    let size = 0;
    for (const queue of this.queues.values()) size += queue.size;
    return size;
  }

  /** How many changes the store has yet to confirm. */
  get unconfirmed(): number {
    return this.size + this.correctionsUnderWay;
  }

  /** Returns the shortfall that has the units, or nothing if there is no room. */
  record(hit: Hit, units: number): Shortfall | undefined {
    const name = nameOf(hit);
    let shortfall = this.unsent.get(name);
    if (shortfall === undefined) {
      if (this.size >= (hit.budget.stage === 'after-auth' ? MAX_SHORTFALLS : MAX_SHORTFALLS / 2))
        return this.overflow();
      shortfall = newShortfall(hit, undefined);
      this.unsent.set(shortfall.name, shortfall);
    }
    this.amend(shortfall, units);
    return shortfall;
  }

  amend(shortfall: Shortfall, change: number): void {
    if (shortfall.isForgotten || this.isClosed) return;
    shortfall.units = Math.min(shortfall.units + change, Number.MAX_SAFE_INTEGER);
    const { subject } = shortfall.hit;
    const shard = this.host.shardOf(subject);
    const queue = this.queues.get(shard);
    if (queue !== undefined) {
      queue.add(shortfall);
      return;
    }
    const first = new Set([shortfall]);
    this.queues.set(shard, first);
    void inBackground(() => this.drain(shard, first));
  }

  /** Changes a hit that the store has counted. It waits here only if that cannot be done at once. */
  correct(hit: Hit, receipt: unknown, change: number): void {
    const keep = (): void =>
      this.size < MAX_SHORTFALLS ? this.amend(newShortfall(hit, receipt), change) : this.overflow();
    if (!this.host.isWorking()) return keep();
    this.correctionsUnderWay++;
    void attempt(() => this.host.add(hit, change, receipt))
      .catch(keep)
      .finally(() => this.correctionsUnderWay--);
  }

  /** Drops what a reset of the hit's bucket makes void. */
  forget(hit: Hit): void {
    if (!meterOf(hit.budget).isLasting) return;
    const name = nameOf(hit);
    this.drop((shortfall) => shortfall.name === name);
  }

  clear(): void {
    this.drop(() => true);
  }

  /** Drops all that waits, and keeps nothing from now on. */
  close(): void {
    this.isClosed = true;
    this.clear();
  }

  /** Sends all that waits, whatever is known of the store, until that has taken nothing for `patienceMs`. */
  async flush(patienceMs: number): Promise<void> {
    let [least, shrankAt] = [Infinity, 0];
    while (this.unconfirmed > 0) {
      if (this.unconfirmed < least) [least, shrankAt] = [this.unconfirmed, performance.now()];
      else if (performance.now() - shrankAt > patienceMs) return;
      for (const queue of this.queues.values()) if (queue.size > 0) void this.round(queue);
      // This timer holds the process, which may have nothing else left to do.
      await sleep(FLUSH_POLL_MS);
    }
  }

  private drop(isDropped: (shortfall: Shortfall) => boolean): void {
    for (const queue of this.queues.values()) {
      for (const shortfall of queue) {
        if (!isDropped(shortfall)) continue;
        shortfall.isForgotten = true;
        queue.delete(shortfall);
        this.unsent.delete(shortfall.name);
      }
    }
  }

  private overflow(): undefined {
    if (!this.hasOverflowed)
      this.host.overflowed('too many quotas wait for the store, so the use of further ones is not kept');
    this.hasOverflowed = true;
    return undefined;
  }

  private async drain(shard: string, queue: Set<Shortfall>): Promise<void> {
    while (queue.size > 0) {
      const { subject } = queue.values().next().value!.hit;
      await new Promise<void>((resolve) => this.host.whenWorking(subject, resolve));
      const isSent = await this.round(queue);
      if (!isSent && queue.size > 0) await pause(RETRY_MS);
    }
    this.queues.delete(shard);
    this.hasOverflowed &&= this.queues.size > 0;
  }

  /** Sends the first shortfalls of a queue, unless that is under way. Resolves to whether all went well. */
  private round(queue: Set<Shortfall>): Promise<boolean> {
    let round = this.rounds.get(queue);
    if (round !== undefined) return round;
    const shortfalls: Shortfall[] = [];
    for (const shortfall of queue) if (shortfalls.push(shortfall) === ROUND) break;
    round = Promise.all(shortfalls.map((shortfall) => this.send(shortfall, queue))).then((results) => {
      this.rounds.delete(queue);
      return !results.includes(false);
    });
    this.rounds.set(queue, round);
    return round;
  }

  /** It has no deadline: only a call that has failed is sure to have added nothing. */
  private async send(shortfall: Shortfall, queue: Set<Shortfall>): Promise<boolean> {
    const { hit, units, receipt } = shortfall;
    if (this.unsent.get(shortfall.name) === shortfall) this.unsent.delete(shortfall.name);
    try {
      if (units !== 0 || receipt === undefined) shortfall.receipt = await this.host.add(hit, units, receipt);
      shortfall.units -= units;
      if (shortfall.units === 0) queue.delete(shortfall);
      return true;
    } catch {
      // To the back, so that one that keeps failing holds up no other.
      if (queue.delete(shortfall)) queue.add(shortfall);
      return false;
    }
  }
}

/** It keeps nothing of the request that the hit came from. */
function newShortfall(from: Hit, receipt: unknown): Shortfall {
  const { budget, limit, period } = from;
  const hit = {
    budget,
    subject: detach(from.subject),
    partition: from.partition,
    limit,
    cost: 0,
    period,
    shadow: false,
  };
  return { name: nameOf(hit), hit, units: 0, receipt, isForgotten: false };
}
