// The places where the module reaches past Nest's documented API. Tests pin each on every supported version.
import {
  type CanActivate,
  type HttpServer,
  type MiddlewareConsumer,
  type NestModule,
  type WebSocketAdapter,
} from '@nestjs/common';
import type { ApplicationConfig, HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import type { HttpRequest, HttpResponse, Middleware, Next } from '../../core/http.js';
import type { Platform } from '../../request/platform.js';
import type { DriverOptions } from '../graphql/driver.js';
import { graphqlModulesOf } from './discovery.js';

/** An `APP_GUARD` would run after those of the root module and of modules imported earlier. */
export function runFirst(config: ApplicationConfig, guard: CanActivate): void {
  config.getGlobalGuards().unshift(guard);
}

/**
 * Puts a guard, filter or interceptor at one end of those of a class or a handler. Call it before the routes are
 * mapped. All apps in a process share what is stored there, so `enhancer` must hold no app's state.
 */
export function bind(key: string, target: object, enhancer: object, end: 'first' | 'last'): void {
  const others = ((Reflect.getMetadata(key, target) ?? []) as unknown[]).filter(
    (other) => other !== enhancer,
  );
  Reflect.defineMetadata(key, end === 'first' ? [enhancer, ...others] : [...others, enhancer], target);
}

const ORIGINAL = 'nestjs-scoped-rate-limit:original';

/** Monitoring agents hand Nest a wrapper in place of a handler, and copy the handler's metadata to it. */
export function markOriginal(callback: object): void {
  Reflect.defineMetadata(ORIGINAL, callback, callback);
}

/** The handler that `callback` wraps. */
export const originalOf = (callback: object): object =>
  (Reflect.getMetadata(ORIGINAL, callback) as object | undefined) ?? callback;

/** Calls `listener` with the app's HTTP adapter, now or, in a testing module, when it gets one. */
export function onAdapter(host: HttpAdapterHost, listener: (adapter: HttpServer) => void): void {
  if (host.httpAdapter) return listener(host.httpAdapter);
  // Early releases of Nest 11 have no `init$`, and its subscribers' errors would not stop the start.
  let adapter: HttpServer | undefined;
  Object.defineProperty(host, 'httpAdapter', {
    get: () => adapter,
    set(given: HttpServer) {
      Reflect.set(Reflect.getPrototypeOf(host)!, 'httpAdapter', (adapter = given), host);
      if (given) listener(given);
    },
  });
}

/** Runs `start` when `app.init()` begins: the app has been set up, and Nest has mounted nothing of its own yet. */
export function beforeRouting(adapter: HttpServer, start: () => void): void {
  const init = adapter.init?.bind(adapter);
  adapter.init = async () => {
    adapter.init = init;
    await init?.();
    start();
  };
}

/** Shows `listener` each middleware that a module applies, before Nest hides it in a class. */
export function onModuleMiddleware(modules: ModulesContainer, listener: (middleware: unknown) => void): void {
  for (const { instance } of modules.values()) {
    const module = instance as Partial<NestModule>;
    const configure = module.configure?.bind(module);
    if (configure === undefined) continue;
    module.configure = (consumer): unknown => {
      const apply = consumer.apply.bind(consumer);
      consumer.apply = (...all): ReturnType<MiddlewareConsumer['apply']> => {
        all.flat().forEach((middleware) => listener(middleware));
        return apply(...all);
      };
      return configure(consumer);
    };
  }
}

/** Lets `change` replace the options with which each GraphQL driver starts, when its schema has been built. */
export function onGraphqlStart(
  modules: ModulesContainer,
  change: (options: DriverOptions) => DriverOptions,
): void {
  for (const { driver } of graphqlModulesOf(modules)) {
    const start = driver.start.bind(driver);
    // What Apollo's driver takes `installSubscriptionHandlers` to mean. Only the one for Nest 12 has this method.
    const transport = 'getSubscriptionConfig' in driver ? 'graphql-ws' : 'subscriptions-transport-ws';
    driver.start = (options) => {
      const isImplied = options.installSubscriptionHandlers && !options.subscriptions;
      return start(change(isImplied ? { ...options, subscriptions: { [transport]: {} } } : options));
    };
  }
}

/** Calls `listener` with what the WebSocket adapter knows of each new client, whenever the app gets an adapter. */
export function onSocketClient(
  config: ApplicationConfig,
  listener: (client: object, ...rest: unknown[]) => void,
): void {
  const setIoAdapter = config.setIoAdapter.bind(config);
  config.setIoAdapter = (adapter: WebSocketAdapter) => {
    const bindClientConnect = adapter.bindClientConnect.bind(adapter);
    adapter.bindClientConnect = (server: unknown, connect: (...args: unknown[]) => unknown): unknown =>
      bindClientConnect(server, (client: object, ...rest: unknown[]) => {
        listener(client, ...rest);
        return connect(client, ...rest);
      });
    setIoAdapter(adapter);
  };
}

type ErrorHandler = (error: unknown, ...args: Parameters<Middleware>) => unknown;

/**
 * Calls `screen` for each request that ends as "not found" or as an error outside any handler, and lets it go
 * on if that resolves to true. Nest installs these two handlers last, so other requests pay nothing for it.
 */
export function screenUnhandled(
  adapter: HttpServer,
  platform: Platform,
  screen: (request: HttpRequest, response: HttpResponse, next: Next, error?: unknown) => Promise<boolean>,
): void {
  const setNotFoundHandler = adapter.setNotFoundHandler?.bind(adapter) as (...args: unknown[]) => unknown;
  const setErrorHandler = adapter.setErrorHandler?.bind(adapter) as (...args: unknown[]) => unknown;
  let onError: ErrorHandler;

  const screened =
    (pass: Middleware, error?: unknown): Middleware =>
    (request, response, next) =>
      screen(request, response, next, error).then(
        (passes) => (passes ? pass(request, response, next) : undefined),
        (failure) => onError(failure, request, response, next),
      );

  adapter.setNotFoundHandler = (notFound: Middleware, ...rest: unknown[]) => {
    platform.mountLast(screened((_request, _response, next) => next()));
    return setNotFoundHandler(screened(notFound), ...rest);
  };

  adapter.setErrorHandler = (handler: ErrorHandler, ...rest: unknown[]) => {
    onError = handler;
    const screenedHandler: ErrorHandler = (error, request, response, next) =>
      screened(() => handler(error, request, response, next), error)(request, response, next);
    return setErrorHandler(screenedHandler, ...rest);
  };
}
