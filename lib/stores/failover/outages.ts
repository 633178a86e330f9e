import { performance } from 'node:perf_hooks';
import { coded } from '../../core/codes.js';
import { messageOf, type Log } from '../../core/log.js';
import type { Signals } from '../../limiter/events.js';
import { Breaker } from './breaker.js';

/** How long a store must work before an outage ends. Each outage that soon follows another takes the next. */
const STEADY_MS = [100, 800, 3000, 6000];
const RELAPSE_MS = 30_000;
const WARNING_INTERVAL_MS = 60_000;

export interface Shards {
  readonly timeoutMs: number;
  of(subject: string): string;
  /** Tries the subject's shard, and settles within `timeoutMs`. */
  probe(subject: string): Promise<unknown>;
  /** Called when a shard that was in doubt works again. */
  recovered(): void;
}

/** Keeps a breaker for each shard that has failed a call, and reports one outage for as long as any is open. */
export class Outages {
  private readonly breakers = new Map<string, Breaker>();
  private openCount = 0;
  private failedAt = 0;
  private recoveredAt = -Infinity;
  private relapses = 0;
  private fallbacks = 0;
  private warnedAt = -Infinity;
  private closed = false;

  constructor(
    private readonly shards: Shards,
    private readonly signals: Signals,
    private readonly log: Log,
  ) {}

  /** Whether a breaker is open. */
  get isAny(): boolean {
    return this.openCount > 0;
  }

  /** Whether every shard is beyond doubt. */
  get isClear(): boolean {
    return this.breakers.size === 0;
  }

  /** Why the subject's shard is down, if it is. */
  causeFor(subject: string): string | undefined {
    return this.breakers.get(this.shards.of(subject))?.cause;
  }

  /** Whether the subject's shard is beyond doubt. */
  isWorking(subject: string): boolean {
    return this.isClear || !this.breakers.has(this.shards.of(subject));
  }

  /** Puts the subject's shard in doubt, and returns its breaker. */
  suspect(subject: string, error: unknown): Breaker | undefined {
    if (this.closed) return undefined;
    const shard = this.shards.of(subject);
    let breaker = this.breakers.get(shard);
    if (breaker === undefined) {
      const host = {
        timeoutMs: this.shards.timeoutMs,
        probe: () => this.shards.probe(subject),
        opened: (cause: string) => this.begin(shard === '' ? cause : `${shard}: ${cause}`),
        closed: () => this.end(shard, error),
      };
      this.breakers.set(shard, (breaker = new Breaker(host)));
    }
    return breaker;
  }

  /** Reports a call that `onStoreFailure` had to decide, unless an outage already says so. */
  fellBack(error: unknown): void {
    if (this.isAny || this.closed) return;
    this.fallbacks++;
    if (this.signals.events.active) this.signals.events.send({ type: 'fallback', cause: messageOf(error) });
  }

  close(): void {
    this.closed = true;
    for (const breaker of this.breakers.values()) breaker.stop();
  }

  private begin(cause: string): number {
    if (this.openCount++ === 0) {
      this.failedAt = performance.now();
      this.relapses = this.failedAt - this.recoveredAt < RELAPSE_MS ? this.relapses + 1 : 0;
      this.fallbacks = 0;
      this.log.error(
        coded(
          'RL_STORE_UNAVAILABLE',
          `The rate-limit store is failing (${cause}). Each policy follows its onStoreFailure until it is ` +
            'back.',
        ),
      );
      this.signals.events.send({ type: 'store-failed', cause });
    }
    return STEADY_MS[this.relapses] ?? STEADY_MS.at(-1)!;
  }

  private end(shard: string, error: unknown): void {
    const breaker = this.breakers.get(shard)!;
    this.breakers.delete(shard);
    this.shards.recovered();
    if (breaker.cause === undefined) return this.warnOfFallbacks(error);
    if (--this.openCount > 0) return;
    this.recoveredAt = performance.now();
    const downMs = Math.round(this.recoveredAt - this.failedAt);
    this.log.log(`The rate-limit store is back after ${downMs} ms.`);
    this.signals.events.send({ type: 'store-recovered', downMs });
  }

  private warnOfFallbacks(error: unknown): void {
    const now = performance.now();
    if (this.fallbacks === 0 || now - this.warnedAt < WARNING_INTERVAL_MS) return;
    this.log.warn(
      coded(
        'RL_STORE_INTERMITTENT',
        `The rate-limit store is up, but ${this.fallbacks} of its calls failed and fell back to ` +
          `onStoreFailure (${messageOf(error)}). Check its latency, or raise timeoutMs.`,
      ),
    );
    this.warnedAt = now;
    this.fallbacks = 0;
  }
}
