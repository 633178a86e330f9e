import { METHODS } from 'node:http';
import { invalid, readList, readOptions } from '../core/validation.js';

/**
 * `'/v1/*'`, `'POST /v1/auth/login'`, a GraphQL field such as `'Mutation.login'`, or a RegExp for the path. `*`
 * matches anything, including slashes, and `:name` matches a route parameter of any name. Letter case and a trailing
 * slash do not matter.
 */
export type RoutePattern = string | RegExp;

export interface RouteOptions {
  /** Default: every route. */
  include?: readonly RoutePattern[];
  exclude?: readonly RoutePattern[];
}

/** What patterns are matched against: a declared route, or the path of a request that has none. */
export interface Endpoint {
  readonly method: string;
  readonly path: string;
  readonly declared: boolean;
  /** The name of a GraphQL root field, such as `'Mutation.login'`. */
  readonly field?: string | undefined;
}

export interface Pattern {
  /** The option that holds the pattern, and the pattern as written. */
  readonly source: string;
  readonly namesField?: boolean;
  matches(endpoint: Endpoint): boolean;
}

export interface RouteSelector {
  readonly include: readonly Pattern[] | undefined;
  readonly exclude: readonly Pattern[];
}

const FIELD = /^\s*((?:Query|Mutation|Subscription)\.[\w*]+)\s*$/i;

/** Whether `text` is the `parts` in order with anything between them. It never backtracks: paths are the client's. */
function compileGlob(parts: readonly string[]): (text: string) => boolean {
  const last = parts.length - 1;
  const searches = parts.map(
    (part, index) => new RegExp(`${index === 0 ? '^' : ''}${part}${index === last ? '$' : ''}`, 'gi'),
  );
  return (text) => {
    let from = 0;
    return searches.every((search) => {
      search.lastIndex = from;
      const found = search.test(text);
      from = search.lastIndex;
      return found;
    });
  };
}

function compilePath(path: string, parameter: string): (path: string) => boolean {
  const glob = (text: string): ((path: string) => boolean) =>
    compileGlob(
      text.split('*').map((part) => part.replace(/[.+?^${}()|[\]\\]/g, '\\$&').replace(/\/:\w+/g, parameter)),
    );
  const whole = glob(path);
  if (!path.endsWith('/*')) return whole;
  const parent = glob(path.slice(0, -2));
  return (text) => whole(text) || parent(text);
}

function splitPattern(pattern: unknown, name: string, expected: string): { method: string; path: string } {
  const parts = typeof pattern === 'string' ? /^\s*(?:(\w+)\s+)?(\S+)\s*$/.exec(pattern) : null;
  const method = parts?.[1]?.toUpperCase();
  if (parts?.[2] === undefined || (method !== undefined && !METHODS.includes(method))) {
    throw invalid(name, expected, pattern);
  }
  return { method: method ?? 'ALL', path: parts[2].replace(/^(?![/*])/, '/').replace(/(?<=.)\/$/, '') };
}

/** Whether a route or a pattern for `own` covers a request's `method`. A HEAD runs the handler of a GET. */
export const takesMethod = (own: string, method: string): boolean =>
  own === method || own === 'ALL' || (own === 'GET' && method === 'HEAD');

export function readPattern(pattern: RoutePattern, name: string): Pattern {
  const source = `${name} (${String(pattern)})`;
  if (typeof pattern === 'object' && typeof pattern?.source === 'string') {
    const regExp = new RegExp(pattern.source, `${pattern.flags.replace(/[giy]/g, '')}i`);
    return { source, matches: ({ path }) => regExp.test(path) };
  }

  const field = typeof pattern === 'string' ? FIELD.exec(pattern)?.[1] : undefined;
  if (field !== undefined) {
    const matchesField = compileGlob(field.replace('.', '\\.').split('*'));
    return {
      source,
      namesField: true,
      matches: (endpoint) => endpoint.field !== undefined && matchesField(endpoint.field),
    };
  }

  const { method, path } = splitPattern(
    pattern,
    name,
    "a pattern such as '/v1/*' or 'POST /v1/auth/login', or a RegExp",
  );
  const matchesDeclared = compilePath(path, '/:\\w+');
  // A parameter takes as little as it can, since a `*` after it never gives text back.
  const matchesRequested = compilePath(path, '/[^/]+?');
  return {
    source,
    matches: (endpoint) =>
      takesMethod(method, endpoint.method) &&
      (endpoint.declared ? matchesDeclared : matchesRequested)(endpoint.path),
  };
}

/** A route that middleware serves. */
export interface ExternalRoute {
  /** The HTTP method, or `'ALL'`. */
  readonly method: string;
  readonly path: string;
  readonly pattern: Pattern;
}

export const readExternalRoutes = (routes: readonly string[], name: string): ExternalRoute[] =>
  readList(routes, name).map((route, index) => ({
    ...splitPattern(route, `${name}[${index}]`, "a route such as 'POST /api/auth/sign-in/*'"),
    pattern: readPattern(route, `${name}[${index}]`),
  }));

export function readRouteSelector(options: RouteOptions = {}, name: string): RouteSelector {
  const { include, exclude = [] } = readOptions(options, name, ['include', 'exclude']);
  const readAll = (patterns: readonly RoutePattern[], list: string): Pattern[] =>
    readList(patterns, list).map((pattern, index) => readPattern(pattern, `${list}[${index}]`));
  return {
    include: include === undefined ? undefined : readAll(include, `${name}.include`),
    exclude: readAll(exclude, `${name}.exclude`),
  };
}

export const includes = ({ include }: RouteSelector, endpoint: Endpoint): boolean =>
  include?.some((pattern) => pattern.matches(endpoint)) ?? true;

export const selects = (selector: RouteSelector, endpoint: Endpoint): boolean =>
  includes(selector, endpoint) && !selector.exclude.some((pattern) => pattern.matches(endpoint));
