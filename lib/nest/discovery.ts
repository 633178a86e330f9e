import type { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import { connectionHooks, isMessageHandler, messageHandlers, WEBSOCKETS } from '../adapters/nest/gateways.js';
import { allMethods, type Method, type NestHandler } from '../adapters/nest/methods.js';
import { GRAPHQL, resolverHandlers, rootFieldOf } from '../adapters/nest/resolvers.js';
import { isRoute, routeHandlers } from '../adapters/nest/routes.js';
import { installedOf } from '../adapters/versions.js';
import { RateLimitConfigError } from '../core/validation.js';
import type { Place, Rule } from '../routes/places.js';
import type { Handler } from '../routes/route.js';
import { placesOf } from './rate-limit.decorator.js';

const placesOn = ({ type, methodName }: Method): Place[] => placesOf(type, methodName);

const limitingRuleOf = ({ rules }: Place): Rule | undefined =>
  rules.find(({ decorator }) => decorator !== 'SkipRateLimit');

const withPlaces = (handler: NestHandler): Handler => ({ ...handler, places: placesOn(handler) });

export const gatewayHandlers = (modules: ModulesContainer): Handler[] =>
  messageHandlers(modules).map(withPlaces);

/** Only the method's own decorators count: those of the class are for the gateway's messages. */
export const connectionHandlers = (modules: ModulesContainer): Handler[] =>
  connectionHooks(modules)
    .map((hook) => ({ ...hook, places: placesOn(hook).slice(placesOf(hook.type).length) }))
    .filter(({ places }) => places.some(limitingRuleOf));

export const discoverHandlers = (modules: ModulesContainer, config: ApplicationConfig): Handler[] => [
  ...[...routeHandlers(modules, config), ...resolverHandlers(modules, config)].map(withPlaces),
  ...gatewayHandlers(modules),
  ...connectionHandlers(modules),
];

const isHandler = (method: Method): boolean =>
  isRoute(method) || rootFieldOf(method) !== undefined || isMessageHandler(method);

/** A limit that nothing would enforce stops the start. */
export function checkDecorators(modules: ModulesContainer): void {
  const methods = allMethods(modules);
  const enforced = new Set([
    ...methods.filter(isHandler).flatMap(placesOn),
    ...connectionHandlers(modules).flatMap(({ places }) => places),
  ]);

  for (const place of methods.flatMap(placesOn)) {
    const rule = limitingRuleOf(place);
    if (rule === undefined || enforced.has(place)) continue;
    const readers = installedOf([GRAPHQL, WEBSOCKETS]).join(' or ') || `${GRAPHQL} or ${WEBSOCKETS}`;
    throw new RateLimitConfigError(
      `@${rule.decorator} on ${place.name} cannot be enforced: it works on routes, GraphQL root fields, gateway ` +
        "messages and a gateway's handleConnection. Remove it, and call RateLimiter.consume() in the method instead. " +
        `If it is on one of those, the limiter cannot read the metadata of ${readers}: update nestjs-scoped-rate-limit.`,
    );
  }
}
