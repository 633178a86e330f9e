import type { MaybePromise } from '../core/maybe-promise.js';
import type { Outcome } from '../meters/hit.js';
import type { Policy } from '../policy/policy.js';
import type { CredentialSubjects } from './credential-subjects.js';
import { toDecision, type Decision } from './decision.js';
import type { Log, Signals } from './events.js';
import type { Reservation } from './reservation.js';
import { StoreUnavailableError, type GuardedStore, type PolicyHit } from './store.js';
import type { Switches } from './switches.js';

/** Turns hits into a reservation. It knows nothing of HTTP, and serves requests and `RateLimiter` alike. */
export class Limiter {
  /** The reservations that hold one of the `maxInFlight` slots. */
  inFlight = 0;

  constructor(
    readonly store: GuardedStore,
    readonly switches: Switches,
    readonly signals: Signals,
    readonly log: Log,
    readonly maxInFlight: number | undefined,
    private readonly credentials: CredentialSubjects,
  ) {}

  /** Whether the state of the service can be a reason to turn work away before the store is asked. */
  get mayShed(): boolean {
    return this.maxInFlight !== undefined || this.switches.inMaintenance;
  }

  isShadow(policy: Policy): boolean {
    return policy.shadow || this.switches.enforcement === 'shadow';
  }

  decisionOf(hit: PolicyHit, outcome: Outcome): Decision {
    return toDecision(hit, outcome, this.credentials.shown(hit, outcome.verdict === 'admitted'));
  }

  /** Adds all of the hits to the reservation or none, and `then` goes on. Its `refusal` says which. */
  reserve<T>(
    hits: readonly PolicyHit[],
    reservation: Reservation,
    then: (it: Reservation) => T,
  ): MaybePromise<T> {
    if (hits.length === 0 || this.switches.enforcement === 'off') return then(reservation);
    let outcomes;
    try {
      outcomes = this.store.take(hits);
    } catch (error) {
      return then(storeFailed(error, reservation));
    }
    if (Array.isArray(outcomes)) return then(reservation.record(hits, outcomes));
    return outcomes.then(
      (answered) => then(reservation.record(hits, answered)),
      (error) => then(storeFailed(error, reservation)),
    );
  }

  /** What each hit's policy would decide, spending nothing. A policy that an outage lets pass decides nothing. */
  async peek(hits: readonly PolicyHit[]): Promise<Decision[]> {
    const outcomes = hits.length === 0 ? [] : await this.store.peek(hits);
    return outcomes.flatMap((outcome, index) => (outcome ? this.decisionOf(hits[index]!, outcome) : []));
  }
}

function storeFailed(error: unknown, reservation: Reservation): Reservation {
  if (!(error instanceof StoreUnavailableError)) throw error;
  reservation.shed('store');
  return reservation;
}
