import { performance } from 'node:perf_hooks';
import { wallMsOf } from '../../core/clock.js';
import { InternalError } from '../../core/codes.js';
import { detach } from '../../core/detach.js';
import { RequestHit } from '../../limiter/hit.js';
import type { Limiter } from '../../limiter/limiter.js';
import type { PolicyHit } from '../../limiter/store.js';
import type { Delivery } from '../../meters/on-redis/meter.js';
import type { Policy } from '../../policy/policy.js';

/** A threshold that these caps drop is claimed again on its subject's next request. */
const MAX_KNOWN = 20_000;
const MAX_CLAIMS = 10_000;
/** How long the store gets to refund a failed attempt. It must cover the time for which refusals are cached. */
const REFUND_WAIT_MS = 1000;

const UNDECIDED = new InternalError('the store has not decided the claim');

interface Claim extends Delivery {
  readonly key: string;
  readonly marker: PolicyHit;
  readonly onFirst: () => void;
  /** An attempt has failed but may have taken the marker, so the next refusal may be this claim's own doing. */
  isInDoubt: boolean;
  /** By `performance.now()`. */
  retryAtMs: number;
}

const keyOf = ({ budget, subject, partition, period }: PolicyHit, threshold: number): string =>
  `${budget.id} ${subject} ${partition} ${period!.startMs} ${threshold}`;

/**
 * Picks the one process that announces a threshold. A marker is a quota of one, with the period of the quota that it
 * belongs to. So the store admits one claim, forgets it with the period, and restores it if it loses its data.
 */
export class Markers {
  private readonly budgets = new WeakMap<Policy, Policy>();
  /** The markers that are taken, each with its `versionOf` when the store last said so. */
  private readonly known = new Map<string, string>();
  private losses = 0;
  private readonly claims = new Map<string, Claim>();
  private isClosed = false;

  /** `track` is given each call to the store. */
  constructor(
    private readonly limiter: Limiter,
    private readonly track: (call: Promise<void>) => void,
  ) {}

  /** Whether the store has yet to be asked about a threshold of the hit's bucket. */
  isOpen(hit: PolicyHit, threshold: number): boolean {
    const key = keyOf(hit, threshold);
    return this.known.get(key) !== this.versionOf(hit) && !this.claims.has(key);
  }

  /** Calls `onFirst` if no process has claimed the threshold before. In an outage, the claim waits in the outbox. */
  claim(hit: PolicyHit, threshold: number, onFirst: () => void): void {
    if (this.isClosed || this.claims.size >= MAX_CLAIMS) return;
    const key = detach(keyOf(hit, threshold));
    const marker = this.markerOf(hit, threshold);
    const send = (): Promise<void> => this.send(claim);
    const claim = { key, marker, subject: marker.subject, onFirst, isInDoubt: false, retryAtMs: 0, send };
    this.claims.set(key, claim);
    const { outbox } = this.limiter.store;
    if (outbox === undefined) this.track(this.attempt(claim));
    else outbox.add(claim);
  }

  /** The store may have lost markers. Each is claimed again without an event, which restores it for the other processes. */
  doubt(): void {
    this.losses++;
  }

  clear(): void {
    for (const claim of this.claims.values()) this.limiter.store.outbox?.delete(claim);
    this.claims.clear();
    this.known.clear();
  }

  close(): void {
    this.isClosed = true;
    this.clear();
  }

  /** A marker is also claimed again when a billing period's end moves, so that it does not expire before its quota. */
  private versionOf({ period }: PolicyHit): string {
    return `${this.losses} ${period!.endMs}`;
  }

  private markerOf({ budget, subject, partition, period }: PolicyHit, threshold: number): PolicyHit {
    let own = this.budgets.get(budget);
    if (own === undefined) {
      // The hash of a decorator's place stays last, where a shared store follows it from one build to the next.
      const id = budget.id.replace(/@|$/, '@threshold$&');
      // If it failed open or fell back to this process's counts, every process would be the first.
      own = { ...budget, id, ban: undefined, onStoreFailure: 'reject' };
      this.budgets.set(budget, own);
    }
    const place = `${partition}t${threshold}`;
    return new RequestHit(own, detach(subject), place, 1, 1, undefined, period, false, false, undefined);
  }

  private async send(claim: Claim): Promise<void> {
    const attempt = this.attempt(claim);
    this.track(attempt);
    await attempt;
    // A rejection makes the outbox send it again.
    if (this.claims.get(claim.key) === claim) throw UNDECIDED;
  }

  /** Removes the claim from `claims` once it is decided. */
  private async attempt(claim: Claim): Promise<void> {
    const { key, marker, retryAtMs } = claim;
    if (this.claims.get(key) !== claim || performance.now() < retryAtMs) return;
    // The marker of a period that is over may have expired.
    if (marker.period!.endMs <= wallMsOf(this.limiter.clock)) return void this.claims.delete(key);

    let isFirst: boolean;
    try {
      const taking = this.limiter.store.take([marker]);
      isFirst = (Array.isArray(taking) ? taking : await taking)[0]?.verdict === 'admitted';
    } catch {
      claim.isInDoubt = true;
      return;
    }
    if (!isFirst && claim.isInDoubt) {
      claim.isInDoubt = false;
      claim.retryAtMs = performance.now() + REFUND_WAIT_MS;
      return;
    }
    const wasKnown = this.known.has(key);
    if (this.known.size >= MAX_KNOWN) this.known.clear();
    this.known.set(key, this.versionOf(marker));
    this.claims.delete(key);
    if (isFirst && !wasKnown) claim.onFirst();
  }
}
