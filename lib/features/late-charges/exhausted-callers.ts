import { partitionOf, type Subjects } from '../../caller/subjects.js';
import type { Clock } from '../../core/clock.js';
import { detach } from '../../core/detach.js';
import { underSetLimit } from '../../limiter/set-limit.js';
import { isSameBucket, type PolicyHit } from '../../limiter/store.js';
import type { Switches } from '../../limiter/switches.js';
import { CallState } from '../../pipeline/call-state.js';
import type { Call } from '../../pipeline/call.js';

const MAX_CALLERS = 10_000;
const MAX_HITS_PER_CALLER = 16;
/** A client that is refused under this many first segments is refused under all. */
const MAX_SEGMENTS = 4;
/** A quota's computed limit is trusted for this long. The client's plan may change well before the period ends. */
const COMPUTED_QUOTA_MS = 60_000;

/** Some of one client's requests: those of a kind, and with this first segment in their path, if one is given. */
export interface Scope {
  readonly kind: string;
  readonly segment: string | undefined;
}

interface LateHit {
  readonly hit: PolicyHit;
  readonly segment: string | undefined;
  /** When its budget has room again. Only a ban puts that off: its terms may be out of date, and refuse forever. */
  untilMs: number;
  /** The number of the request that is asking the store about it. An earlier one's answer is out of date. */
  askedBy: number | undefined;
}

function latestMsOf({ budget, period }: PolicyHit, nowMs: number): number {
  if (period === undefined) return nowMs + budget.windowMs;
  return typeof budget.limit === 'function'
    ? Math.min(period.endMs, nowMs + COMPUTED_QUOTA_MS)
    : period.endMs;
}

const keyOf = ({ address }: Call, { kind }: Scope): string => `${address} ${kind}`;

const covers = ({ segment }: Pick<Scope, 'segment'>, other: Pick<Scope, 'segment'>): boolean =>
  segment === undefined || segment === other.segment;

/**
 * Until when an IP address has no budget for a route whose requests do not reach the guard. The gate cannot work out
 * such a hit by itself, so it makes the same one again. The store decides, so a reset holds at once.
 */
export class ExhaustedCallers {
  readonly byCaller = new Map<string, LateHit[]>();
  /** An entry names a request by a number, so that it keeps no request alive. */
  private readonly numbers = new CallState<number>();
  private lastNumber = 0;

  constructor(
    private readonly subjects: Subjects,
    private readonly switches: Switches,
    private readonly clock: Clock,
  ) {}

  /** Remembers what a late charge is about to add, since the client's next request may come before the answer. */
  note(call: Call, scope: Scope): void {
    const hits = call.reservation.missingOf(call.hits);
    if (hits.length === 0) return;
    const key = keyOf(call, scope);
    const known = this.byCaller.get(key) ?? [];
    const isSpread = new Set(known.map(({ segment }) => segment)).size >= MAX_SEGMENTS;
    const segment = isSpread || scope.segment === undefined ? undefined : detach(scope.segment);
    const others = known.filter(
      (it) => !(covers({ segment }, it) && hits.some((hit) => isSameBucket(it.hit, hit))),
    );
    const noted = hits.map((hit) => ({
      hit: { ...hit, subject: detach(hit.subject) },
      segment,
      untilMs: latestMsOf(hit, this.clock.now()),
      askedBy: this.numberOf(call),
    }));
    this.byCaller.delete(key);
    if (this.byCaller.size >= MAX_CALLERS) this.byCaller.delete(this.byCaller.keys().next().value!);
    this.byCaller.set(detach(key), [...others, ...noted].slice(-MAX_HITS_PER_CALLER));
  }

  /** The gate's own hits, and those that this request would make again if it were let through. */
  recall(call: Call, scope: Scope): readonly PolicyHit[] {
    if (!call.caller.mayBeHeldAtGate()) return call.hits;
    let { hits } = call;
    for (const entry of this.byCaller.get(keyOf(call, scope)) ?? []) {
      const { hit, untilMs } = entry;
      const isDecided =
        hits.some(({ budget }) => budget === hit.budget) || this.switches.isShadow(hit.budget);
      if (isDecided || !covers(entry, scope) || untilMs <= this.clock.now() || !this.repeats(call, hit))
        continue;
      // Under another limit than it was made with, the hit is void.
      const set = this.switches.setLimitOf(hit.budget);
      if (set !== hit.setLimit?.value) continue;
      hits = [...hits, set ? { ...hit, setLimit: underSetLimit(set, this.clock, hit.setLimit!.usual) } : hit];
      entry.askedBy = this.numberOf(call);
    }
    return hits;
  }

  /** Learns from the store's answers how long each budget stays used up, and forgets those that are not. */
  learn(call: Call, scope: Scope): void {
    const key = keyOf(call, scope);
    const entries = this.byCaller.get(key);
    if (entries === undefined) return;
    const now = this.clock.now();
    for (const entry of entries) {
      if (entry.askedBy !== this.numberOf(call)) continue;
      entry.askedBy = undefined;
      const decision = call.reservation.decisionOf(entry.hit);
      const isSpent = decision !== undefined && decision.remaining < entry.hit.cost && !entry.hit.shadow;
      // The wait may assume that requests in flight will be refunded.
      if (isSpent && !decision.allowed && !decision.banned && entry.hit.budget.countIf) continue;
      const roomAtMs = isSpent ? now + (decision.retryAfterMs || decision.resetMs) : now;
      entry.untilMs = decision?.banned ? roomAtMs : Math.min(entry.untilMs, roomAtMs);
    }
    const live = entries.filter(({ untilMs }) => untilMs > now);
    if (live.length === 0) this.byCaller.delete(key);
    else this.byCaller.set(key, live);
  }

  private numberOf(call: Call): number {
    return this.numbers.get(call) ?? this.numbers.set(call, ++this.lastNumber);
  }

  /** Where the key needs the body, the IP address has to stand for it. */
  private repeats(call: Call, { budget, subject, partition }: PolicyHit): boolean {
    const { route, params } = call;
    if (route.beforeAuth.includes(budget) && partitionOf(budget, route, params) !== partition) return false;
    try {
      return (this.subjects.ofRequest(budget, call) ?? subject) === subject;
    } catch {
      return true;
    }
  }
}
