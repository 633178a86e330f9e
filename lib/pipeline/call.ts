import { Caller, type CallerRules } from '../caller/caller.js';
import type { Subjects } from '../caller/subjects.js';
import type { RefusalResponse } from '../contracts/respond.js';
import type { HttpRequest, HttpResponse, Params } from '../core/http.js';
import type { MaybePromise } from '../core/maybe-promise.js';
import type { Decision } from '../limiter/decision.js';
import type { Work } from '../limiter/events.js';
import type { HitContext } from '../limiter/hits.js';
import type { Limiter } from '../limiter/limiter.js';
import { Reservation } from '../limiter/reservation.js';
import type { PolicyHit } from '../limiter/store.js';
import type { RequestFunction } from '../limiter/terms.js';
import type { Policy } from '../policy/policy.js';
import type { Priority } from '../policy/priority.js';
import { FREE, type Route } from '../routes/route.js';
import { Ending } from './ending.js';
import { HeldHits } from './held-hits.js';
import type { HoldTimers } from './hold-timers.js';
import type { Phase, Point } from './phases.js';

/** A refusal, or undefined if the request may go on. */
export type MaybeRefusal = MaybePromise<RefusalResponse | undefined>;

/** What all requests of one app share. */
export interface CallHost extends CallerRules {
  readonly limiter: Limiter;
  readonly subjects: Subjects;
  readonly holdTimers: HoldTimers;
  readonly runner: { run(call: Call, point: Point, route: Route, params: Params | undefined): MaybeRefusal };
}

/** The hits that the gate made for a route's policies, with all that they depend on. */
export class GateRecord {
  constructor(
    readonly hits: readonly PolicyHit[],
    readonly route: Route,
    readonly url: string,
    readonly address: string,
    readonly authorization: string | undefined,
  ) {}
}

export const NO_HITS: readonly PolicyHit[] = [];

interface Evaluation {
  readonly term: RequestFunction;
  readonly point: Point;
  readonly result: unknown;
}

/**
 * One HTTP request, GraphQL root field or socket message: the state that steps read and change. A transport that has
 * a response extends it.
 */
export class Call implements HitContext, Work {
  readonly caller: Caller;
  readonly reservation: Reservation;
  phase: Phase = 'new';

  // The runner sets these at each point.
  point: Point = 'gate';
  route: Route = FREE.route;
  params: Params | undefined = undefined;
  /** Until a guard has seen a request, its hits are provisional, and those of the next point take their place. */
  isProvisional = true;
  /** Set while a point waits for the store or for a user-supplied function. */
  pending: Promise<unknown> | undefined = undefined;

  // Steps set these.
  /** False if the route or the client is exempt, or if the client cannot be identified yet. */
  isLimited = false;
  /** What this point is to charge. */
  hits: readonly PolicyHit[] = NO_HITS;
  /** What was charged last. */
  chargedHits: readonly PolicyHit[] | undefined = undefined;
  gateRecord: GateRecord | undefined = undefined;
  /** When it made the oldest of its provisional hits. */
  provisionalSinceMs: number | undefined = undefined;
  /** The priority that it has in place of its route's. */
  ownPriority: Priority | undefined = undefined;
  /** What a user-supplied function has thrown. The request fails with it once it has been charged. */
  failure: { readonly error: unknown } | undefined = undefined;

  private ownEnding: Ending | undefined = undefined;
  private children: Call[] | undefined = undefined;
  private evaluations: Evaluation[] | undefined = undefined;

  /**
   * `incoming` is the request as it arrived, which the framework may not have seen yet: only Node's own properties
   * are safe to read. A GraphQL field has `args`, and its HTTP request as `parent`.
   */
  constructor(
    readonly host: CallHost,
    readonly incoming: HttpRequest,
    readonly parent?: Call,
    readonly args?: unknown,
  ) {
    this.caller = new Caller(this, host);
    this.reservation = new Reservation(host.limiter, this);
    if (parent !== undefined) (parent.children ??= []).push(this);
  }

  /** Runs the steps that `route` has for a point. */
  reach(point: Point, route: Route, params: Params | undefined): MaybeRefusal {
    return this.host.runner.run(this, point, route, params);
  }

  // What a transport overrides.

  /** The request as the app's functions know it. */
  get request(): HttpRequest {
    return this.incoming;
  }

  /** The adapter's response. There is none on a socket. */
  get response(): HttpResponse | undefined {
    return this.parent?.response;
  }

  /** Whether the response has been sent, or its connection is gone. */
  get isResponseOver(): boolean {
    return false;
  }

  /** Tells the client where it stands with its budgets. */
  showBudgets?(decisions: readonly Decision[]): void;

  /** Adds what only a refusal has to the response. */
  showRefusal?(refusal: RefusalResponse): void;

  /** Has the response tell `ending` when it is over. Without this, whoever runs the request does. */
  protected watchResponse?(ending: Ending): void;

  // The end of the request.

  /** It is made when the request first holds a permit. */
  get ending(): Ending {
    if (this.ownEnding !== undefined) return this.ownEnding;
    const { holdTimers, limiter } = this.host;
    this.ownEnding = new Ending(new HeldHits(this), this, holdTimers, limiter.notices);
    this.watchResponse?.(this.ownEnding);
    return this.ownEnding;
  }

  /** Whether it or its parent has held a permit. */
  get holdsPermits(): boolean {
    return this.ownEnding !== undefined || this.parent?.ownEnding !== undefined;
  }

  /** No later point lets it through. */
  markRefused(): void {
    this.phase = 'refused';
    this.ownEnding?.update();
  }

  /** Settles its own hit of a policy, or else that of the first of its children that has one left. */
  settle(policy: string, units: unknown): void {
    [this, ...(this.children ?? [])].some(({ reservation }) => reservation.settle(policy, units));
  }

  // What hits and events are made from.

  get address(): string {
    return this.caller.address;
  }

  get isGuarded(): boolean {
    return this.phase === 'guarded';
  }

  get routeName(): string {
    return this.route.name;
  }

  get priority(): Priority {
    return this.ownPriority ?? this.route.priority;
  }

  evaluate(term: RequestFunction): unknown {
    const { point } = this;
    const evaluations = ((this.parent ?? this).evaluations ??= []);
    const known = evaluations.find((it) => it.term === term && it.point === point);
    if (known !== undefined) return known.result;
    const result = term(this.request);
    evaluations.push({ term, point, result });
    return result;
  }

  fail(error: unknown): void {
    this.failure ??= { error };
  }

  idOf(policy: Policy): string | undefined {
    return this.host.subjects.idOf(policy, this);
  }
}
