import { posix } from 'node:path';
import { unescape } from 'node:querystring';
import type { HttpRequest } from '../core/http.js';
import type { RouteTable } from '../routes/route-table.js';
import { anyOf, type Match } from '../routes/route.js';
import type { Platform } from './platform.js';

/** The path that was asked for, as it was sent and in one spelling: no percent-encoding, dots or trailing slash. */
function requestedPaths({ url }: Pick<HttpRequest, 'url'>): [resolved: string, sent: string] {
  const sent = url.replace(/^\w+:\/\/[^/]*/, '').split(/[?#]/, 1)[0]!;
  return [posix.resolve('/', unescape(sent).replaceAll('\\', '/')), sent];
}

/** Middleware may go by either spelling of a path, so the one that is limited counts. */
export function undeclaredRouteOf(request: Pick<HttpRequest, 'method' | 'url'>, table: RouteTable): Match {
  const [resolved, sent] = requestedPaths(request);
  const route = table.undeclared(request.method, resolved);
  const isAmbiguous = route.exemption !== undefined && !sent.startsWith(resolved);
  return { route: isAmbiguous ? table.undeclared(request.method, sent) : route, params: undefined };
}

/** Finds the route that a request is for, before the router has run. */
export class RouteFinder {
  constructor(
    private readonly platform: Platform,
    private readonly table: RouteTable,
  ) {}

  /** Middleware comes before the router, so its routes come before the controllers'. */
  find(request: HttpRequest): Match {
    const { table } = this;
    const external = table.hasExternalRoutes && table.externalAt(request.method, requestedPaths(request)[0]);
    if (external) return { route: external, params: undefined };
    return this.declared(request) ?? undeclaredRouteOf(request, table);
  }

  /** Where a request was going in the end, which middleware may have changed since the `first` look. */
  findAgain(request: HttpRequest, first: Match, fate: 'served' | 'unserved'): Match {
    const mayHaveMoved = this.platform.routesLast && !this.table.isExternal(first.route);
    const match = (mayHaveMoved && this.declared(request)) || first;
    // An exempt handler for another version or host does not make a 404 free.
    const { handler, exemption } = match.route;
    return fate === 'unserved' && handler?.condition && exemption
      ? undeclaredRouteOf(request, this.table)
      : match;
  }

  /** The controller's route to which the adapter's own router would send the request now. */
  private declared(request: HttpRequest): Match | undefined {
    let found: Match | undefined;
    try {
      this.platform.match(request, (path, params) => {
        const destination = this.table.destination(request.method, path);
        if (destination === undefined) return false;
        const { route, certain } = destination;
        found = found ? { route: anyOf([found.route, route]), params: found.params } : { route, params };
        return certain;
      });
    } catch (error) {
      // The router will say the same of a path that is not valid percent-encoding.
      if (!(error instanceof URIError)) throw error;
    }
    return found;
  }
}
