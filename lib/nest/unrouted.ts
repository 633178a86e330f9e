import { posix } from 'node:path';
import { unescape } from 'node:querystring';
import type { HttpServer } from '@nestjs/common';
import type { Engine } from './engine.js';
import { declaredPathOf, type HttpRequest } from './http.js';
import { expressRouteOf, screenUnrouted } from './nest-hooks.js';
import { ASKED, marksOf, Passage } from './passage.js';
import type { Route } from './route-table.js';

const isPreflight = ({ method, headers }: HttpRequest): boolean =>
  method === 'OPTIONS' && headers['access-control-request-method'] !== undefined;

/** The path that was asked for, in one spelling: no origin, query, percent-encoding, dots or trailing slash. */
function requestedPath({ originalUrl }: HttpRequest): string {
  const path = originalUrl.replace(/^\w+:\/\/[^/]*/, '').split(/[?#]/, 1)[0]!;
  return posix.resolve('/', unescape(path));
}

function routeOf({ table }: Engine, adapter: HttpServer, request: HttpRequest): Route {
  const wouldBe = expressRouteOf(adapter, request);
  const path = wouldBe?.path ?? declaredPathOf(request);
  const route = typeof path === 'string' ? table.ofPath(request.method, path) : undefined;
  if (route === undefined) return table.unknown(request.method, requestedPath(request));
  if (wouldBe !== undefined) Object.assign(request, { params: wouldBe.params });
  // A cost that is computed has no body to go by.
  return typeof route.cost === 'number' ? route : { ...route, cost: 1 };
}

/** Runs the first stage for the requests that never reach a guard: unknown paths and unreadable bodies. */
export function limitUnrouted(engine: Engine, adapter: HttpServer): void {
  screenUnrouted(adapter, async (request, response) => {
    if (marksOf(request, response)[ASKED] !== undefined || isPreflight(request)) return;
    const route = routeOf(engine, adapter, request);
    if (route.exemption !== undefined) return;
    await new Passage(engine, route, request, response, false).beforeAuth();
  });
}
