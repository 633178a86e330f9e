import { storeUnavailable, type Override, type PolicyHit, type StoreHost } from '../../limiter/store.js';
import type { Budget, Hit, Outcome } from '../../meters/hit.js';
import { meterOf } from '../../meters/meters.js';
import { capsOf } from '../memory/caps.js';
import { MemoryStore } from '../memory/memory-store.js';
import { withReceipt, type FailoverReceipt, type Outcomes } from './receipt.js';

const isCopied = ({ budget }: PolicyHit): boolean => budget.onStoreFailure === 'local';

/** This process's own counts. They follow a shared store's answers, and decide when it gives none. */
export class LocalCopy {
  private readonly counts: MemoryStore;

  constructor(host: StoreHost, maxBytes: number) {
    this.counts = new MemoryStore(host, capsOf(undefined, maxBytes));
  }

  /** Records the shared store's outcomes, and returns them with receipts for both places. */
  follow(hits: readonly PolicyHit[], outcomes: readonly Outcome[]): Outcomes {
    return hits.map((hit, at) => {
      const outcome = outcomes[at]!;
      const local = isCopied(hit) ? this.counts.follow(hit, outcome) : undefined;
      return withReceipt(outcome, outcome.receipt, local);
    });
  }

  /** Records what a peek has shown of overrides, and of the counts that last long enough to matter. */
  followPeek(hits: readonly PolicyHit[], outcomes: Outcome[]): Outcome[] {
    hits.forEach((hit, at) => {
      if (!isCopied(hit)) return;
      if (meterOf(hit.budget).isLasting) this.counts.follow(hit, outcomes[at]!);
      else this.counts.followOverride(hit, outcomes[at]!);
    });
    return outcomes;
  }

  /** Decides as each policy's `onStoreFailure` says. */
  decide(operation: 'take' | 'peek', hits: readonly PolicyHit[], cause: string): Outcomes {
    if (hits.some(({ budget, shadow }) => budget.onStoreFailure === 'reject' && !shadow)) {
      throw storeUnavailable(cause);
    }
    const copied = hits.filter(isCopied);
    const outcomes = this.counts[operation](copied);
    return hits.map((hit) => {
      const outcome = outcomes[copied.indexOf(hit)];
      return outcome && withReceipt(outcome, undefined, outcome.receipt);
    });
  }

  correct(hit: Hit, { local }: FailoverReceipt, units: number): void {
    if (local !== undefined) this.counts.correct(hit, local, units);
  }

  reset(hit: Hit): void {
    this.counts.reset(hit);
  }

  /** The shared store has the override, so it is no failure if there is no room for it here. */
  override(budget: Budget, subject: string, override: Override | undefined): void {
    this.counts.tryOverride(budget, subject, override);
  }

  clear(): void {
    this.counts.clear();
  }

  close(): void {
    this.counts.close();
  }
}
