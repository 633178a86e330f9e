import { StoreUnavailableError, type Override, type PolicyHit, type StoreHost } from '../../limiter/store.js';
import type { Budget, Hit, Outcome } from '../../meters/hit.js';
import { capsOf } from '../memory/caps.js';
import { MemoryStore } from '../memory/memory-store.js';
import type { Debt } from './quota-backlog.js';

const DEFAULT_MAX_BYTES = 64_000_000;
const MAX_UNFOLLOWED = 64;

export type Outcomes = (Outcome | undefined)[];

/** Where a hit was counted. */
export interface Receipt {
  /** An answer that comes after its deadline fills this in. */
  shared: unknown;
  /** Filled in when the local copy follows the shared store's answer. */
  local: unknown;
  /** What the hit has been corrected to; 0 after a refund. */
  units: number | undefined;
  /** Where a quota's hit that was admitted without the shared store waits to be added to it. */
  debt?: Debt | undefined;
}

const withReceipt = (outcome: Outcome, shared: unknown, local: unknown): Outcome => ({
  verdict: outcome.verdict,
  limit: outcome.limit,
  remaining: outcome.remaining,
  retryAfterMs: outcome.retryAfterMs,
  resetMs: outcome.resetMs,
  receipt:
    outcome.receipt === undefined ? undefined : ({ shared, local, units: undefined } satisfies Receipt),
});

interface Answer {
  readonly hit: Hit;
  /** With a `Receipt`, if it has any. */
  readonly outcome: Outcome;
  readonly atMs: number;
}

/**
 * This process's own counts. They follow a shared store's answers, and decide when it gives none. No request waits
 * for the following: that is done while the store works on the next call, or before the counts are next used.
 */
export class LocalCopy {
  private readonly counts: MemoryStore;
  private unfollowed: Answer[] = [];

  constructor(
    private readonly host: StoreHost,
    maxBytes = DEFAULT_MAX_BYTES,
  ) {
    this.counts = new MemoryStore(host, capsOf(undefined, maxBytes));
  }

  /** Takes note of the shared store's outcomes, and returns them with receipts for both places. */
  follow(hits: readonly PolicyHit[], outcomes: readonly Outcome[]): Outcomes {
    if (this.unfollowed.length >= MAX_UNFOLLOWED) this.catchUp();
    const atMs = this.host.clock.now();
    const followed: Outcomes = new Array<Outcome>(hits.length);
    for (let index = 0; index < hits.length; index++) {
      const hit = hits[index]!;
      const outcome = (followed[index] = withReceipt(outcomes[index]!, outcomes[index]!.receipt, undefined));
      if (hit.budget.onStoreFailure === 'local') this.unfollowed.push({ hit, outcome, atMs });
    }
    return followed;
  }

  catchUp(): void {
    const answers = this.unfollowed;
    if (answers.length === 0) return;
    this.unfollowed = [];
    for (const { hit, outcome, atMs } of answers) {
      const local = this.counts.follow(hit, outcome, atMs);
      if (local !== undefined) (outcome.receipt as Receipt).local = local;
    }
  }

  /** Takes note of what a peek has shown of quotas, whose counts last long enough to matter. */
  followPeek(hits: readonly PolicyHit[], outcomes: Outcome[]): Outcome[] {
    hits.forEach((hit, index) => {
      const { meter, onStoreFailure } = hit.budget;
      if (meter === 'quota' && onStoreFailure === 'local')
        this.store.follow(hit, outcomes[index]!, this.host.clock.now());
    });
    return outcomes;
  }

  /** Decides as each policy's `onStoreFailure` says. */
  decide(operation: 'take' | 'peek', hits: readonly PolicyHit[], cause: string): Outcomes {
    if (hits.some(({ budget, shadow }) => budget.onStoreFailure === 'reject' && !shadow)) {
      throw new StoreUnavailableError(cause);
    }
    const counted = hits.filter(({ budget }) => budget.onStoreFailure === 'local');
    const outcomes = this.store[operation](counted);
    return hits.map((hit) => {
      const outcome = outcomes[counted.indexOf(hit)];
      return outcome && withReceipt(outcome, undefined, outcome.receipt);
    });
  }

  correct(hit: Hit, receipt: Receipt, units: number): void {
    const { store } = this;
    if (receipt.local !== undefined) store.correct(hit, receipt.local, units);
  }

  reset(hit: Hit): void {
    this.store.reset(hit);
  }

  /** The shared store has the override, so it is no failure if there is no room for it here. */
  override(budget: Budget, subject: string, override: Override | undefined): void {
    this.store.tryOverride(budget, subject, override);
  }

  clear(): void {
    this.store.clear();
  }

  private get store(): MemoryStore {
    this.catchUp();
    return this.counts;
  }
}
