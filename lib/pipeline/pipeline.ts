import type { RefusalResponse } from '../contracts/respond.js';
import type { Coded } from '../core/codes.js';
import type { MaybePromise } from '../core/maybe-promise.js';
import type { RouteTable } from '../routes/route-table.js';
import type { Route } from '../routes/route.js';
import type { Call } from './call.js';
import type { Point } from './phases.js';

/** A refusal ends the point, and undefined goes on. `'restart'` runs it again from the top, as after a wait. */
export type StepResult = RefusalResponse | 'restart' | undefined | void;

export type Step = (call: Call) => MaybePromise<StepResult>;

/** What one route does at each point. */
export type Pipeline = Readonly<Record<Point, readonly Step[]>>;

/**
 * Where a feature's step runs within a point:
 *
 * - `hits`: the client is identified, and `call.hits` has the hits of the route's policies. The step may replace them.
 * - `admission`: the hits are final, and none is charged yet. The step may refuse the request, or make it wait.
 * - `charged`: the store has answered, whether or not it refused.
 */
export type Position = 'hits' | 'admission' | 'charged';

export interface PipelineBuilder {
  /** Steps in one position run in the order in which they are added. */
  add(point: Point, position: Position, step: Step): void;
}

export interface Feature {
  /** Called once for each route, and adds the steps that the route needs, if any. */
  attach(route: Route, pipeline: PipelineBuilder): void;
  /** Returns the warnings to log at startup. */
  check?(table: RouteTable): Coded[];
  /** Called before the server closes, while requests can still be answered. */
  drain?(): Promise<void>;
  /** Called after the server has closed, and before the store does. */
  close?(): MaybePromise<void>;
  /** Forgets what it remembers of earlier requests. Only the test helpers call it. */
  clear?(): void;
}
