import type { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import { isMessageHandler, messageHandlers, WEBSOCKETS } from '../adapters/nest/gateways.js';
import { allMethods, type Method, type NestHandler } from '../adapters/nest/methods.js';
import { GRAPHQL, resolverHandlers, rootFieldOf } from '../adapters/nest/resolvers.js';
import { isRoute, routeHandlers } from '../adapters/nest/routes.js';
import { installedOf } from '../adapters/versions.js';
import { RateLimitConfigError } from '../core/validation.js';
import type { Place } from '../routes/places.js';
import type { Handler } from '../routes/route.js';
import { placesOf } from './rate-limit.decorator.js';

const placesOn = ({ type, methodName }: Method): Place[] => placesOf(type, methodName);

const withPlaces = (handler: NestHandler): Handler => ({ ...handler, places: placesOn(handler) });

export const gatewayHandlers = (modules: ModulesContainer): Handler[] =>
  messageHandlers(modules).map(withPlaces);

export const discoverHandlers = (modules: ModulesContainer, config: ApplicationConfig): Handler[] =>
  [...routeHandlers(modules, config), ...resolverHandlers(modules, config), ...messageHandlers(modules)].map(
    withPlaces,
  );

const isHandler = (method: Method): boolean =>
  isRoute(method) || rootFieldOf(method) !== undefined || isMessageHandler(method);

/** A limit that nothing would enforce stops the start. */
export function checkDecorators(modules: ModulesContainer): void {
  const methods = allMethods(modules);
  const enforced = new Set(methods.filter(isHandler).flatMap(placesOn));

  for (const place of methods.flatMap(placesOn)) {
    const rule = place.rules.find(({ decorator }) => decorator !== 'SkipRateLimit');
    if (rule === undefined || enforced.has(place)) continue;
    const readers = installedOf([GRAPHQL, WEBSOCKETS]).join(' or ') || `${GRAPHQL} or ${WEBSOCKETS}`;
    throw new RateLimitConfigError(
      `@${rule.decorator} on ${place.name} cannot be enforced: it works on routes, GraphQL root fields and gateway ` +
        'messages. Remove it, and call RateLimiter.consume() in the method instead. If it is on one of those, the ' +
        `limiter cannot read the metadata of ${readers}: update nestjs-scoped-rate-limit.`,
    );
  }
}
