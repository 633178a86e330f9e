import { inBackground } from '../../core/background.js';
import { detach } from '../../core/detach.js';
import type { MaybePromise } from '../../limiter/store.js';
import type { Hit } from '../../meters/hit.js';
import { bucketName } from '../bucket-names.js';
import { pause } from '../pause.js';

/** The most quotas that can wait. Subjects that anyone can make up get half of the places at most. */
export const MAX_DEBTS = 100_000;
/** So many are sent at a time, which leaves the store room for requests. */
const ROUND = 256;
const RETRY_MS = 200;

/** What one quota in the shared store is short of. */
export interface Debt {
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

/** The use of quotas that was admitted without the shared store, as one sum for each, until the store has it. */
export class QuotaBacklog {
  /** The debts that have not been sent yet, which further hits join. */
  private readonly unsent = new Map<string, Debt>();
  /** All that wait or are being sent, by shard, so that a shard that is down holds up no other. */
  private readonly queues = new Map<string, Set<Debt>>();
  private readonly rounds = new Map<Set<Debt>, Promise<boolean>>();
  private hasOverflowed = false;

  constructor(private readonly host: BacklogHost) {}

  get size(): number {
    let size = 0;
    for (const queue of this.queues.values()) size += queue.size;
    return size;
  }

  /** Returns the debt that has the units, or nothing if there is no room. */
  record(hit: Hit, units: number): Debt | undefined {
    const name = nameOf(hit);
    let debt = this.unsent.get(name);
    if (debt === undefined) {
      if (this.size >= (hit.budget.stage === 'after-auth' ? MAX_DEBTS : MAX_DEBTS / 2))
        return this.overflow();
      debt = newDebt(hit, undefined);
      this.unsent.set(debt.name, debt);
    }
    this.amend(debt, units);
    return debt;
  }

  amend(debt: Debt, change: number): void {
    if (debt.isForgotten) return;
    debt.units = Math.min(debt.units + change, Number.MAX_SAFE_INTEGER);
    const { subject } = debt.hit;
    const shard = this.host.shardOf(subject);
    const queue = this.queues.get(shard);
    if (queue !== undefined) return void queue.add(debt);
    const first = new Set([debt]);
    this.queues.set(shard, first);
    void inBackground(() => this.drain(shard, first));
  }

  /** Changes a hit that the store has counted. It waits here only if that cannot be done at once. */
  correct(hit: Hit, receipt: unknown, change: number): void {
    const keep = (): void =>
      this.size < MAX_DEBTS ? this.amend(newDebt(hit, receipt), change) : this.overflow();
    if (this.host.isWorking())
      new Promise((resolve) => resolve(this.host.add(hit, change, receipt))).catch(keep);
    else keep();
  }

  /** Drops what a reset of the hit's bucket makes void. */
  forget(hit: Hit): void {
    if (hit.budget.meter !== 'quota') return;
    const name = nameOf(hit);
    this.drop((debt) => debt.name === name);
  }

  clear(): void {
    this.drop(() => true);
  }

  /** Sends all that waits, whatever is known of the store, up to the first failure of each shard. */
  async flush(): Promise<void> {
    await Promise.all(
      Array.from(this.queues.values(), async (queue) => {
        while (queue.size > 0 && (await this.round(queue)));
      }),
    );
  }

  private drop(isDropped: (debt: Debt) => boolean): void {
    for (const queue of this.queues.values()) {
      for (const debt of queue) {
        if (!isDropped(debt)) continue;
        debt.isForgotten = true;
        queue.delete(debt);
        this.unsent.delete(debt.name);
      }
    }
  }

  private overflow(): undefined {
    if (!this.hasOverflowed)
      this.host.overflowed('too many quotas wait for the store, so the use of further ones is not kept');
    this.hasOverflowed = true;
    return undefined;
  }

  private async drain(shard: string, queue: Set<Debt>): Promise<void> {
    while (queue.size > 0) {
      const { subject } = queue.values().next().value!.hit;
      await new Promise<void>((resolve) => this.host.whenWorking(subject, resolve));
      if (!(await this.round(queue))) await pause(RETRY_MS);
    }
    this.queues.delete(shard);
    this.hasOverflowed &&= this.queues.size > 0;
  }

  /** Sends the first debts of a queue, unless that is under way. Resolves to whether all went well. */
  private round(queue: Set<Debt>): Promise<boolean> {
    let round = this.rounds.get(queue);
    if (round !== undefined) return round;
    const debts: Debt[] = [];
    for (const debt of queue) if (debts.push(debt) === ROUND) break;
    round = Promise.all(debts.map((debt) => this.send(debt, queue))).then((results) => {
      this.rounds.delete(queue);
      return !results.includes(false);
    });
    this.rounds.set(queue, round);
    return round;
  }

  /** It has no deadline: only a call that has failed is sure to have added nothing. */
  private async send(debt: Debt, queue: Set<Debt>): Promise<boolean> {
    const { hit, units, receipt } = debt;
    if (this.unsent.get(debt.name) === debt) this.unsent.delete(debt.name);
    try {
      if (units !== 0 || receipt === undefined) debt.receipt = await this.host.add(hit, units, receipt);
      debt.units -= units;
      if (debt.units === 0) queue.delete(debt);
      return true;
    } catch {
      // To the back, so that one that keeps failing holds up no other.
      if (queue.delete(debt)) queue.add(debt);
      return false;
    }
  }
}

/** It keeps nothing of the request that the hit came from. */
function newDebt(from: Hit, receipt: unknown): Debt {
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
