import { performance } from 'node:perf_hooks';
import { setImmediate } from '../../core/timers.js';
import { rely, type Reliance } from '../reliance.js';
import { CORE, interceptors as consumers } from './internals.js';

type Run = () => Promise<unknown>;

/** Runs around what follows the guards of one request. Each resolves to a value or to an Observable. */
export interface HandlerWatch {
  /** Around the interceptors, of which there are `count`, with all that is inside them. */
  interceptors(run: Run, count: number): Promise<unknown>;
  /** Around the pipes and the handler, each time that the interceptors start them. */
  handler(run: Run): Promise<unknown>;
}

type Intercept = (
  interceptors: unknown,
  args: unknown[],
  instance: unknown,
  callback: unknown,
  next: Run,
  type?: string,
  ...rest: unknown[]
) => Promise<unknown>;

const INTERCEPTS: Reliance = {
  on: CORE,
  that: 'each handler runs through InterceptorsConsumer.intercept(), which shows when it has finished',
};

/** How long one handler that ran unseen is held against Nest. It may be the app's own fault that it never started. */
const MISS_COUNTS_MS = 10_000;

/** The types of context in which Nest has run a watched handler as expected, and when it last failed to in others. */
const proven = new Set<string | undefined>();
const missedAtMs = new Map<string, number>();
const WATCH = Symbol('handler watch');
let isInstalled = false;

/** Guards and interceptors get the same list of arguments, except on HTTP, where they get the same request. */
const keyOf = (args: unknown[], type: string | undefined): { [WATCH]?: HandlerWatch | undefined } =>
  type === 'http' ? (args[0] as object) : (args as object);

/** Has `watch` see the handler whose last guard has just let these arguments pass. */
export function watchHandler(args: unknown[], type: string, watch: HandlerWatch): void {
  installHandlerWatch();
  keyOf(args, type)[WATCH] = watch;
}

/** Whether Nest has been seen to run a watched handler of this type. */
export const isWatchProven = (type: string): boolean => proven.has(type);

/** Says that no guard is left to stop a watched handler, so that Nest starts it before the event loop turns. */
export function expectHandler(type: string): void {
  setImmediate(() => missedAtMs.set(type, performance.now()));
}

/** Throws if handlers of this type cannot be watched. Call it before one takes a slot. */
export function checkHandlerWatch(type: string): void {
  if (proven.has(type)) return;
  rely(performance.now() - (missedAtMs.get(type) ?? -Infinity) > MISS_COUNTS_MS, INTERCEPTS);
}

/**
 * Makes `watchHandler` work, for routes, resolvers and gateways alike. An interceptor cannot do this: when one
 * around it unsubscribes, as `timeout` does, it cannot tell a promise that runs on from an Observable that stops.
 */
export function installHandlerWatch(): void {
  if (isInstalled) return;
  const consumer = consumers.InterceptorsConsumer?.prototype as unknown as { intercept: Intercept };
  rely(typeof consumer?.intercept === 'function', INTERCEPTS);
  isInstalled = true;
  const { intercept } = consumer;
  consumer.intercept = function (...given) {
    const { 0: interceptors, 1: args, 4: next, 5: type } = given;
    const key = Array.isArray(args) && typeof next === 'function' ? keyOf(args, type) : undefined;
    const watch = key?.[WATCH];
    if (watch === undefined) return intercept.apply(this, given);
    key![WATCH] = undefined;
    proven.add(type);
    given[4] = () => watch.handler(next);
    return watch.interceptors(
      () => intercept.apply(this, given),
      (interceptors as unknown[] | undefined)?.length ?? 0,
    );
  };
}
