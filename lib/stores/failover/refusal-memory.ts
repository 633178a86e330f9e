import { detach } from '../../core/detach.js';
import type { PolicyHit } from '../../limiter/store.js';
import { neverFits, type Budget, type Hit, type Outcome } from '../../meters/hit.js';
import { meterOf } from '../../meters/meters.js';

/** How long another process's reset or override can go unnoticed. */
const REMEMBER_MS = 1000;
const MAX_REFUSALS = 20_000;
/** A subject's further stages, such as those of many routes, take the place of its oldest. */
const MAX_STAGES = 32;

interface Refusal {
  readonly hits: readonly PolicyHit[];
  readonly outcomes: readonly Outcome[];
  readonly askedAt: number;
  readonly answeredAt: number;
  /** Since when the store has refused this stage without a break. */
  readonly since: number;
  readonly validUntil: number;
}

const isSameHit = (one: PolicyHit, other: PolicyHit): boolean =>
  one.budget.id === other.budget.id &&
  one.subject === other.subject &&
  one.partition === other.partition &&
  one.limit === other.limit &&
  one.cost === other.cost &&
  one.shadow === other.shadow &&
  one.burst === other.burst &&
  one.period?.startMs === other.period?.startMs &&
  one.period?.endMs === other.period?.endMs;

const isOf = ({ hits }: Refusal, others: readonly PolicyHit[]): boolean =>
  hits.length === others.length && hits.every((hit, at) => isSameHit(hit, others[at]!));

/** Whose buckets a change affects. Overrides and bans cover all partitions. */
interface Owner {
  readonly budget: Budget;
  readonly subject: string;
}

const nameOf = ({ budget, subject }: Owner): string => `${subject} ${budget.id}`;

const isSince = (times: ReadonlyMap<string, number>, owner: Owner, moment: number): boolean =>
  times.size > 0 && (times.get(nameOf(owner)) ?? -Infinity) >= moment;

/** Whether the hits that fill these buckets may yet be refunded, by `countIf` or from another Cluster slot. */
const isProvisional = (hits: readonly PolicyHit[]): boolean =>
  hits.some((hit) => hit.budget.countIf !== undefined || hit.subject !== hits[0]!.subject);

/** The stages that a shared store has just refused, so that a flood of them need not reach it. */
export class RefusalMemory {
  /** By the subject of their first hit. */
  private readonly refusals = new Map<string, Refusal[]>();
  private size = 0;
  /** When this process last refunded units, by owner. */
  private readonly freedAt = new Map<string, number>();
  /** When this process last made a reset or an override, by owner. */
  private readonly changedAt = new Map<string, number>();
  private lastAnsweredAt = 0;
  /** When all was last forgotten; an answer to an earlier question may be out of date. */
  private forgottenAt = -Infinity;

  /** The store's answer as it would be now, if it is certain to be a refusal. */
  recall(hits: readonly PolicyHit[], now: number): Outcome[] | undefined {
    if (this.refusals.size === 0) return undefined;
    if (now - this.lastAnsweredAt > 2 * REMEMBER_MS) this.clear();
    const refusal = this.refusals.get(hits[0]!.subject)?.find((it) => isOf(it, hits));
    if (refusal === undefined || now >= refusal.validUntil) return undefined;
    if (this.isFreedSince(refusal) || this.isChangedSince(refusal)) return undefined;

    const ageMs = Math.floor(now - refusal.answeredAt);
    return refusal.outcomes.map((outcome, index) => {
      const { verdict, limit, overrideLeftMs, factor, remaining, retryAfterMs, resetMs } = outcome;
      const hit = hits[index]!;
      // Where no wait would help, the wait is the window and stays so.
      const staysSo = verdict === 'refused' && hit.period === undefined && neverFits(hit, outcome);
      const passedMs = staysSo ? 0 : ageMs;
      return {
        verdict: verdict === 'newly-banned' ? 'banned' : verdict,
        limit,
        overrideLeftMs: overrideLeftMs && overrideLeftMs - ageMs,
        factor,
        remaining,
        retryAfterMs: Math.max(0, retryAfterMs - passedMs),
        resetMs: Math.max(1, resetMs - passedMs),
        receipt: undefined,
      };
    });
  }

  /** Records a stage that the store has refused. */
  learn(hits: readonly PolicyHit[], outcomes: readonly Outcome[], askedAt: number, now: number): void {
    let validMs = REMEMBER_MS;
    for (let index = 0; index < hits.length; index++) {
      const { verdict, resetMs, overrideLeftMs = Infinity } = outcomes[index]!;
      if (verdict === 'admitted') continue;
      // Every refusal on the way to a ban has to reach the store, to be counted. A slot may be free at any moment.
      const { budget } = hits[index]!;
      const mustAsk = verdict === 'refused' && (budget.ban !== undefined || meterOf(budget).isSlot);
      validMs = mustAsk ? 0 : Math.min(validMs, resetMs - 1, overrideLeftMs - 1);
    }
    if (askedAt <= this.forgottenAt) return;

    if (this.size >= MAX_REFUSALS) this.clear();
    const stages = this.refusals.get(hits[0]!.subject) ?? [];
    const earlier = stages.find((it) => isOf(it, hits));
    const unbroken =
      earlier !== undefined &&
      !this.isChangedSince(earlier) &&
      now - Math.max(earlier.validUntil, earlier.answeredAt) < 100;
    const since = unbroken ? earlier.since : now;
    // A refusal that may be gone in an instant is trusted only once it has stood for a while.
    if (now - since < REMEMBER_MS && isProvisional(hits)) validMs = 0;

    const kept = earlier?.hits ?? hits.map((hit) => ({ ...hit, subject: detach(hit.subject) }));
    const refusal = { hits: kept, outcomes, askedAt, answeredAt: now, since, validUntil: askedAt + validMs };
    const next = [refusal, ...stages.filter((it) => it !== earlier).slice(0, MAX_STAGES - 1)];
    this.refusals.set(kept[0]!.subject, next);
    this.size += next.length - stages.length;
    this.lastAnsweredAt = now;
  }

  forgetAll(now: number): void {
    this.clear();
    this.freedAt.clear();
    this.changedAt.clear();
    this.forgottenAt = now;
  }

  /** Called when this process resets a bucket or changes an override. */
  changed(owner: Owner, now: number): void {
    this.note(this.changedAt, owner, now);
  }

  /** Called when this process refunds units of a hit. */
  freed(hit: Hit, now: number): void {
    this.note(this.freedAt, hit, now);
  }

  private note(times: Map<string, number>, owner: Owner, now: number): void {
    if (times.size >= MAX_REFUSALS) this.forgetAll(now);
    times.set(detach(nameOf(owner)), now);
  }

  private clear(): void {
    this.refusals.clear();
    this.size = 0;
  }

  private isFreedSince({ hits, outcomes, askedAt }: Refusal): boolean {
    return hits.some((hit, at) => outcomes[at]!.verdict === 'refused' && isSince(this.freedAt, hit, askedAt));
  }

  /** A change to a hit that was admitted counts too, since its counts are a part of the answer. */
  private isChangedSince({ hits, askedAt }: Refusal): boolean {
    return hits.some((hit) => isSince(this.changedAt, hit, askedAt));
  }
}
