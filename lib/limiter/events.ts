import type { Priority } from '../policy/priority.js';
import type { AnyRequest } from '../core/http.js';
import type { Outcome } from '../meters/hit.js';
import type { Policy } from '../policy/policy.js';
import type { Decision, OutageReason } from './decision.js';
import type { ChangedEvent } from './operator/entries.js';
import type { PolicyHit } from './store.js';

/** What a piece of work tells its events about itself. */
export interface Work {
  readonly routeName?: string | undefined;
  readonly request?: unknown;
  readonly address?: string;
  readonly priority?: Priority | undefined;
  /** The subject of a policy's hit as the app knows it. */
  idOf(policy: Policy): string | undefined;
}

/** `id` and `request` may contain secrets. They are not enumerable, so logging an event does not show them. */
export interface DecisionEvent {
  readonly type: 'refused' | 'would-refuse' | 'banned' | 'would-ban';
  readonly decision: Decision;
  readonly route?: string;
  /** The rejected client: its IP address, user id or key. Never a bearer token. */
  readonly id?: string;
  /** Undefined for a call of `consume` or `reserve`. */
  readonly request?: AnyRequest;
}

/** As in a `DecisionEvent`, `id` and `request` are not enumerable. */
export interface ShedEvent {
  readonly type: 'shed' | 'would-shed';
  readonly reason: OutageReason;
  readonly route?: string;
  /** Left out if it is `'normal'`. */
  readonly priority?: Exclude<Priority, 'normal'>;
  /** The client's IP address. */
  readonly id?: string;
  readonly request?: AnyRequest;
}

/** Emitted by one process only, once per period for each `notifyAt` threshold. `id` is not enumerable. */
export interface ThresholdEvent extends Omit<DecisionEvent, 'type' | 'request'> {
  readonly type: 'threshold-reached';
  readonly threshold: number;
}

/** A feature that follows the hits of all work, with a request or without. It must not throw. */
export interface HitObserver {
  decided(hit: PolicyHit, outcome: Outcome, decision: Decision, work: Work): void;
  /** The hit now counts for more than before. */
  raised?(hit: PolicyHit, work: Work): void;
}

/**
 * An event of `RateLimiter.events$`. `route` is the declared route, such as `'POST /v1/auth/login'`, and is absent
 * for `consume`.
 */
export type RateLimitEvent =
  | DecisionEvent
  | ShedEvent
  | ChangedEvent
  | ThresholdEvent
  | {
      readonly type: 'overload-started';
      readonly queued: number;
      readonly inFlight: number;
      readonly maxInFlight: number;
    }
  | { readonly type: 'overload-ended'; readonly durationMs: number; readonly shed: number }
  | { readonly type: 'unnamed-proxy'; readonly address: string; readonly setting: string }
  | { readonly type: 'evicted'; readonly policy: string }
  | { readonly type: 'fallback' | 'counts-at-risk'; readonly cause: string }
  | { readonly type: 'store-failed'; readonly cause: string }
  | { readonly type: 'store-recovered'; readonly downMs: number };

/** Hands values to listeners. Senders check `active` first, so that nothing is built for nobody. */
export class Channel<T> {
  active = false;
  private listeners: readonly ((value: T) => void)[] = [];

  /** Returns the function that stops listening. A listener must not throw. */
  listen(listener: (value: T) => void): () => void {
    this.setListeners([...this.listeners, listener]);
    return () => this.setListeners(this.listeners.filter((other) => other !== listener));
  }

  send(value: T): void {
    for (const listener of this.listeners) listener(value);
  }

  private setListeners(listeners: readonly ((value: T) => void)[]): void {
    this.listeners = listeners;
    this.active = listeners.length > 0;
  }
}

/** Everything that a limiter tells about its work. */
export class Signals {
  readonly events = new Channel<RateLimitEvent>();
  /** Each policy that admitted a request, and was charged for it. */
  readonly admissions = new Channel<Decision>();
  /** Each refusal that a dry run has not carried out. */
  readonly dryRunRefusals = new Channel<Decision>();
  /** How long each answered call to a remote store took. */
  readonly storeLatenciesMs = new Channel<number>();
  /** How long each queued request has waited. */
  readonly waitsMs = new Channel<number>();
  readonly observers: HitObserver[] = [];

  /** Reports that work was rejected by load shedding, maintenance mode or a store outage. */
  reportShed(type: ShedEvent['type'], reason: OutageReason, work: Omit<Work, 'idOf'>): void {
    if (!this.events.active) return;
    const { routeName: route, priority = 'normal', address } = work;
    const event = { type, reason, route, ...(priority !== 'normal' && { priority }) };
    this.events.send(
      Object.defineProperties(event, { id: { value: address }, request: { get: () => work.request } }),
    );
  }

  /** Reports the outcome of a hit. */
  report(hit: PolicyHit, outcome: Outcome, decision: Decision, work: Work): void {
    if (!decision.allowed && this.events.active) this.reportRefusal(hit, outcome, decision, work);
    if (!decision.allowed && hit.shadow) this.dryRunRefusals.send(decision);
    if (this.admissions.active && outcome.receipt !== undefined) this.admissions.send(decision);
    for (const observer of this.observers) observer.decided(hit, outcome, decision, work);
  }

  private reportRefusal(
    { budget, shadow }: PolicyHit,
    { verdict }: Outcome,
    decision: Decision,
    work: Work,
  ): void {
    const hidden = {
      id: { get: () => (budget.by === 'bearer' ? undefined : work.idOf(budget)) },
      request: { get: () => work.request },
    };
    const send = (type: DecisionEvent['type']): void =>
      this.events.send(Object.defineProperties({ type, decision, route: work.routeName }, hidden));
    send(shadow ? 'would-refuse' : 'refused');
    if (verdict === 'newly-banned') send(shadow ? 'would-ban' : 'banned');
  }
}
