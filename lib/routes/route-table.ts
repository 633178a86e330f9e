import { METHODS } from 'node:http';
import { configError } from '../core/validation.js';
import { takesMethod, type Endpoint, type ExternalRoute } from '../policy/route-pattern.js';
import { identifyPlaces, type PlaceId } from './place-ids.js';
import { RoutePlanner, type Coverage } from './planner.js';
import {
  anyOf,
  createRoute,
  fullNameOf,
  policiesOf,
  type Handler,
  type RouteLimits,
  type Route,
} from './route.js';

/** Adapters rewrite wildcards: Nest's `/files/*` is `/files/{*path}` to Express. */
export const spelling = (path: string): string => path.replace(/\(\.\*\)|\*\w*/g, '*').replace(/[{}]/g, '');

/** Clients choose the paths, and so which patterns match together. */
const MAX_STAND_INS = 1000;

const budgetsOf = (plan: RouteLimits): string =>
  policiesOf(plan)
    .map(({ id }) => id)
    .join();

/** Of the routes of one handler on one path, the one that takes `method`. */
const forMethod = (routes: readonly Route[], method: string): Route | undefined =>
  routes.find((route) => route.method === method) ??
  routes.find((route) => takesMethod(route.method, method));

/** What a path that the router has matched leads to. */
export interface Destination {
  readonly route: Route;
  /** False if each handler there has a condition, so that the router may go on to another path. */
  readonly certain: boolean;
}

/** Every route of the app with its limits, worked out once. */
export class RouteTable {
  readonly routes: readonly Route[];
  readonly routesByHandler: readonly Route[][];
  readonly hasExternalRoutes: boolean;
  /** All that patterns can match. */
  readonly endpoints: Endpoint[] = [];
  /** Of the places that have budgets of their own. */
  readonly placeIds: readonly PlaceId[];
  readonly planner: RoutePlanner;
  /** By class and function: an inherited function serves several classes. */
  private readonly byHandler = new Map<object, Map<object, readonly Route[]>>();
  /** For each path, the routes of each handler on it. */
  private readonly byPath = new Map<string, Route[][]>();
  /** By method, and by path as the router spells it. */
  private readonly destinations = new Map<string, Map<string, Destination | undefined>>();
  private readonly standIns = new Map<string, Route>();
  private readonly alternatives = new Map<Route, Map<Route, Route>>();
  private readonly identities = new Set<string>();
  private readonly external: readonly (ExternalRoute & { routes: readonly Route[] })[];
  private readonly graphql: readonly Route[];

  constructor(
    readonly handlers: readonly Handler[],
    coverage: Coverage & { readonly externalRoutes: readonly ExternalRoute[] },
  ) {
    const placeIds = identifyPlaces(handlers);
    this.placeIds = [...placeIds.values()];
    this.planner = new RoutePlanner(coverage, placeIds);
    this.external = coverage.externalRoutes.map((it) => ({ ...it, routes: this.externalRoutes(it) }));
    this.hasExternalRoutes = this.external.length > 0;
    this.routesByHandler = handlers.map((handler) => this.add(handler));
    this.routes = [...this.routesByHandler.flat(), ...this.external.flatMap(({ routes }) => routes)];
    const paths = new Set(handlers.flatMap(({ kind, paths }) => (kind === 'field' ? paths : [])));
    this.graphql = Array.from(paths, (path) => this.graphqlEndpoint(path));
  }

  /** The routes that a function serves for a class; undefined if it is not a known handler. */
  ofHandler(type: object, callback: object): readonly Route[] | undefined {
    return this.byHandler.get(type)?.get(callback);
  }

  /** Of the routes of one handler, the one that a request came by. */
  pick(routes: readonly Route[], method: string, declaredPath = ''): Route {
    const wanted = spelling(declaredPath);
    const onPath = routes.filter(({ path }) => spelling(path) === wanted);
    return forMethod(onPath, method) ?? routes[0]!;
  }

  /** The routes on a declared path that take `method`, one for each handler. */
  onPath(method: string, path: string): Route[] {
    return (this.byPath.get(spelling(path)) ?? []).flatMap((routes) => forMethod(routes, method) ?? []);
  }

  /** Undefined if no controller declares the router's `path`. */
  destination(method: string, path: string): Destination | undefined {
    let byPath = this.destinations.get(method);
    if (byPath === undefined) this.destinations.set(method, (byPath = new Map<string, Destination>()));
    const known = byPath.get(path);
    if (known !== undefined || byPath.has(path)) return known;

    const routes = this.onPath(method, path);
    const certain = routes.some(({ handler }) => handler!.condition === undefined);
    byPath.set(path, routes.length === 0 ? undefined : { route: anyOf(routes), certain });
    return byPath.get(path);
  }

  isExternal(route: Route): boolean {
    return this.external.some(({ routes }) => routes.includes(route));
  }

  /** The entry of `externalRoutes` that covers a requested path. */
  externalAt(method: string, path: string): Route | undefined {
    const found = this.external.find(({ pattern }) => pattern.matches({ method, path, declared: false }));
    return found && forMethod(found.routes, method);
  }

  /** The GraphQL endpoint at a requested path, or a stand-in. All unknown paths are one route. */
  undeclared(method: string, path: string): Route {
    const endpoint = this.graphql.find((it) =>
      `${path}/`.toLowerCase().startsWith(`${it.path}/`.toLowerCase()),
    );
    if (endpoint !== undefined) return endpoint;
    const limits = this.planner.planUnguarded({ method, path, declared: false });
    const description = {
      name: 'unknown',
      method: 'ALL',
      path: '*',
      identity: 'unknown',
      handler: undefined,
    };
    return this.standIn(`unknown ${budgetsOf(limits)}`, () =>
      createRoute({ ...description, mayBeFile: true }, limits),
    );
  }

  /** The stand-in for two routes between which only their handlers choose. */
  eitherOf(one: Route, other: Route): Route {
    const byOther = this.alternatives.get(one) ?? new Map<Route, Route>();
    if (!byOther.has(other)) this.alternatives.set(one, byOther.set(other, anyOf([one, other])));
    return byOther.get(other)!;
  }

  /** The route as a person names it: `'POST /v1/auth/login'`, `'Mutation.login'`, or a path with one method. */
  named(text: string): Route {
    const plain = (name: string): string =>
      name
        .trim()
        .toLowerCase()
        .replace(/\s+/, ' ')
        .replace(/(?<=\w)\/$/, '');
    const wanted = plain(text);
    const onPath = this.routes.filter(({ path }) => plain(path) === wanted);
    // A field has a route for each GraphQL endpoint, and some of them may be exempt.
    const named = this.routes.filter((it) => plain(it.name) === wanted || plain(fullNameOf(it)) === wanted);
    const route =
      named.find(({ exemption }) => exemption === undefined) ??
      named[0] ??
      (onPath.length === 1 && onPath[0]);
    if (route) return route;
    throw configError(
      'RL_UNKNOWN_ROUTE',
      `route '${text}' is not a route of this app. Pass its method and declared path, as routeTable() lists it.`,
    );
  }

  /** Each route has a pipeline, so requests that are limited alike share one stand-in. */
  private standIn(key: string, create: () => Route): Route {
    if (!this.standIns.has(key)) {
      if (this.standIns.size >= MAX_STAND_INS) this.standIns.clear();
      this.standIns.set(key, create());
    }
    return this.standIns.get(key)!;
  }

  private add(handler: Handler): Route[] {
    const { kind, type, methodName, method, paths, places } = handler;
    // The versions and hosts of one path are routes of their own.
    let identity = handler.name ?? `${method} ${paths[0]}`;
    while (this.identities.has(identity)) identity += ` ${handler.condition ?? `${type.name}.${methodName}`}`;
    this.identities.add(identity);

    const onSocket = kind === 'subscription' || kind === 'message';
    const field = kind === 'field' || kind === 'subscription' ? handler.name : undefined;
    const routes = paths.flatMap((path) => {
      const onPath = this.perMethod({ method, path, declared: true, field }, (endpoint) => {
        const name = handler.name ?? `${endpoint.method} ${path}`;
        const plan = this.planner.plan(endpoint, places, !onSocket);
        return createRoute({ name, method: endpoint.method, path, identity, handler }, plan);
      });
      if (kind === 'request')
        this.byPath.set(spelling(path), [...(this.byPath.get(spelling(path)) ?? []), onPath]);
      return onPath;
    });

    const byCallback = this.byHandler.get(type) ?? new Map<object, readonly Route[]>();
    this.byHandler.set(type, byCallback);
    for (const callback of routes.length === 0 ? [] : handler.callbacks)
      byCallback.set(callback, [...(byCallback.get(callback) ?? []), ...routes]);
    return routes;
  }

  /** A pattern with a method can treat one method of a route for all methods differently from the rest. */
  private perMethod(declared: Endpoint, routeAt: (endpoint: Endpoint) => Route): Route[] {
    const methods = declared.method === 'ALL' ? METHODS : [];
    const endpoints = [declared, ...methods.map((method) => ({ ...declared, method }))];
    this.endpoints.push(...endpoints);
    const [route, ...variants] = endpoints.map(routeAt) as [Route, ...Route[]];
    return [route, ...variants.filter((variant) => budgetsOf(variant) !== budgetsOf(route))];
  }

  private externalRoutes({ method, path }: ExternalRoute): Route[] {
    const common = { path, identity: `${method} ${path}`, handler: undefined, mayBeFile: false };
    return this.perMethod({ method, path, declared: true }, (endpoint) =>
      createRoute(
        { ...common, name: `${endpoint.method} ${path}`, method: endpoint.method },
        this.planner.planUnguarded(endpoint),
      ),
    );
  }

  /** The guard decides its fields. These limits are for a document that reaches none of them. */
  private graphqlEndpoint(path: string): Route {
    const name = `POST ${path}`;
    const leftToGuard = { atGate: [], isOpaque: true, shedsAtGate: false, mayBeFile: false };
    return createRoute(
      { name, method: 'POST', path, identity: name, handler: undefined, ...leftToGuard },
      this.planner.planUnguarded({ method: 'POST', path, declared: true }),
    );
  }
}
