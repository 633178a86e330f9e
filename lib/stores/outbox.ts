import { performance } from 'node:perf_hooks';
import { inBackground } from '../core/background.js';
import { sleep } from '../core/timers.js';
import type { Delivery } from '../meters/on-redis/meter.js';

/** How many are sent at a time. The cap leaves the store capacity for requests. */
const ROUND = 256;
const RETRY_MS = 100;
const FLUSH_POLL_MS = 10;

export interface Destination {
  shardOf(subject: string): string;
  /** While this is false, deliveries to the subject's shard wait without being tried. */
  isWorking(subject: string): boolean;
}

/** Sends background writes, and retries until the store has them. Each delivery has one attempt at a time. */
export class Outbox {
  /** By shard, so that a shard that is down holds up no other. */
  private readonly queues = new Map<string, Set<Delivery>>();
  private readonly inFlight = new Set<Delivery>();
  private phase: 'open' | 'flushing' | 'closed' = 'open';

  constructor(private readonly destination: Destination) {}

  /** Sends it now if it can. One that is already queued is sent once, and one that is in flight is sent again. */
  add(delivery: Delivery): void {
    const { subject } = delivery;
    if (this.phase === 'closed' || this.queues.get(this.destination.shardOf(subject))?.has(delivery)) return;
    if (this.canSend(subject)) void this.attempt(delivery);
    else this.enqueue(delivery);
  }

  delete(delivery: Delivery): void {
    for (const queue of this.queues.values()) queue.delete(delivery);
  }

  /** Called when a shard works again, so that what waits for it leaves ahead of the next request. */
  resume(): void {
    for (const queue of this.queues.values()) void this.sendRounds(queue);
  }

  canSend(subject: string): boolean {
    return this.phase === 'flushing' || this.destination.isWorking(subject);
  }

  /** Sends everything, even to a shard that is down. It gives up after `timeoutMs` without progress. */
  async close(timeoutMs: number): Promise<void> {
    if (this.phase === 'open') this.phase = 'flushing';
    let least = Infinity;
    let shrankAt = 0;
    while (this.phase === 'flushing' && this.size > 0) {
      if (this.size < least) [least, shrankAt] = [this.size, performance.now()];
      else if (performance.now() - shrankAt > timeoutMs) break;
      // This timer keeps the process alive, which may have nothing else left to do.
      await sleep(FLUSH_POLL_MS);
    }
    this.phase = 'closed';
    for (const queue of this.queues.values()) queue.clear();
  }

  private get size(): number {
    let size = this.inFlight.size;
    for (const queue of this.queues.values()) size += queue.size;
    return size;
  }

  /** Resolves to whether it was delivered. If not, it goes to the back of its queue, where it holds up no other. */
  private async attempt(delivery: Delivery): Promise<boolean> {
    if (!this.inFlight.has(delivery)) {
      this.inFlight.add(delivery);
      try {
        await delivery.send();
        return true;
      } catch {
        // The store's failures are reported by the calls that requests wait for.
      } finally {
        this.inFlight.delete(delivery);
      }
    }
    this.enqueue(delivery);
    return false;
  }

  private enqueue(delivery: Delivery): void {
    if (this.phase === 'closed') return;
    const shard = this.destination.shardOf(delivery.subject);
    const queue = this.queues.get(shard);
    if (queue !== undefined) {
      queue.add(delivery);
      return;
    }
    const first = new Set([delivery]);
    this.queues.set(shard, first);
    void inBackground(() => this.drain(shard, first));
  }

  private async drain(shard: string, queue: Set<Delivery>): Promise<void> {
    while (queue.size > 0) {
      await sleep(RETRY_MS, undefined, { ref: false });
      await this.sendRounds(queue);
    }
    this.queues.delete(shard);
  }

  /** Sends a queue until it is empty, or a delivery has failed. */
  private async sendRounds(queue: Set<Delivery>): Promise<void> {
    for (;;) {
      const round: Delivery[] = [];
      for (const delivery of queue) if (round.push(delivery) === ROUND) break;
      if (round.length === 0 || !this.canSend(round[0]!.subject)) return;
      for (const delivery of round) queue.delete(delivery);
      const results = await Promise.all(round.map((delivery) => this.attempt(delivery)));
      if (results.includes(false)) return;
    }
  }
}
