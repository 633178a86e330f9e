import { InterceptorsConsumer } from '@nestjs/core/interceptors/interceptors-consumer.js';

type Run = () => Promise<unknown>;

/** Runs around what follows the guards of one call. Each resolves to a value or to an Observable. */
export interface HandlerWatch {
  /** Around the interceptors, with all that is inside them. */
  interceptors(run: Run): Promise<unknown>;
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
) => Promise<unknown>;

const watches = new WeakMap<object, HandlerWatch>();
let isInstalled = false;

/** Guards and interceptors get the same list of arguments, except on HTTP, where they get the same request. */
const keyOf = (args: unknown[], type: string | undefined): object =>
  type === 'http' ? (args[0] as object) : args;

/** Has `watch` see the handler whose last guard has just let these arguments pass. */
export function watchHandler(args: unknown[], type: string, watch: HandlerWatch): void {
  watches.set(keyOf(args, type), watch);
}

/**
 * Makes `watchHandler` work, for routes, resolvers and gateways alike. An interceptor cannot do this: when one
 * around it unsubscribes, as `timeout` does, it cannot tell a promise that runs on from an Observable that stops.
 */
export function installHandlerWatch(): void {
  if (isInstalled) return;
  isInstalled = true;
  const consumer = InterceptorsConsumer.prototype as unknown as { intercept: Intercept };
  const { intercept } = consumer;
  consumer.intercept = function (interceptors, args, instance, callback, next, type) {
    const key = keyOf(args, type);
    const watch = watches.get(key);
    if (watch === undefined) return intercept.call(this, interceptors, args, instance, callback, next, type);
    watches.delete(key);
    return watch.interceptors(() =>
      intercept.call(this, interceptors, args, instance, callback, () => watch.handler(next), type),
    );
  };
}
