import type { Params } from '../core/http.js';
import type { Route } from '../routes/route.js';
import { NO_HITS, type Call, type MaybeRefusal } from './call.js';
import { phaseAfter, type Point } from './phases.js';
import type { Pipeline, Step, StepResult } from './pipeline.js';
import type { Refusals } from './refusals.js';

/** Runs steps in turn. It makes no promise unless a step does. */
function runSteps(steps: readonly Step[], call: Call, from: number): MaybeRefusal {
  for (let index = from; index < steps.length; index++) {
    const result = steps[index]!(call);
    if (result !== undefined) return resume(steps, call, index, result);
  }
  return undefined;
}

function resume(steps: readonly Step[], call: Call, index: number, result: ReturnType<Step>): MaybeRefusal {
  if (result instanceof Promise) return result.then((late: StepResult) => resume(steps, call, index, late));
  if (result === undefined) return runSteps(steps, call, index + 1);
  if (result !== 'restart') return result;
  call.hits = NO_HITS;
  return runSteps(steps, call, 0);
}

/** Whether a refused request is about to be served: middleware has passed it on, or an interceptor tries again. */
function runsOn(call: Call, point: Point, route: Route): boolean {
  if (call.phase !== 'refused') return false;
  if (point === 'handler') return call.point === 'handler';
  return point === 'beforeAuth' && route.exemption === undefined;
}

/** Takes requests through the pipelines of their routes. */
export class Runner {
  private readonly pipelines = new WeakMap<Route, Pipeline>();

  constructor(
    private readonly build: (route: Route) => Pipeline,
    private readonly refusals: Refusals,
  ) {}

  /** The app's routes get theirs at startup, and a stand-in such as that of unknown paths when it is first used. */
  add(route: Route): Pipeline {
    const pipeline = this.build(route);
    this.pipelines.set(route, pipeline);
    return pipeline;
  }

  run(call: Call, point: Point, route: Route, params: Params | undefined): MaybeRefusal {
    // Points overlap when a client hangs up, and each has to find what the one before has left.
    if (call.pending !== undefined) return this.runLater(call, point, route, params);
    const phase = phaseAfter(call.phase, point);
    if (phase === undefined) return runsOn(call, point, route) ? this.refusals.responseOf(call) : undefined;

    call.isProvisional = call.phase !== 'guarded';
    call.phase = phase;
    call.point = point;
    call.route = route;
    call.params = params;
    call.isLimited = false;
    call.hits = NO_HITS;
    const pipeline = this.pipelines.get(route) ?? this.add(route);
    const result = runSteps(pipeline[point], call, 0);
    if (result instanceof Promise) holdLaterPoints(call, result);
    return result;
  }

  private runLater(call: Call, point: Point, route: Route, params: Params | undefined): MaybeRefusal {
    return call.pending!.then(() => this.run(call, point, route, params));
  }
}

function holdLaterPoints(call: Call, result: Promise<unknown>): void {
  const done = (): undefined => (call.pending = undefined);
  call.pending = result.then(done, done);
}
