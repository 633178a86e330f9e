import type { Caller } from '../caller/caller.js';
import { partitionOf, type Subjects } from '../caller/subjects.js';
import type { Clock } from '../core/clock.js';
import { detach } from '../core/detach.js';
import type { Reservation } from '../limiter/reservation.js';
import { isSameBucket, type PolicyHit } from '../limiter/store.js';
import type { Switches } from '../limiter/switches.js';
import type { Match } from '../routes/route.js';

const MAX_CALLERS = 10_000;
const MAX_HITS_PER_CALLER = 16;

/** A request's route, and the kind of request that the gate takes it for. */
type Sighting = Match & { readonly kind?: string | undefined };

interface LateHit {
  readonly hit: PolicyHit;
  /** When its budget has room again. */
  untilMs: number;
  /** The reservation that is asking the store about it. An earlier one's answer is out of date. */
  askedBy: Reservation | undefined;
}

const keyOf = ({ address }: Caller, { kind }: Sighting): string => `${address} ${kind}`;

/**
 * Until when an address has no budget for a route whose requests do not reach the guard. The gate cannot work out
 * such a hit by itself, so it makes the same one again. The store decides, so a reset holds at once.
 */
export class ExhaustedCallers {
  private readonly late = new Map<string, LateHit[]>();

  constructor(
    private readonly subjects: Subjects,
    private readonly switches: Switches,
    private readonly clock: Clock,
  ) {}

  /** Remembers what a late charge is about to add, since the caller's next request may come before the answer. */
  note(caller: Caller, sighting: Sighting, wanted: PolicyHit[], reservation: Reservation): PolicyHit[] {
    const hits = wanted.filter((hit) => !reservation.has(hit));
    if (hits.length === 0) return wanted;
    const key = keyOf(caller, sighting);
    const others = this.late.get(key)?.filter((it) => !hits.some((hit) => isSameBucket(it.hit, hit))) ?? [];
    const noted = hits.map((hit) => ({
      hit: { ...hit, subject: detach(hit.subject) },
      untilMs: hit.period?.endMs ?? this.clock.now() + hit.budget.windowMs,
      askedBy: reservation,
    }));
    this.late.delete(key);
    if (this.late.size >= MAX_CALLERS) this.late.delete(this.late.keys().next().value!);
    this.late.set(detach(key), [...others, ...noted].slice(-MAX_HITS_PER_CALLER));
    return wanted;
  }

  /** The gate's `own` hits, and those that this request would make again if it were let through. */
  recall(caller: Caller, sighting: Sighting, own: PolicyHit[], reservation: Reservation): PolicyHit[] {
    if (this.late.size === 0 || !caller.mayBeHeldAtGate()) return own;
    const hits = [...own];
    for (const entry of this.late.get(keyOf(caller, sighting)) ?? []) {
      const { hit, untilMs } = entry;
      const isDecided =
        hits.some(({ budget }) => budget === hit.budget) || this.switches.isShadow(hit.budget);
      if (isDecided || untilMs <= this.clock.now() || !this.repeats(caller, sighting, hit)) continue;
      hits.push(hit);
      entry.askedBy = reservation;
    }
    return hits;
  }

  /** Learns from the store's answers how long each budget stays used up, and forgets those that are not. */
  update(caller: Caller, sighting: Sighting, reservation: Reservation): void {
    if (this.late.size === 0) return;
    const key = keyOf(caller, sighting);
    const now = this.clock.now();
    const entries = this.late.get(key) ?? [];
    for (const entry of entries) {
      if (entry.askedBy !== reservation) continue;
      entry.askedBy = undefined;
      const { remaining = Infinity, retryAfterMs = 0, resetMs = 0 } = reservation.decisionOf(entry.hit) ?? {};
      const isSpent = remaining < entry.hit.cost && !entry.hit.shadow;
      entry.untilMs = isSpent
        ? Math.min(now + (retryAfterMs || resetMs), entry.hit.period?.endMs ?? Infinity)
        : now;
    }
    const live = entries.filter(({ untilMs }) => untilMs > now);
    if (live.length === 0) this.late.delete(key);
    else this.late.set(key, live);
  }

  /** Where the key needs the body, the address has to stand for it. */
  private repeats({ request, address }: Caller, { route, params }: Sighting, hit: PolicyHit): boolean {
    const { budget, subject, partition } = hit;
    if (route.beforeAuth.includes(budget) && partitionOf(budget, route, params) !== partition) return false;
    try {
      return (this.subjects.ofRequest(budget, request, address) ?? subject) === subject;
    } catch {
      return true;
    }
  }
}
