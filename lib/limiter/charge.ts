import { sizeOf, type Outcome } from '../meters/hit.js';
import type { Decision, Standing } from './decision.js';
import type { Limiter } from './limiter.js';
import type { PolicyHit } from './store.js';

/** What an outage that lets a hit pass uncounted leaves of its outcome. */
const UNCOUNTED = { verdict: undefined, limit: 0, remaining: 0, retryAfterMs: 0, resetMs: 0 };

/** One hit of a reservation, with the figures of the store's answer. Most never have to make their `Decision`. */
export class Charge implements Standing {
  readonly verdict: Outcome['verdict'] | undefined;
  readonly limit: number;
  remaining: number;
  readonly retryAfterMs: number;
  readonly resetMs: number;
  /** The reservation's next. An array would take more time and room than the one or two that most have. */
  next: Charge | undefined = undefined;
  private made: Decision | undefined = undefined;

  /** `receipt` is undefined if nothing was spent, and once the hit has had its ending. */
  constructor(
    readonly hit: PolicyHit,
    outcome: Outcome | undefined,
    public receipt: unknown,
  ) {
    const figures = outcome ?? UNCOUNTED;
    this.verdict = figures.verdict;
    this.limit = figures.limit;
    this.remaining = figures.remaining;
    this.retryAfterMs = figures.retryAfterMs;
    this.resetMs = figures.resetMs;
  }

  get by(): Standing['by'] {
    return this.hit.budget.by;
  }

  /** Whether the caller may see its decision. */
  get isVisible(): boolean {
    return this.verdict !== undefined && !this.hit.shadow;
  }

  /** The most that its budget can hold. */
  get size(): number {
    return sizeOf(this.limit, this.hit.burst);
  }

  decision(limiter: Limiter): Decision | undefined {
    if (this.verdict !== undefined && this.made?.remaining !== this.remaining)
      this.made = limiter.decisionOf(this.hit, this as Outcome);
    return this.made;
  }
}
