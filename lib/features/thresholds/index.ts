import { appended } from '../../core/arrays.js';
import { coded } from '../../core/codes.js';
import type { Decision } from '../../limiter/decision.js';
import type { HitObserver, Work } from '../../limiter/events.js';
import { peek, type Limiter } from '../../limiter/limiter.js';
import type { PolicyHit } from '../../limiter/store.js';
import type { Outcome } from '../../meters/hit.js';
import { CallState } from '../../pipeline/call-state.js';
import { Call } from '../../pipeline/call.js';
import type { Feature, PipelineBuilder } from '../../pipeline/pipeline.js';
import type { Policy } from '../../policy/policy.js';
import type { Route } from '../../routes/route.js';
import { Markers } from './markers.js';

/** What an event reports about the request that reached a threshold. It holds no reference to the request. */
interface Cause {
  readonly route: string | undefined;
  readonly id: string | undefined;
}

const NONE: readonly never[] = [];

/** A route's own budget has the thresholds of its policy, unless it counts in a window. */
const thresholdsOf = ({ budget, period }: PolicyHit): readonly number[] =>
  (period && budget.notifyAt) ?? NONE;

/**
 * `notifyAt`. It checks the share of a quota that is used, rather than look for the hit that crosses a threshold, because
 * a settlement, a lower limit or usage from an outage can cross one too. Markers in the store ensure a single event.
 */
export class Thresholds implements Feature, HitObserver {
  private readonly markers: Markers;
  /** A request's hits that have reached a threshold, and may yet be refunded or settled for less. */
  private readonly provisional = new CallState<readonly PolicyHit[]>();
  private readonly inFlight = new Set<Promise<void>>();

  constructor(
    private readonly limiter: Limiter,
    policies: ReadonlyMap<string, Policy>,
  ) {
    this.markers = new Markers(limiter, (call) => this.track(call));
    if (![...policies.values()].some(({ notifyAt }) => notifyAt)) return;
    limiter.signals.observers.push(this);
    limiter.signals.events.listen(({ type }) => type === 'counts-at-risk' && this.markers.doubt());
  }

  attach(route: Route, pipeline: PipelineBuilder): void {
    const notifies = (policies: readonly Policy[]): boolean => policies.some(({ notifyAt }) => notifyAt);
    if (!route.needsEnd) return;
    if (notifies(route.afterAuth)) pipeline.add('afterAuth', 'charged', this.checkAtEnd);
    if (!notifies(route.beforeAuth)) return;
    for (const point of ['gate', 'beforeAuth', 'unguarded'] as const)
      pipeline.add(point, 'charged', this.checkAtEnd);
  }

  decided(hit: PolicyHit, { receipt }: Outcome, decision: Decision, work: Work): void {
    if (hit.budget.notifyAt === undefined) return;
    const reached = this.newlyReached(hit, decision);
    if (reached.length === 0) return;
    if (work instanceof Call && receipt !== undefined && (hit.isEstimate || hit.budget.awaitsEnd))
      this.provisional.set(work, appended(this.provisional.get(work) ?? NONE, hit));
    else this.announce(hit, reached, decision, this.causeOf(hit, work));
  }

  /** A settlement does not return the new count, so this reads it. */
  raised(hit: PolicyHit, work: Work): void {
    if (thresholdsOf(hit).some((threshold) => this.markers.isOpen(hit, threshold)))
      this.track(this.recheck(hit, this.causeOf(hit, work)));
  }

  clear(): void {
    this.markers.clear();
  }

  /** Waits for claims in flight. If the store accepted one after shutdown, its event would be lost. */
  async close(): Promise<void> {
    while (this.inFlight.size > 0) await Promise.all(this.inFlight);
    this.markers.close();
  }

  private readonly checkAtEnd = (call: Call): void => {
    const hits = this.provisional.get(call) ?? NONE;
    if (hits.length === 0) return;
    this.provisional.set(call, NONE);
    call.ending.hold({ release: () => hits.forEach((hit) => this.raised(hit, call)) });
  };

  private newlyReached(hit: PolicyHit, { limit, remaining, banned }: Decision): readonly number[] {
    // Neither a ban nor a limit of 0 shows what was used.
    const share = banned || limit === 0 ? 0 : (limit - remaining) / limit;
    const thresholds = thresholdsOf(hit);
    if (share < thresholds[0]!) return NONE;
    return thresholds.filter((threshold) => share >= threshold && this.markers.isOpen(hit, threshold));
  }

  /** If the store fails, the subject's next request checks again. */
  private async recheck(hit: PolicyHit, cause: Cause): Promise<void> {
    const [found] = await peek(this.limiter, [hit]).catch(() => NONE);
    if (found === undefined) return;
    // The hit was admitted, whether or not another like it would be.
    const decision = { ...found, allowed: true, retryAfterMs: 0, neverFits: false };
    this.announce(hit, this.newlyReached(hit, decision), decision, cause);
  }

  private announce(hit: PolicyHit, reached: readonly number[], decision: Decision, cause: Cause): void {
    for (const threshold of reached) {
      const event = { type: 'threshold-reached', threshold, decision, route: cause.route } as const;
      Object.defineProperty(event, 'id', { value: cause.id });
      this.markers.claim(hit, threshold, () => this.limiter.signals.events.send(event));
    }
  }

  private causeOf({ budget }: PolicyHit, work: Work): Cause {
    const route = work.routeName;
    try {
      return { route, id: budget.by === 'bearer' ? undefined : work.idOf(budget) };
    } catch {
      // The key function has failed, so the request is counted by its IP address.
      return { route, id: undefined };
    }
  }

  private track(call: Promise<void>): void {
    const tracked = call
      .catch((error) =>
        this.limiter.notices.failure(
          coded('RL_UNEXPECTED_ERROR', 'A threshold-reached event for notifyAt could not be emitted'),
          error,
        ),
      )
      .finally(() => this.inFlight.delete(tracked));
    this.inFlight.add(tracked);
  }
}
