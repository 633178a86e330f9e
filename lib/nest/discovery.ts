import { RequestMethod, type Type, type VersioningOptions } from '@nestjs/common';
import {
  METHOD_METADATA,
  MODULE_PATH,
  PATH_METADATA,
  ROUTE_ARGS_METADATA,
  VERSION_METADATA,
} from '@nestjs/common/constants.js';
import { RouteParamtypes } from '@nestjs/common/enums/route-paramtypes.enum.js';
import { MetadataScanner, type ApplicationConfig, type ModulesContainer } from '@nestjs/core';
import { RoutePathFactory } from '@nestjs/core/router/route-path-factory.js';

/** A method that serves HTTP requests or a GraphQL root field. */
export interface Handler {
  readonly type: Type;
  readonly methodName: string;
  /** The functions by which Nest may know it: the prototype's, and the instance's if it has its own. */
  readonly callbacks: readonly object[];
  /** The HTTP method, or `'ALL'`. */
  readonly method: string;
  /** With the global prefix, the URI version and the module's path. */
  readonly paths: readonly string[];
  /** Whether it has a `@Res()` parameter, with which it may write to Node's response directly. */
  readonly takesResponse?: boolean;
  /** `'Query.orders'` for a resolver. */
  readonly field?: string;
}

type Method = Pick<Handler, 'type' | 'methodName' | 'callbacks'>;
type Version = VersioningOptions['defaultVersion'];

const read = <T>(key: string, target: object | undefined): T | undefined =>
  target && (Reflect.getMetadata(key, target) as T | undefined);

function methodsOf(wrappers: Iterable<{ instance: unknown }>): Method[] {
  const scanner = new MetadataScanner();
  return [...wrappers].flatMap(({ instance }) => {
    const prototype = typeof instance === 'object' && instance !== null && Reflect.getPrototypeOf(instance);
    if (!prototype) return [];
    return scanner.getAllMethodNames(prototype).map((methodName) => {
      const own: unknown = Reflect.getOwnPropertyDescriptor(instance, methodName)?.value;
      const callbacks = [
        Reflect.get(prototype, methodName) as object,
        ...(typeof own === 'function' ? [own] : []),
      ];
      return { type: prototype.constructor as Type, methodName, callbacks };
    });
  });
}

/** The paths are worked out by Nest's own factory, from what its router gives that factory. */
function httpHandlers(modules: ModulesContainer, config: ApplicationConfig): Handler[] {
  const factory = new RoutePathFactory(config);
  const versioningOptions = config.getVersioning();
  const pathsOf = (target: object | undefined): string[] =>
    [read<string | string[]>(PATH_METADATA, target) ?? []].flat().map((path) => path.replace(/^\/?/, '/'));

  return [...modules.values()].flatMap(({ controllers, metatype }) =>
    methodsOf(controllers.values()).flatMap((method) => {
      const [callback] = method.callbacks;
      const requestMethod = read<RequestMethod>(METHOD_METADATA, callback);
      if (requestMethod === undefined) return [];
      const common: Parameters<RoutePathFactory['create']>[0] = {
        globalPrefix: config.getGlobalPrefix().replace(/^(?=[^/])/, '/'),
        modulePath:
          read<string>(MODULE_PATH + modules.applicationId, metatype) ?? read<string>(MODULE_PATH, metatype),
        versioningOptions,
        controllerVersion:
          versioningOptions &&
          (read<Version>(VERSION_METADATA, method.type) ?? versioningOptions.defaultVersion),
        methodVersion: read<Version>(VERSION_METADATA, callback),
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
      return paths.length === 0
        ? []
        : { method: RequestMethod[requestMethod], paths, takesResponse, ...method };
    }),
  );
}

/** Read by the names that @nestjs/graphql gives its metadata and options, so that it need not be installed. */
function graphqlHandlers(modules: ModulesContainer, config: ApplicationConfig): Handler[] {
  const all = [...modules.values()];
  const paths = all.flatMap(({ providers }) => {
    const options = providers.get('GqlModuleOptions')?.instance as {
      path?: string;
      useGlobalPrefix?: boolean;
    };
    if (!options) return [];
    const prefix = options.useGlobalPrefix ? config.getGlobalPrefix() : '';
    return `/${prefix}/${options.path ?? 'graphql'}`.replace(/\/+/g, '/').replace(/(?<=.)\/$/, '');
  });
  if (paths.length === 0) return [];

  return methodsOf(all.flatMap(({ providers }) => [...providers.values()])).flatMap((method) => {
    const [callback] = method.callbacks;
    const root = read<string>('graphql:resolver_type', callback);
    if (root !== 'Query' && root !== 'Mutation') return [];
    const field = `${root}.${read<string>('graphql:resolver_name', callback) ?? method.methodName}`;
    return { method: 'POST', paths, field, ...method };
  });
}

export function discoverHandlers(modules: ModulesContainer, config: ApplicationConfig): Handler[] {
  return [...httpHandlers(modules, config), ...graphqlHandlers(modules, config)];
}
