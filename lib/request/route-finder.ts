import { posix } from 'node:path';
import { unescape } from 'node:querystring';
import type { RouteTable } from '../routes/route-table.js';
import { anyOf, type Route } from '../routes/route.js';
import type { HttpRequest, Params } from '../core/http.js';
import type { Platform } from './platform.js';

export interface Match {
  readonly route: Route;
  readonly params: Params | undefined;
  /** Whether it is one of `externalRoutes`. */
  readonly isExternal?: boolean;
}

/** The path that was asked for, as it was sent and in one spelling: no percent-encoding, dots or trailing slash. */
function requestedPaths({ url }: HttpRequest): [resolved: string, sent: string] {
  const sent = url.replace(/^\w+:\/\/[^/]*/, '').split(/[?#]/, 1)[0]!;
  return [posix.resolve('/', unescape(sent).replaceAll('\\', '/')), sent];
}

/** Middleware may go by either spelling of a path, so the one that is limited counts. */
export function undeclaredRouteOf(request: HttpRequest, table: RouteTable): Match {
  const [resolved, sent] = requestedPaths(request);
  const route = table.undeclared(request.method, resolved);
  const isAmbiguous = route.exemption !== undefined && !sent.startsWith(resolved);
  return { route: isAmbiguous ? table.undeclared(request.method, sent) : route, params: undefined };
}

/** A declared path without parameters or wildcards. */
const LITERAL = /^[\w/.~-]*$/;

/** Finds the route that a request is for, before the router has run. */
export class RouteFinder {
  /** The router's answers for the paths that are declared just as they were asked for, by method and path. */
  private readonly literals = new Map<string, Map<string | undefined, Match>>();

  constructor(private readonly host: { readonly platform: Platform; readonly table: RouteTable }) {}

  /** Middleware comes before the router, so its routes come before the controllers'. */
  find(request: HttpRequest): Match {
    const { table } = this.host;
    const external = table.hasExternalRoutes && table.externalAt(request.method, requestedPaths(request)[0]);
    if (external) return { route: external, params: undefined, isExternal: true };
    return this.declared(request) ?? undeclaredRouteOf(request, table);
  }

  /** The controller's route to which the adapter's own router would send the request now. */
  declared(request: HttpRequest): Match | undefined {
    const path = this.host.platform.pathOf(request);
    return this.literals.get(request.method)?.get(path) ?? this.askRouter(request, path);
  }

  private askRouter(request: HttpRequest, askedPath: string | undefined): Match | undefined {
    const { platform, table } = this.host;
    const { method } = request;
    let found: Match | undefined;
    try {
      platform.match(request, (path, params) => {
        const destination = table.destination(method, path);
        if (destination === undefined) return false;
        const { route, certain } = destination;
        if (found !== undefined) found = { route: anyOf([found.route, route]), params: found.params };
        else {
          found = { route, params };
          if (certain && path === askedPath && LITERAL.test(path)) this.remember(method, path, route);
        }
        return certain;
      });
    } catch (error) {
      // The router will say the same of a path that is not valid percent-encoding.
      if (!(error instanceof URIError)) throw error;
    }
    return found;
  }

  private remember(method: string, path: string, route: Route): void {
    const byPath = this.literals.get(method) ?? new Map<string | undefined, Match>();
    this.literals.set(method, byPath.set(path, { route, params: undefined }));
  }
}
