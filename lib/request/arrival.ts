import type { RefusalResponse } from '../contracts/respond.js';
import type { Clock } from '../core/clock.js';
import { andThen } from '../core/maybe-promise.js';
import type { Charge } from '../limiter/charge.js';
import type { PolicyHit } from '../limiter/store.js';
import type { Policy } from '../policy/policy.js';
import type { RouteTable } from '../routes/route-table.js';
import type { Route } from '../routes/route.js';
import { Call, type CallHost, type Verdict } from './call.js';
import type { ExhaustedCallers, LateHit } from './exhausted-callers.js';
import type { HttpRequest, HttpResponse } from '../core/http.js';
import { undeclaredRouteOf, type Match, type RouteFinder } from './route-finder.js';
import { partitionOf } from '../caller/subjects.js';

export interface ArrivalHost extends CallHost {
  readonly clock: Clock;
  readonly table: RouteTable;
  readonly routeFinder: RouteFinder;
  readonly exhausted: ExhaustedCallers;
  readonly isClosed: boolean;
}

/** The requests that are free as a rule, and the statuses by which they turn out to be something else. */
const COUNTS_IF = {
  file: (status: number) => status >= 400,
  preflight: (status: number) => status === 401 || status === 403,
};

const hasBody = ({ headers }: HttpRequest): boolean =>
  headers['transfer-encoding'] !== undefined || Number(headers['content-length'] ?? 0) > 0;

function freeKindOf(request: HttpRequest, route: Route): keyof typeof COUNTS_IF | undefined {
  const { method, headers } = request;
  if (method === 'OPTIONS') {
    const isBare = headers.authorization === undefined && !hasBody(request);
    return isBare && headers['access-control-request-method'] !== undefined ? 'preflight' : undefined;
  }
  const reads = method === 'GET' || method === 'HEAD';
  return route.mayBeFile && reads && headers.authorization === undefined ? 'file' : undefined;
}

const NOTHING: readonly Policy[] = [];

/** An HTTP request at the gate: what can be decided there, and what is owed if it never reaches the guard. */
export class Arrival {
  readonly match: Match;
  /** Undefined until the gate has run, and a promise while it waits for the store. */
  progress: true | Promise<unknown> | undefined = undefined;
  private readonly free: keyof typeof COUNTS_IF | undefined;
  private taken = NOTHING;
  private caughtUp = false;
  /** Undefined while `charges` is all that is kept of it. */
  private wholeCall: Call | undefined;
  private charges: Charge | undefined = undefined;

  constructor(
    private readonly host: ArrivalHost,
    private readonly request: HttpRequest,
    private readonly response: HttpResponse,
  ) {
    this.wholeCall = new Call(host, request, response);
    this.match = host.routeFinder.find(request);
    this.free = freeKindOf(request, this.match.route);
  }

  get call(): Call {
    return (this.wholeCall ??= new Call(this.host, this.request, this.response).resume(this.charges));
  }

  /**
   * Lets go of a call that has passed its last guard, if it can be made again from its charges. Nest 12 holds every
   * request until a full garbage collection, so each byte that hangs on one is copied twice.
   */
  shrink(): void {
    if (this.wholeCall?.isOnlyCharges !== true) return;
    this.charges = this.wholeCall.reservation.first;
    this.wholeCall = undefined;
    this.progress &&= true;
  }

  /** Takes what the request line and the headers decide. */
  decide(): Verdict {
    const { call, host } = this;
    const { route, params } = this.match;
    const isLimited = route.exemption === undefined && this.free === undefined;
    if (!isLimited && host.exhausted.isEmpty) return undefined;
    const isKnown = this.identify() && call.caller.reported !== undefined && !host.addresses.isLate;
    if (call.caller.exempt) return undefined;

    if (isLimited && isKnown) {
      // A body may be sent as slowly as its caller likes, so such a request gets its slot only in the guard.
      const outage =
        route.shedsAtGate && host.limiter.mayShed ? call.enter(!hasBody(call.request)) : undefined;
      if (outage !== undefined) return call.shed(outage, route, route.atGate, params);
      this.taken = route.atGate;
      if (
        route.plainAtGate !== undefined &&
        host.exhausted.isEmpty &&
        host.limiter.switches.leavePoliciesAlone
      ) {
        call.decided = route;
        return call.holdPlain(route.plainAtGate, route);
      }
    }
    // These policies have no function of the app's, so there is no promise.
    const hits = call.hitsOf(this.taken, route, params) as PolicyHit[];
    const recalled = host.exhausted.isEmpty || host.addresses.isLate ? undefined : this.recall();
    if (recalled?.length) return this.holdWatching([...hits, ...recalled], recalled, route, false);
    if (this.taken === route.atGate && route.endsAtGate) call.decided = route;
    return call.hold(hits, route);
  }

  /** Sees to it that the request is charged even if it never reaches the guard. */
  watch(): void {
    const { wholeCall: call, host } = this;
    const { route } = this.match;
    if (call === undefined || call.reached) return;
    if (!host.platform.routesLast && (call.decided === route || route.exemption !== undefined)) return;
    call.lifetime!.onOver = (status) => (host.isClosed ? undefined : this.catchUp(status));
    call.lifetime!.watch();
  }

  /**
   * Charges a request that ends, or is about to, without having reached the guard. `notFound` says that
   * nothing has served it, and that a refusal can still take the place of its 404.
   */
  catchUp(status: number | undefined, notFound = false): Verdict {
    const { call, free } = this;
    if (call.reached || this.caughtUp || call.reservation.refusal !== undefined) return undefined;
    this.caughtUp = true;
    if (free !== undefined && (status === undefined || !COUNTS_IF[free](status))) return void call.release();
    const { route, params } = this.finalMatch(notFound);
    if (route.exemption === undefined) this.identify();
    if (route.exemption !== undefined || call.caller.exempt) return void call.release();
    if (route === call.decided && !call.caller.hasMoved) return undefined;

    const verdict = andThen(call.hitsOf(route.beforeAuth, route, params), (hits) => {
      // A missing file is refused in place of its 404, so the gate need not refuse the files that exist.
      const late =
        notFound && free === 'file'
          ? []
          : hits.filter(({ budget }) => !this.taken.includes(budget) && budget.meter !== 'concurrency');
      // Noted before the store has answered, since the caller's next request may come first.
      for (const hit of late) if (!hit.shadow) this.host.exhausted.note(call.address, hit, this.origin);
      return this.holdWatching(hits, late, route, true);
    });
    if (verdict instanceof Promise)
      call.pending = verdict.catch(() => undefined).then(() => (call.pending = undefined));
    return verdict;
  }

  /** Where the request was going in the end, which middleware may have changed. */
  private finalMatch(notFound: boolean): Match {
    const { platform, routeFinder, table } = this.host;
    const { request } = this.call;
    const match =
      (platform.routesLast && !this.match.isExternal && routeFinder.declared(request)) || this.match;
    // An exempt handler for another version or host does not make a 404 free.
    return notFound && match.route.handler?.condition && match.route.exemption
      ? undeclaredRouteOf(request, table)
      : match;
  }

  private get origin(): string {
    return `${this.free ?? ''} ${this.match.route.name}`;
  }

  /** Returns false if a function of the app's failed, as one does that reads what middleware has yet to set. */
  private identify(): boolean {
    try {
      this.call.caller.identify(this.call.request);
      return true;
    } catch {
      return false;
    }
  }

  /** The exhausted budgets that this request would be charged to, as far as the gate can tell. */
  private recall(): PolicyHit[] {
    const { exhausted, limiter } = this.host;
    const byBudget = new Map<Policy, PolicyHit>();
    for (const late of exhausted.recall(this.call.address)) {
      const { budget } = late.hit;
      if (!limiter.isShadow(budget) && !this.taken.includes(budget) && this.repeats(late))
        byBudget.set(budget, late.hit);
    }
    return [...byBudget.values()];
  }

  private repeats({ hit, origin }: LateHit): boolean {
    const { route, params } = this.match;
    if (hit.period !== undefined && hit.period.endMs <= this.host.clock.now()) return false;
    const isOwn = this.free === undefined && route.beforeAuth.includes(hit.budget);
    if (isOwn ? partitionOf(hit.budget, route, params) !== hit.partition : origin !== this.origin)
      return false;
    try {
      const { request, address } = this.call;
      return (this.host.subjects.ofRequest(hit.budget, request, address) ?? hit.subject) === hit.subject;
    } catch {
      // The key needs the body, so the address has to stand for it.
      return true;
    }
  }

  /** Holds `hits`, and has the gate forget those of the `watched` ones that turn out to have room. */
  private holdWatching(hits: PolicyHit[], watched: PolicyHit[], route: Route, wholeStage: boolean): Verdict {
    const { call } = this;
    return andThen(call.hold(hits, route, wholeStage), (refusal: RefusalResponse | undefined) => {
      for (const hit of watched) {
        const remaining = call.reservation.decisionOf(hit)?.remaining ?? Infinity;
        if (remaining >= hit.cost) this.host.exhausted.forget(call.address, hit);
      }
      return refusal;
    });
  }
}
