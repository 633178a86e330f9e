import { wallMsOf, type Clock } from '../core/clock.js';
import { burstOf, sizeOf, type Outcome } from '../meters/hit.js';
import { meterOf } from '../meters/meters.js';
import type { GuardedStore, PolicyHit } from '../limiter/store.js';
import { TurnMarker } from './turn-marker.js';
import { longestLagMs, periodEndWaitMs, waysToSpend, type Way } from './margin.js';

/** What the store has said of each hit. It says nothing of one that an outage lets pass. */
export type Outcomes = ReadonlyMap<PolicyHit, Outcome | undefined>;

export const bucketNameOf = ({ budget, subject, partition }: PolicyHit): string =>
  `${budget.id} ${subject} ${partition}`;

/** What a line knows of one of its buckets, from peeks. A peek is no refusal: it makes no event, and leads to no ban. */
export class BucketWatch {
  readonly name: string;
  readonly marker: TurnMarker;
  /** The time until the first waiter fits. Undefined if nobody can know, as for a slot or a pause. */
  waitMs: number | undefined = 0;
  /** The units that would pass now. */
  room = Infinity;
  /** The most that the bucket holds under the limit that applies. */
  size = Infinity;
  /** The time until the subject's override ends, if it has an end. */
  overrideLeftMs: number | undefined;
  /** The subject's limit, where it is not the policy's. */
  private override: number | undefined;
  /** That override's factor, which multiplies the burst too. */
  private factor: number | undefined;
  /** Which of the ways to spend has room soonest. */
  private way = 0;
  private outdatedSince: number | undefined;

  constructor(
    private readonly store: GuardedStore,
    private readonly clock: Clock,
    private readonly ownMarginMs: number,
    hit: PolicyHit,
  ) {
    this.name = bucketNameOf(hit);
    this.marker = new TurnMarker(store, hit);
  }

  /** While a test holds the clock, requests to the upstream have no latency. */
  private get marginMs(): number {
    return this.clock.heldMs === undefined ? this.ownMarginMs : 0;
  }

  waysOf(hit: PolicyHit): Way[] {
    return waysToSpend(hit, this.override ?? hit.limit, this.factor, this.marginMs);
  }

  /** How long the bucket takes to get all of its room back. Slots come back at no known rate. */
  refillMsOf(hit: PolicyHit): number {
    const { budget, limit, burst } = hit;
    if (meterOf(budget).isSlot) return Infinity;
    return burst === undefined
      ? budget.windowMs
      : (budget.windowMs * this.sizeFor(hit)) / (this.override || limit || 1);
  }

  /** The most that the hit's bucket holds for this subject. */
  sizeFor(hit: PolicyHit): number {
    return sizeOf(this.override ?? hit.limit, burstOf(hit, this.factor));
  }

  /** What to take for a hit that there is room for. */
  hitsToTake(hit: PolicyHit): PolicyHit[] {
    const ways = this.waysOf(hit);
    const [own, logged] = ways[this.way] ?? ways[0]!;
    // A take may lose a race for the room that a peek has seen, which is no step towards a ban.
    const taken = { ...own, budget: { ...own.budget, ban: undefined } };
    return logged === undefined ? [taken] : [taken, logged];
  }

  /** The most that could ever fit. After a pause, or an override or a set limit that has an end, the usual limit applies. */
  mostFor(hit: PolicyHit): number {
    const size = this.sizeFor(hit);
    if (size > 0 && this.override !== undefined && this.overrideLeftMs === undefined) return size;
    const { leftMs, usual } = hit.setLimit ?? {};
    const laterSize = leftMs === undefined ? 0 : usual ? sizeOf(usual.limit, usual.burst) : Infinity;
    return Math.max(size, sizeOf(hit.limit, hit.burst), laterSize) || Infinity;
  }

  /** Takes in the answer to a peek at `ways`. Returns false if they were made for another limit, and say nothing. */
  learn(ways: readonly Way[], outcomes: Outcomes): boolean {
    const [hit] = ways[0]!;
    const limit = outcomes.get(hit)?.limit ?? hit.limit;
    const factor = outcomes.get(hit)?.factor;
    const isAsExpected = limit === (this.override ?? hit.limit) && factor === this.factor;
    this.factor = factor;
    this.override = limit === hit.limit ? undefined : limit;
    this.overrideLeftMs = outcomes.get(hit)?.overrideLeftMs;
    if (!isAsExpected) return false;

    const readings = ways.map((way) => {
      const seen = way.flatMap((part) => (part && outcomes.get(part)) ?? []);
      return {
        waitMs: Math.max(0, ...seen.map((it) => (it.verdict === 'admitted' ? 0 : it.retryAfterMs || 1))),
        room: Math.min(...seen.map(({ remaining }) => remaining)),
      };
    });
    const best = readings.toSorted((one, other) => one.waitMs - other.waitMs || other.room - one.room)[0]!;
    const endWaitMs = this.marginMs > 0 ? periodEndWaitMs(hit, wallMsOf(this.clock), this.marginMs) : 0;
    const isOpenEnded = best.waitMs > 0 && (limit === 0 || meterOf(hit.budget).isSlot);
    this.way = readings.indexOf(best);
    this.waitMs = isOpenEnded ? undefined : Math.max(best.waitMs, endWaitMs);
    this.room = best.room;
    this.size = this.sizeFor(hit);
    this.marker.learn(outcomes.get(this.marker.probe)?.limit ?? 0);
    this.checkLog(ways[0]!, outcomes.get(hit));
    return true;
  }

  /** Empties a log of turns that has outlived the policy's own count by the margin, as after a `reset`. */
  private checkLog([, logged]: Way, own: Outcome | undefined): void {
    const isOutdated =
      logged !== undefined &&
      own?.remaining === this.size &&
      (this.waitMs ?? 0) > longestLagMs(logged, this.marginMs);
    this.outdatedSince = isOutdated ? (this.outdatedSince ?? performance.now()) : undefined;
    if (!isOutdated) return;
    this.waitMs = this.outdatedSince! + this.marginMs - performance.now();
    if (this.waitMs > 0) return;
    this.waitMs = 1;
    this.outdatedSince = undefined;
    // If it fails, the log is still outdated at the next look.
    Promise.resolve(this.store.reset(logged)).catch(() => undefined);
  }
}
