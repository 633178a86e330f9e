import { coded, type Coded } from '../core/codes.js';
import { RateLimitConfigError } from '../core/validation.js';
import type { Policy } from '../policy/policy.js';
import { includes, type Pattern } from '../policy/route-pattern.js';
import type { Place } from './places.js';
import type { Coverage } from './planner.js';
import type { RouteTable } from './route-table.js';
import { policiesOf, type Route } from './route.js';

const HOW = 'Patterns match the declared route with its global prefix and version';
const EXTERNAL = 'If middleware serves the route, list it in externalRoutes.';

/** The routes that a pattern was probably meant for: those that it would match without the start of their path. */
function examplesFor(pattern: Pattern, { endpoints }: RouteTable): string {
  const meant = endpoints.filter(({ method, path }) =>
    [...path.matchAll(/(?!^)\//g)].some(({ index }) =>
      pattern.matches({ method, path: path.slice(index), declared: true }),
    ),
  );
  const examples = (meant.length > 0 ? meant : endpoints)
    .slice(0, 3)
    .map(({ method, path }) => `'${method} ${path}'`);
  return examples.length > 0 ? `, such as ${examples.join(', ')}` : '';
}

/** A handler that a policy's patterns cover by one of its routes can still be reached by the others. */
function halfCovered({ name, routes: selector, origin }: Policy, byHandler: readonly Route[][]): Coded[] {
  const who = origin?.label ?? `Policy '${name}'`;
  return byHandler.flatMap((routes) => {
    const isIncluded = (route: Route): boolean => includes(selector, { ...route, declared: true });
    const isOpen = (route: Route): boolean =>
      !policiesOf(route).some(({ declaredName }) => declaredName === name) &&
      !selector.exclude.some((pattern) => pattern.matches({ ...route, declared: true }));
    const covered = routes.find((route) => isIncluded(route) && !isOpen(route));
    // A pattern with a method means to leave the other methods alone.
    const open = routes.filter(
      (route) =>
        !isIncluded(route) &&
        isOpen(route) &&
        (origin?.coversAllMethods || !routes.some((it) => it.path === route.path && isIncluded(it))),
    );
    if (covered === undefined || open.length === 0) return [];
    return coded(
      'RL_ROUTE_NOT_LIMITED',
      `${who} covers ${covered.name}, but not ${open.map((route) => route.name).join(', ')}, which the same handler ` +
        'serves. Add that to its routes, or exclude it there.',
    );
  });
}

/** Whoever names a policy in a decorator seldom means it to apply on every other route too. */
function namedInVain(policy: Policy, { planner }: RouteTable): Coded[] {
  const [place] = policy.routes.include === undefined ? planner.redundantNamingsOf(policy) : [];
  if (place === undefined) return [];
  return [
    coded(
      'RL_DECORATOR_IGNORED',
      `@RateLimit('${policy.name}') on ${place.name} changes nothing: policy '${policy.name}' has no routes.include, so ` +
        'it applies to every route. To apply it only where it is named, give it routes: { include: [] }. Otherwise ' +
        'remove the decorator.',
    ),
  ];
}

/** Whether two of its costs are for the same policy. */
function hasRivalCosts({ rules }: Place): boolean {
  const costs = rules.flatMap((rule) => (rule.decorator === 'RateLimitCost' ? [rule.cost] : []));
  const names = costs.flatMap((cost) => (typeof cost === 'object' ? Object.keys(cost) : []));
  return (
    costs.length > 1 && (costs.some((it) => typeof it !== 'object') || new Set(names).size < names.length)
  );
}

/**
 * An `include` pattern that matches nothing is a typo that would leave routes unlimited, so it throws at startup.
 * Returns a warning for each other likely mistake.
 */
export function checkRoutes(table: RouteTable, coverage: Coverage): Coded[] {
  const selectors = [coverage, ...coverage.policies.values()].map(({ routes }) => routes);
  const idle = (patterns: readonly Pattern[] = []): Coded[] =>
    patterns
      .filter((pattern) => !table.endpoints.some((it) => pattern.matches(it)))
      .map((it) =>
        coded(
          'RL_UNKNOWN_ROUTE',
          `${it.source} matches no route. Correct or remove it. ${HOW}${examplesFor(it, table)}. ${EXTERNAL}`,
        ),
      );

  const [fatal] = selectors.flatMap(({ include }) => idle(include));
  if (fatal !== undefined) throw new RateLimitConfigError(fatal);

  const applied = new Set(table.routes.flatMap(policiesOf).map(({ name }) => name));
  const unapplied = [...coverage.policies.values()].filter(
    ({ name, routes }) => routes.include?.length && !applied.has(name),
  );
  const byHandler = table.routesByHandler.filter(
    (routes) => routes.length > 1 && routes[0]!.handler!.kind === 'request',
  );
  const places = new Set(table.handlers.flatMap(({ places }) => places));
  const costedTwice = [...places].filter(hasRivalCosts);
  return [
    ...selectors.flatMap(({ exclude }) => idle(exclude)),
    ...unapplied.map(({ name }) =>
      coded(
        'RL_ROUTE_NOT_LIMITED',
        `Policy '${name}' limits nothing: the module's routes or a decorator exempt every route that it includes. ` +
          `Put @RateLimit('${name}') on those routes, or see routeTable() for why each is exempt.`,
      ),
    ),
    ...new Set([...coverage.policies.values()].flatMap((policy) => halfCovered(policy, byHandler))),
    ...[...coverage.policies.values()].flatMap((policy) => namedInVain(policy, table)),
    ...costedTwice.map(({ name }) =>
      coded(
        'RL_DECORATOR_IGNORED',
        `${name} has more than one @RateLimitCost, and only the bottom one counts. Keep one.`,
      ),
    ),
  ];
}
