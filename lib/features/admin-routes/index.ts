import { tooManyRequests } from '../../contracts/respond.js';
import { configError } from '../../core/validation.js';
import type { Hits } from '../../limiter/hits.js';
import type { Limiter } from '../../limiter/limiter.js';
import { CallState } from '../../pipeline/call-state.js';
import type { Call } from '../../pipeline/call.js';
import type { Feature, PipelineBuilder, Step, StepResult } from '../../pipeline/pipeline.js';
import type { RefusalSummary } from '../../pipeline/refusal-summary.js';
import { adminPlaceOf } from '../../routes/admin.js';
import type { Route } from '../../routes/route.js';
import type { HttpCall } from '../../transports/http/http-call.js';
import { whenComplete } from '../../transports/http/response-end.js';
import { Attempt, Attempts } from './attempts.js';

/**
 * Limits failed authentication on the routes of `@RateLimitAdmin`. They are exempt from everything else, so that an
 * operator can get in during an incident, and would otherwise be open to brute force.
 */
export class AdminRoutes implements Feature {
  private readonly attempts: Attempts;
  private readonly ofCall = new CallState<Attempt>();

  constructor(
    limiter: Limiter,
    hits: Hits,
    private readonly summary: RefusalSummary,
  ) {
    this.attempts = new Attempts(limiter, hits);
  }

  attach(route: Route, pipeline: PipelineBuilder): void {
    if (adminPlaceOf(route) === undefined) return;
    if (route.handler!.kind !== 'request')
      throw configError(
        'RL_MISPLACED_DECORATOR',
        `@RateLimitAdmin works on HTTP routes only. Remove it from ${route.name}.`,
      );
    pipeline.add('gate', 'admission', this.atGate);
    pipeline.add('beforeAuth', 'admission', this.atFirstGuard);
    pipeline.add('afterAuth', 'admission', this.atLastGuard);
  }

  private readonly atGate: Step = (call) => (call.caller.mayBeHeldAtGate() ? this.begin(call) : undefined);

  /** Middleware has run, and may have changed the IP address or what `skip` says. */
  private readonly atFirstGuard: Step = (call) => {
    const { caller } = call;
    try {
      caller.identify();
    } catch {
      // The socket's IP address is used instead: a callback that throws must not lock operators out.
    }
    const attempt = this.ofCall.get(call);
    if (!caller.isExempt && attempt?.address === caller.address) return undefined;
    attempt?.end('refunded');
    return caller.isExempt ? undefined : this.begin(call);
  };

  private readonly atLastGuard: Step = (call) => {
    const attempt = this.ofCall.get(call);
    if (attempt !== undefined) attempt.hasPassedGuards = true;
  };

  private async begin(call: Call): Promise<StepResult> {
    const { incoming, outgoing, host } = call as HttpCall;
    const begun = await this.attempts.begin(call);
    if (begun instanceof Attempt) {
      this.ofCall.set(call, begun);
      // A handler may check credentials too, as a login does.
      whenComplete(incoming, outgoing, (status) =>
        begun.end(begun.hasPassedGuards && status !== 401 ? 'refunded' : 'counted'),
      );
      return undefined;
    }
    const response = tooManyRequests(host.contract, [begun], Date.now(), Math.random());
    call.markRefused();
    call.showBudgets?.([begun]);
    this.summary.add(response.refusal, call.route.name);
    return response;
  }
}
