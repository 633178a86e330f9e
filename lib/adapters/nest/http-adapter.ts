import type { HttpServer } from '@nestjs/common';
import type { HttpAdapterHost } from '@nestjs/core';
import type { HttpRequest, HttpResponse, Middleware, Next } from '../../core/http.js';
import type { Platform } from '../../transports/http/platform.js';
import { rely, type Reliances } from '../reliance.js';
import { CORE } from './internals.js';

/**
 * Calls `listener` with the app's HTTP adapter, now or, in a testing module, when it gets one. Returns a check, for
 * when the app has started, that none has come unseen.
 */
export function onAdapter(host: HttpAdapterHost, listener: (adapter: HttpServer) => void): () => void {
  let isSeen = false;
  const see = (adapter: HttpServer): void => {
    isSeen = true;
    listener(adapter);
  };
  if (host.httpAdapter) {
    see(host.httpAdapter);
  } else {
    // Early releases of Nest 11 have no `init$`, and its subscribers' errors would not fail startup.
    const prototype = Reflect.getPrototypeOf(host)!;
    Object.defineProperty(host, 'httpAdapter', {
      get: (): unknown => Reflect.get(prototype, 'httpAdapter', host),
      set(adapter: HttpServer) {
        Reflect.set(prototype, 'httpAdapter', adapter, host);
        if (adapter) see(adapter);
      },
    });
  }
  return () =>
    rely(isSeen || !host.httpAdapter, {
      on: CORE,
      that: 'an adapter is assigned to HttpAdapterHost.httpAdapter',
    });
}

/** Runs `start` when `app.init()` begins: the app has been set up, and Nest has mounted nothing of its own yet. */
export function beforeRouting(adapter: HttpServer, reliances: Reliances, start: () => void): void {
  let hasStarted = false;
  let started: (() => void) | undefined;
  const init = adapter.init?.bind(adapter);
  adapter.init = async () => {
    adapter.init = init;
    await init?.();
    hasStarted = true;
    started?.();
    start();
  };
  // This shows that Nest is routing. A module's hooks do not: a connected microservice may run them first.
  const setNotFoundHandler = adapter.setNotFoundHandler?.bind(adapter);
  adapter.setNotFoundHandler = (...args): unknown => {
    if (!hasStarted)
      started ??= reliances.expectCall({ on: CORE, that: "app.init() calls the adapter's init()" });
    return setNotFoundHandler?.(...args);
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
  reliances: Reliances,
  screen: (request: HttpRequest, response: HttpResponse, next: Next, error?: unknown) => Promise<boolean>,
): void {
  const setNotFoundHandler = adapter.setNotFoundHandler?.bind(adapter) as (...args: unknown[]) => unknown;
  const setErrorHandler = adapter.setErrorHandler?.bind(adapter) as (...args: unknown[]) => unknown;
  const sawNotFound = reliances.expectCall({
    on: CORE,
    that: "app.init() calls the adapter's setNotFoundHandler()",
    lesserLoss:
      'A request that matches no route is counted only after its response, and on Fastify a malformed ' +
      'URL is not counted',
  });
  const sawErrors = reliances.expectCall({
    on: CORE,
    that: "app.init() calls the adapter's setErrorHandler()",
    lesserLoss: 'A request that fails ahead of the guards is counted only after its response',
  });
  let onError: ErrorHandler;

  const screened =
    (pass: Middleware, error?: unknown): Middleware =>
    (request, response, next) =>
      screen(request, response, next, error).then(
        (passes) => (passes ? pass(request, response, next) : undefined),
        (failure) => onError(failure, request, response, next),
      );

  adapter.setNotFoundHandler = (notFound: Middleware, ...rest: unknown[]) => {
    sawNotFound();
    platform.mountLast(screened((_request, _response, next) => next()));
    return setNotFoundHandler(screened(notFound), ...rest);
  };

  adapter.setErrorHandler = (handler: ErrorHandler, ...rest: unknown[]) => {
    sawErrors();
    onError = handler;
    const screenedHandler: ErrorHandler = (error, request, response, next) =>
      screened(() => handler(error, request, response, next), error)(request, response, next);
    return setErrorHandler(screenedHandler, ...rest);
  };
}
