import { coded } from '../../core/codes.js';
import { attempt } from '../../core/maybe-promise.js';
import { CallState } from '../../pipeline/call-state.js';
import type { Call, CallHost, MaybeRefusal } from '../../pipeline/call.js';
import { statusOf } from '../../pipeline/error-status.js';
import { phaseAfter } from '../../pipeline/phases.js';
import type { PipelineBuilder } from '../../pipeline/pipeline.js';
import { FREE, type Route } from '../../routes/route.js';
import type { Gate, HttpFeature } from '../../transports/http/gate.js';
import type { HttpCall } from '../../transports/http/http-call.js';
import { whenOver } from '../../transports/http/response-end.js';
import type { Fate, RouteFinder } from '../../transports/http/route-finder.js';
import { ExhaustedCallers, type Scope } from './exhausted-callers.js';
import { firstSegmentOf, isFree, kindOf } from './free-requests.js';

/**
 * Charges the HTTP requests that reach no guard: those that middleware answers, that find no route, or whose body is
 * unreadable. Where that uses up a budget that the gate cannot work out, the gate refuses the client's next requests.
 *
 * The gate leaves a GET without `Authorization` on a route such as `/:slug` to the guard, since it may be for a
 * static file. A URL that Fastify's router rejects is charged as an undeclared path, unless the app answers it in
 * `routerOptions.onBadUrl` or `onMaxParamLength`.
 */
export class LateCharges implements HttpFeature {
  private readonly exhausted: ExhaustedCallers;
  /** The later requests that a request's late charge affects. */
  private readonly scopes = new CallState<Scope>();
  /** A socket can outlive the app. What it owes is then dropped. */
  private isClosed = false;

  constructor(private readonly host: Pick<CallHost, 'limiter' | 'subjects'>) {
    this.exhausted = new ExhaustedCallers(host.subjects, host.limiter.switches, host.limiter.clock);
  }

  /** Every route gets these: middleware may send a request from an exempt route to a limited one. */
  attach(_route: Route, pipeline: PipelineBuilder): void {
    pipeline.add('gate', 'hits', this.recall);
    pipeline.add('gate', 'charged', this.learnAtGate);
    pipeline.add('unguarded', 'admission', this.note);
    pipeline.add('unguarded', 'charged', this.learnAtEnd);
  }

  mount({ passed, unhandledChecks, routeFinder }: Gate): void {
    passed.listen((call) =>
      whenOver(call.incoming, call.outgoing, (status) => this.chargeAtEnd(call, routeFinder, status)),
    );
    unhandledChecks.push((call) => {
      const status = call.unhandledError === undefined ? 404 : statusOf(call.unhandledError);
      return this.charge(call, routeFinder, status, status === 404 ? 'unserved' : 'served');
    });
  }

  close(): void {
    this.isClosed = true;
  }

  private readonly recall = (call: Call): void => {
    if (this.exhausted.byCaller.size === 0 || this.host.limiter.switches.enforcement === 'off') return;
    call.hits = this.exhausted.recall(call, scopeAtGate(call as HttpCall));
  };

  private readonly learnAtGate = (call: Call): void => {
    if (this.exhausted.byCaller.size > 0) this.exhausted.learn(call, scopeAtGate(call as HttpCall));
  };

  private readonly note = (call: Call): void => {
    const scope = this.scopes.get(call);
    if (scope !== undefined) this.exhausted.note(call, scope);
  };

  private readonly learnAtEnd = (call: Call): void => {
    const scope = this.scopes.get(call);
    if (scope !== undefined) this.exhausted.learn(call, scope);
  };

  private chargeAtEnd(call: HttpCall, routeFinder: RouteFinder, status: number | undefined): void {
    call.wasCutOff = status === undefined;
    if (this.isClosed || call.isGuarded) return;
    attempt(() => this.charge(call, routeFinder, status, 'served')).catch((error) =>
      this.host.limiter.notices.failure(
        coded(
          'RL_CALLBACK_FAILED',
          'A request that reached no guard could not be counted after its response',
        ),
        error,
      ),
    );
  }

  /** Charges a request that ends, or is about to, without having reached a guard. */
  private charge(
    call: HttpCall,
    routeFinder: RouteFinder,
    status: number | undefined,
    fate: Fate,
  ): MaybeRefusal {
    if (phaseAfter(call.phase, 'unguarded') === undefined) return undefined;
    const { route, params } = isFree(call, status)
      ? FREE
      : routeFinder.findAgain(call.request, call.match, fate);
    const scope = scopeAtEnd(call, status, fate);
    if (scope !== undefined) this.scopes.set(call, scope);
    return call.reach('unguarded', route, params);
  }
}

const scopeAtGate = (call: HttpCall): Scope => ({
  kind: kindOf(call),
  segment: call.freeKind === 'file' ? firstSegmentOf(call.incoming) : undefined,
});

/** Static files share the paths that no controller declares, and are to stay free wherever the gate can tell them apart. */
function scopeAtEnd(call: HttpCall, status: number | undefined, fate: Fate): Scope | undefined {
  // A missing file is refused in place of its 404.
  if (call.freeKind === 'file' && fate === 'unserved') return undefined;
  // Middleware that rejects a request, as for a wrong password, may stand ahead of every path.
  if (status !== undefined && status >= 400) return { kind: kindOf(call), segment: undefined };
  return scopeAtGate(call);
}
