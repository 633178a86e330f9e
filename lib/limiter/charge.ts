import { sizeOf, type Decision, type Standing } from './decision.js';
import type { Limiter } from './limiter.js';
import type { Outcome, PolicyHit } from './store.js';

/** One hit of a reservation, with the store's answer. Most never have to make their `Decision`. */
export class Charge implements Standing {
  readonly by: Standing['by'];
  remaining: number;
  /** The reservation's next. An array would take more time and room than the one or two that most have. */
  next: Charge | undefined = undefined;
  private made: Decision | undefined = undefined;

  /**
   * `outcome` is undefined if an outage let the hit pass uncounted. `receipt` is undefined if nothing was spent,
   * and once the hit has had its ending.
   */
  constructor(
    readonly hit: PolicyHit,
    readonly outcome: Outcome | undefined,
    public receipt: unknown,
  ) {
    this.by = hit.budget.by;
    this.remaining = outcome === undefined ? 0 : outcome.remaining;
  }

  /** Whether the caller may see its decision. */
  get isVisible(): boolean {
    return this.outcome !== undefined && !this.hit.shadow;
  }

  /** The most that its budget can hold. */
  get size(): number {
    return sizeOf(this.outcome!.limit, this.hit.burst);
  }

  decision(limiter: Limiter): Decision | undefined {
    const { hit, outcome, remaining } = this;
    if (outcome === undefined) return undefined;
    this.made ??= limiter.decisionOf(hit, outcome);
    return this.made.remaining === remaining ? this.made : (this.made = { ...this.made, remaining });
  }
}
