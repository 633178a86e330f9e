import {
  RequestMethod,
  VERSION_NEUTRAL,
  VersioningType,
  type Type,
  type VersioningOptions,
} from '@nestjs/common';
import {
  HOST_METADATA,
  METHOD_METADATA,
  MODULE_PATH,
  PATH_METADATA,
  ROUTE_ARGS_METADATA,
  SSE_METADATA,
  VERSION_METADATA,
} from '@nestjs/common/constants.js';
import { RouteParamtypes } from '@nestjs/common/enums/route-paramtypes.enum.js';
import { MetadataScanner, type ApplicationConfig, type ModulesContainer } from '@nestjs/core';
import { RoutePathFactory } from '@nestjs/core/router/route-path-factory.js';
import { RateLimitConfigError } from '../../core/validation.js';
import { placesOf } from '../../nest/rate-limit.decorator.js';
import type { Place } from '../../routes/places.js';
import type { Handler } from '../../routes/route.js';
import type { DriverOptions } from '../graphql/driver.js';

type Method = Pick<Handler, 'methodName' | 'callbacks' | 'places'> & { readonly type: Type };
type Version = VersioningOptions['defaultVersion'];

export const readMetadata = <T>(key: string, target: object | undefined): T | undefined =>
  target && (Reflect.getMetadata(key, target) as T | undefined);

function methodsOf(wrappers: Iterable<{ instance: unknown }>): Method[] {
  const scanner = new MetadataScanner();
  // An alias provides an instance a second time.
  return [...new Set(Array.from(wrappers, ({ instance }) => instance))].flatMap((instance) => {
    const prototype = typeof instance === 'object' && instance !== null && Reflect.getPrototypeOf(instance);
    if (!prototype) return [];
    const type = prototype.constructor as Type;
    return scanner.getAllMethodNames(prototype).map((methodName) => {
      const own: unknown = Reflect.getOwnPropertyDescriptor(instance, methodName)?.value;
      const callbacks = [
        Reflect.get(prototype, methodName) as object,
        ...(typeof own === 'function' ? [own] : []),
      ];
      return { type, methodName, callbacks, places: placesOf(type, methodName) };
    });
  });
}

const providerMethods = (modules: ModulesContainer): Method[] =>
  methodsOf([...modules.values()].flatMap(({ providers }) => [...providers.values()]));

/** What a request needs besides its path to reach a handler. */
function conditionOf({ type, callbacks }: Method, version: Version): string | undefined {
  const listed = (label: string, value: unknown): string | undefined =>
    value === undefined ? undefined : `${label} ${[value].flat().map(String).join(' or ')}`;
  const conditions = [
    listed('version', version === VERSION_NEUTRAL ? undefined : version),
    listed('host', readMetadata(HOST_METADATA, type)),
    listed('constraints', JSON.stringify(readMetadata('__fastify_route_constraints__', callbacks[0]))),
  ];
  return conditions.filter(Boolean).join(', ') || undefined;
}

/** The paths are worked out by Nest's own factory, from what its router gives that factory. */
function httpHandlers(modules: ModulesContainer, config: ApplicationConfig): Handler[] {
  const factory = new RoutePathFactory(config);
  const versioningOptions = config.getVersioning();
  const pathsOf = (target: object | undefined): string[] =>
    [readMetadata<string | string[]>(PATH_METADATA, target) ?? []]
      .flat()
      .map((path) => path.replace(/^\/?/, '/'));

  return [...modules.values()].flatMap(({ controllers, metatype }) =>
    methodsOf(controllers.values()).flatMap((method): Handler[] => {
      const [callback] = method.callbacks;
      const requestMethod = readMetadata<RequestMethod>(METHOD_METADATA, callback);
      if (requestMethod === undefined) return [];
      const common: Parameters<RoutePathFactory['create']>[0] = {
        globalPrefix: config.getGlobalPrefix().replace(/^(?=[^/])/, '/'),
        modulePath:
          readMetadata<string>(MODULE_PATH + modules.applicationId, metatype) ??
          readMetadata<string>(MODULE_PATH, metatype),
        versioningOptions,
        controllerVersion:
          versioningOptions &&
          (readMetadata<Version>(VERSION_METADATA, method.type) ?? versioningOptions.defaultVersion),
        methodVersion: readMetadata<Version>(VERSION_METADATA, callback),
      };
      const paths = pathsOf(method.type).flatMap((ctrlPath) =>
        pathsOf(callback).flatMap((methodPath) =>
          factory.create({ ...common, ctrlPath, methodPath }, requestMethod),
        ),
      );
      const parameters = (Reflect.getMetadata(ROUTE_ARGS_METADATA, method.type, method.methodName) ??
        {}) as object;
      const takesResponse = Object.keys(parameters).some((key) =>
        key.startsWith(`${RouteParamtypes.RESPONSE}:`),
      );
      const streamsEvents = readMetadata<boolean>(SSE_METADATA, callback);
      const isFiltered = versioningOptions && versioningOptions.type !== VersioningType.URI;
      const condition = conditionOf(method, isFiltered ? factory.getVersion(common) : undefined);
      return paths.length === 0
        ? []
        : [
            {
              kind: 'request',
              method: RequestMethod[requestMethod],
              paths,
              takesResponse,
              streamsEvents,
              condition,
              ...method,
            },
          ];
    }),
  );
}

interface GraphqlModule {
  readonly options: { readonly path?: string; readonly useGlobalPrefix?: boolean };
  readonly driver: { start(options: DriverOptions): unknown };
}

// What follows reads @nestjs/graphql and @nestjs/websockets by the names that they use, so that they need not be installed.

export function graphqlModulesOf(modules: ModulesContainer): GraphqlModule[] {
  return [...modules.values()].flatMap(({ providers, instance }) => {
    const options = providers.get('GqlModuleOptions')?.instance as GraphqlModule['options'] | undefined;
    const driver = (instance as { graphQlAdapter?: GraphqlModule['driver'] } | undefined)?.graphQlAdapter;
    return options && driver ? { options, driver } : [];
  });
}

function rootFieldOf({ type, methodName, callbacks: [callback] }: Method): string | undefined {
  const root =
    readMetadata<string>('graphql:resolver_type', callback) ??
    readMetadata<string>('graphql:resolver_type', type);
  if (root !== 'Query' && root !== 'Mutation' && root !== 'Subscription') return undefined;
  return `${root}.${readMetadata<string>('graphql:resolver_name', callback) ?? methodName}`;
}

function graphqlHandlers(modules: ModulesContainer, config: ApplicationConfig): Handler[] {
  const paths = graphqlModulesOf(modules).map(({ options }) => {
    const prefix = options.useGlobalPrefix ? config.getGlobalPrefix() : '';
    return `/${prefix}/${options.path ?? 'graphql'}`.replace(/\/+/g, '/').replace(/(?<=.)\/$/, '');
  });
  if (paths.length === 0) return [];
  return providerMethods(modules).flatMap((method): Handler[] => {
    const name = rootFieldOf(method);
    if (name === undefined) return [];
    return [
      {
        kind: name.startsWith('Subscription.') ? 'subscription' : 'field',
        method: 'POST',
        paths,
        name,
        ...method,
      },
    ];
  });
}

const isMessageHandler = ({ type, callbacks }: Method): boolean =>
  Boolean(
    readMetadata('websockets:is_gateway', type) && readMetadata('websockets:message_mapping', callbacks[0]),
  );

export function gatewayHandlers(modules: ModulesContainer): Handler[] {
  return providerMethods(modules)
    .filter(isMessageHandler)
    .map((method) => {
      const name = `Message.${String(readMetadata<string>('message', method.callbacks[0]))}`;
      return { kind: 'message', method: 'MESSAGE', paths: [''], name, ...method };
    });
}

export function discoverHandlers(modules: ModulesContainer, config: ApplicationConfig): Handler[] {
  return [...httpHandlers(modules, config), ...graphqlHandlers(modules, config), ...gatewayHandlers(modules)];
}

/** A limit that nothing would enforce stops the start. */
export function checkDecorators(modules: ModulesContainer): void {
  const methods = methodsOf(
    [...modules.values()].flatMap((it) => [...it.controllers.values(), ...it.providers.values()]),
  );
  const isHandler = (method: Method): boolean =>
    readMetadata(METHOD_METADATA, method.callbacks[0]) !== undefined ||
    rootFieldOf(method) !== undefined ||
    isMessageHandler(method);
  const enforced = new Set<Place>(methods.filter(isHandler).flatMap(({ places }) => places));

  for (const place of methods.flatMap(({ places }) => places)) {
    const rule = place.rules.find(({ decorator }) => decorator !== 'SkipRateLimit');
    if (rule === undefined || enforced.has(place)) continue;
    throw new RateLimitConfigError(
      `@${rule.decorator} on ${place.name} cannot be enforced: it works on routes, GraphQL root fields and gateway ` +
        'messages. Remove it, and call RateLimiter.consume() in the method instead.',
    );
  }
}
