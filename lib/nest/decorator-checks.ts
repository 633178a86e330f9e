import type { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import { isMessageHandler, WEBSOCKETS } from '../adapters/nest/gateways.js';
import { classesOf, controllersIn, everythingIn, methodsOf, type Method } from '../adapters/nest/methods.js';
import { isRpcHandler } from '../adapters/nest/microservices.js';
import { GRAPHQL, rootFieldOf } from '../adapters/nest/resolvers.js';
import { isRoute } from '../adapters/nest/routes.js';
import { installedOf } from '../adapters/versions.js';
import { coded, type Coded } from '../core/codes.js';
import { configError } from '../core/validation.js';
import { limitingRuleOf, type Place } from '../routes/places.js';
import {
  classPlacesOf,
  methodPlacesOf,
  overriddenPlaceOf,
  placesOf,
  strayPlacesOf,
} from './decorated-places.js';
import { connectionHandlers } from './discovery.js';
import { throttlerWarnings } from './throttler-leftovers.js';

const isHandler = (method: Method): boolean =>
  isRoute(method) || rootFieldOf(method) !== undefined || isMessageHandler(method);

const nameOf = ({ listedType, methodName }: Method): string => `${listedType.name}.${methodName}`;

const describe = (place: Place): string => `@${limitingRuleOf(place)!.decorator} on ${place.name}`;

const has = ({ rules }: Place, decorator: string): boolean => rules.some((it) => it.decorator === decorator);

/** Every decorated place of every class that Nest has built for the app. */
export function declaredPlaces(modules: ModulesContainer): Set<Place> {
  const wrappers = everythingIn(modules);
  return new Set([
    ...classesOf(wrappers).flatMap((it) => [...classPlacesOf(it), ...strayPlacesOf(it)]),
    ...methodsOf(wrappers).flatMap(methodPlacesOf),
  ]);
}

function checkEnforceable(modules: ModulesContainer, handlers: readonly Method[]): void {
  const emptyControllers = controllersIn(modules).filter((it) => methodsOf([it]).length === 0);
  const accepted = new Set([
    ...handlers.flatMap(placesOf),
    ...connectionHandlers(modules).flatMap(({ places }) => places),
    ...classesOf(emptyControllers).flatMap(classPlacesOf),
  ]);
  const place = [...declaredPlaces(modules)].find((it) => limitingRuleOf(it) && !accepted.has(it));
  if (place === undefined) return;
  const readers = installedOf([GRAPHQL, WEBSOCKETS]).join(' or ') || `${GRAPHQL} or ${WEBSOCKETS}`;
  throw configError(
    'RL_MISPLACED_DECORATOR',
    `${describe(place)} cannot be enforced: it works on routes, GraphQL root fields, gateway ` +
      "messages and a gateway's handleConnection. Remove it, and call RateLimiter.consume() in the method instead. " +
      `If it is on one of those, the limiter cannot read the metadata of ${readers}: update nestjs-scoped-rate-limit.`,
  );
}

function rpcWarnings(controllerMethods: readonly Method[]): Coded[] {
  const namesByPlace = new Map<Place, string[]>();
  for (const method of controllerMethods.filter(isRpcHandler)) {
    const place = placesOf(method).findLast((it) => has(it, 'RateLimit') || has(it, 'SkipRateLimit'));
    if (place === undefined || !has(place, 'RateLimit')) continue;
    namesByPlace.set(place, [...(namesByPlace.get(place) ?? []), nameOf(method)]);
  }
  return Array.from(namesByPlace, ([place, names]) =>
    coded(
      'RL_RPC_NOT_LIMITED',
      `@RateLimit on ${place.name} does not limit microservice messages, so ${names.join(', ')} can be called ` +
        'without limit. Call RateLimiter.consume() there. Put @SkipRateLimit() on each to silence this warning.',
    ),
  );
}

function overrideWarnings(handlers: readonly Method[]): Coded[] {
  return handlers.flatMap((method) => {
    const lost = methodPlacesOf(method).length === 0 ? overriddenPlaceOf(method) : undefined;
    if (lost === undefined || limitingRuleOf(lost) === undefined) return [];
    return coded(
      'RL_DECORATOR_NOT_INHERITED',
      `${describe(lost)} does not apply to ${nameOf(method)}, which overrides that method. Repeat the decorator ` +
        'there, or put @RateLimit() there for the default limits.',
    );
  });
}

function unroutedWarnings(handlers: readonly Method[], controllerMethods: readonly Method[]): Coded[] {
  const served = new Set([...controllerMethods, ...handlers.filter((it) => !isRoute(it))].flatMap(placesOf));
  return [...new Set(handlers.flatMap(placesOf))]
    .filter((place) => limitingRuleOf(place) && !served.has(place))
    .map((place) =>
      coded(
        'RL_MISPLACED_DECORATOR',
        `${describe(place)} limits nothing: its class has routes, but is not a controller of this app. List the class ` +
          "under a module's controllers.",
      ),
    );
}

/** Throws for a limit that nothing could enforce. Returns a warning for each decorator that applies to less than it seems to. */
export function checkDecorators(modules: ModulesContainer, config: ApplicationConfig): Coded[] {
  const handlers = methodsOf(everythingIn(modules)).filter(isHandler);
  checkEnforceable(modules, handlers);
  const controllerMethods = methodsOf(controllersIn(modules));
  return [
    ...rpcWarnings(controllerMethods),
    ...overrideWarnings(handlers),
    ...unroutedWarnings(handlers, controllerMethods),
    ...throttlerWarnings(handlers, config),
  ];
}
