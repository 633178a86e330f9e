import type { Server } from 'node:http';
import { type Coded, coded } from '../../core/codes.js';
import type { Log } from '../../core/log.js';
import type { MaybePromise } from '../../core/maybe-promise.js';
import { nextTurn } from '../../core/timers.js';
import type { Limiter } from '../../limiter/limiter.js';
import { CallState } from '../../pipeline/call-state.js';
import type { Call } from '../../pipeline/call.js';
import type { PipelineBuilder, StepResult } from '../../pipeline/pipeline.js';
import { readBudgets, type Refusals } from '../../pipeline/refusals.js';
import { charge } from '../../pipeline/steps/charge.js';
import type { RouteTable } from '../../routes/route-table.js';
import type { Route } from '../../routes/route.js';
import type { Gate, HttpFeature } from '../../transports/http/gate.js';
import { HttpCall } from '../../transports/http/http-call.js';
import { CapacityPermit } from './capacity-permit.js';
import { Capacity } from './capacity.js';
import type { CapacitySettings } from './options.js';
import { reportOverload } from './overload-report.js';

/** Load shedding: limits the HTTP requests in flight, and queues or sheds the rest. Sockets take no part. */
export class Shedding implements HttpFeature {
  /** Undefined in an app without the option. */
  readonly capacity: Capacity | undefined;
  private readonly permits = new CallState<CapacityPermit>();

  constructor(
    settings: CapacitySettings | undefined,
    private readonly limiter: Limiter,
    private readonly refusals: Refusals,
    log: Log,
  ) {
    this.capacity =
      settings &&
      new Capacity(settings, {
        isEnforced: () => limiter.switches.enforcement === 'on',
        overloadChanged: (controller) => reportOverload(controller, limiter, log),
      });
  }

  attach(route: Route, pipeline: PipelineBuilder): void {
    if (this.capacity === undefined) return;
    if (route.shedsAtGate) pipeline.add('gate', 'admission', this.admit);
    pipeline.add('beforeAuth', 'admission', this.admit);
    pipeline.add('handler', 'admission', this.admit);
  }

  /** A priority orders the queue, and so does nothing in an app that has none. */
  check({ routes }: RouteTable): Coded[] {
    if (this.capacity?.hasQueue) return [];
    const decorated = routes.find(({ priority }) => priority !== 'normal');
    const sources = [
      decorated && `@RateLimitPriority on ${decorated.name}`,
      this.capacity?.controller.settings.priority && 'capacity.priority',
    ];
    return sources
      .filter((source) => source !== undefined)
      .map((source) =>
        coded(
          'RL_PRIORITY_WITHOUT_QUEUE',
          `${source} has no effect, since no request ever queues. Set capacity: 'auto', or give capacity a maxWaitMs.`,
        ),
      );
  }

  mount(_gate: Gate, server: Server | undefined): void {
    const { capacity } = this;
    if (capacity?.hasQueue) server?.on('connection', () => capacity.loop.accepted());
  }

  /** The requests that wait are answered before the server can cut their connections. */
  async drain(): Promise<void> {
    if (!this.capacity?.hasQueue) return;
    this.capacity.close();
    await nextTurn();
  }

  private readonly admit = (call: Call): MaybePromise<StepResult> => {
    const request = call.parent ?? call;
    if (!call.isLimited) {
      // The gate may have taken it for a limited request.
      if (call.isProvisional) this.permits.get(call)?.free();
      return undefined;
    }
    if (!(request instanceof HttpCall)) return undefined;
    const permit =
      this.permits.get(request) ?? this.permits.set(request, new CapacityPermit(this.capacity!, request));
    if (permit.enter(call)) return undefined;
    return permit.mayWait ? this.queue(call, permit) : this.refusals.shed(call, 'capacity');
  };

  /** Waits for a place, unless the call's own limits refuse it. It is charged nothing until it has one. */
  private async queue(call: Call, permit: CapacityPermit): Promise<StepResult> {
    const { reservation } = call;
    if (call.isProvisional) reservation.keepOnly(call.hits);
    const missing = reservation.missingOf(call.hits);
    const budgets = this.limiter.store.remembersRefusal?.(missing)
      ? undefined
      : await readBudgets(call, missing);
    if (budgets === undefined || budgets.some(({ allowed }) => !allowed)) {
      await charge(call);
      // If a budget has regained room since it was read, the call still needs a place.
      return reservation.refusal === undefined ? 'restart' : undefined;
    }

    const end = await permit.wait(call);
    if (end === 'started') {
      permit.hold(call);
      return 'restart';
    }
    if (end === 'shed') return this.refusals.shed(call, 'capacity', budgets);
    // Its client has gone. It pays for having got to the guard.
    if (call.point !== 'beforeAuth') return this.refusals.abandon(call);
    await charge(call);
    return this.refusals.answer(call) ?? this.refusals.abandon(call);
  }
}
