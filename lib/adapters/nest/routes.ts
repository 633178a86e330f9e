import {
  Controller,
  RequestMethod,
  Res,
  Sse,
  Version as VersionDecorator,
  VERSION_NEUTRAL,
  VersioningType,
  type Type,
  type VersioningOptions,
} from '@nestjs/common';
import { ApplicationConfig, ModulesContainer, RouterModule } from '@nestjs/core';
import { constraintsOf } from '../http/constraints.js';
import { tryOut } from '../reliance.js';
import { CORE, keys, parameters, paths, readMetadata } from './internals.js';
import { methodsOf, type Method, type NestHandler } from './methods.js';

type Version = VersioningOptions['defaultVersion'];

/** What a request needs besides its path to reach a handler. */
function conditionOf({ listedType, callbacks }: Method, version: Version): string | undefined {
  const listed = (label: string, value: unknown): string | undefined =>
    value === undefined ? undefined : `${label} ${[value].flat().map(String).join(' or ')}`;
  const conditions = [
    listed('version', version === VERSION_NEUTRAL ? undefined : version),
    listed('host', readMetadata(keys.HOST_METADATA, listedType)),
    listed('constraints', JSON.stringify(constraintsOf(callbacks[0]!))),
  ];
  return conditions.filter(Boolean).join(', ') || undefined;
}

const pathsOf = (target: object | undefined): string[] =>
  [readMetadata<string | string[]>(keys.PATH_METADATA, target) ?? []]
    .flat()
    .map((path) => path.replace(/^\/?/, '/'));

const modulePathOf = (modules: ModulesContainer, module: Type): string | undefined =>
  readMetadata(keys.MODULE_PATH + modules.applicationId, module) ?? readMetadata(keys.MODULE_PATH, module);

function takesResponse({ type, methodName }: Method): boolean {
  const declared = (Reflect.getMetadata(keys.ROUTE_ARGS_METADATA, type, methodName) ?? {}) as object;
  return Object.keys(declared).some((key) => key.startsWith(`${parameters.RouteParamtypes.RESPONSE}:`));
}

/** With one slash between segments, and without the names of parameters. */
const plainPath = (...parts: string[]): string =>
  `/${parts.join('/').split('/').filter(Boolean).join('/')}`.replace(/([:*])\w+/g, '$1');

/** Stored budgets are found by these strings, so their form must not change. */
function declaredOf(method: Method, modulePath = '', verb: string): NestHandler['declared'] {
  const { listedType, callbacks } = method;
  const [callback] = callbacks;
  const valuesOf = (key: string, target?: object): string[] | undefined => {
    const values = [readMetadata<string | symbol | RegExp | unknown[]>(key, target) ?? []].flat();
    return values.length === 0 ? undefined : values.map(String);
  };
  const controllerVersions = valuesOf(keys.VERSION_METADATA, listedType) ?? [''];
  const variants = (paths: string[], versions: string[]): string[] =>
    paths.flatMap((path) =>
      versions.flatMap((version) =>
        (valuesOf(keys.HOST_METADATA, listedType) ?? ['']).map((host) =>
          JSON.stringify([path, version, host]),
        ),
      ),
    );
  const controllerPaths = pathsOf(listedType).map((path) => plainPath(modulePath, path));
  const routePaths = controllerPaths.flatMap((start) =>
    pathsOf(callback).map((end) => plainPath(start, end)),
  );
  const constraints = JSON.stringify(constraintsOf(callback!)) ?? '';
  return {
    groups: variants(controllerPaths, controllerVersions).map((it) => `controller ${it}`),
    routes: variants(routePaths, valuesOf(keys.VERSION_METADATA, callback) ?? controllerVersions).map(
      (it) => `${verb} ${it}${constraints}`,
    ),
  };
}

export const isRoute = ({ callbacks }: Method): boolean =>
  readMetadata(keys.METHOD_METADATA, callbacks[0]) !== undefined;

/** The paths are worked out by Nest's own factory, from what its router gives that factory. */
function handlerOf(method: Method, modulePath: string | undefined, config: ApplicationConfig): NestHandler {
  const factory = new paths.RoutePathFactory(config);
  const versioningOptions = config.getVersioning();
  const [callback] = method.callbacks;
  const requestMethod = readMetadata<RequestMethod>(keys.METHOD_METADATA, callback)!;
  const common: Parameters<typeof factory.create>[0] = {
    globalPrefix: config.getGlobalPrefix().replace(/^(?=[^/])/, '/'),
    modulePath,
    versioningOptions,
    controllerVersion:
      versioningOptions &&
      (readMetadata<Version>(keys.VERSION_METADATA, method.listedType) ?? versioningOptions.defaultVersion),
    methodVersion: readMetadata<Version>(keys.VERSION_METADATA, callback),
  };
  const isFiltered = versioningOptions && versioningOptions.type !== VersioningType.URI;
  return {
    kind: 'request',
    method: RequestMethod[requestMethod],
    paths: pathsOf(method.listedType).flatMap((ctrlPath) =>
      pathsOf(callback).flatMap((methodPath) =>
        factory.create({ ...common, ctrlPath, methodPath }, requestMethod),
      ),
    ),
    declared: declaredOf(method, modulePath, RequestMethod[requestMethod]),
    takesResponse: takesResponse(method),
    streamsEvents: readMetadata<boolean>(keys.SSE_METADATA, callback),
    condition: conditionOf(method, isFiltered ? factory.getVersion(common) : undefined),
    ...method,
  };
}

export const routeHandlers = (modules: ModulesContainer, config: ApplicationConfig): NestHandler[] =>
  [...modules.values()].flatMap(({ controllers, metatype }) =>
    methodsOf(controllers.values())
      .filter(isRoute)
      .map((method) => handlerOf(method, modulePathOf(modules, metatype), config))
      .filter((handler) => handler.paths.length > 0),
  );

/** Declares a route with Nest's public decorators, in no app, and reads it back. */
export function checkRouteReading(): void {
  tryOut({ on: CORE, that: 'a route can be read from the metadata of its decorators' }, () => {
    @Controller({ path: 'controller', host: 'host' })
    class Probe {
      @Sse('method')
      @VersionDecorator('1')
      handle(@Res() response: unknown): unknown {
        return response;
      }
    }
    const modules = new ModulesContainer();
    new RouterModule(modules, [{ path: 'module', module: Probe }]);
    const config = new ApplicationConfig();
    config.setGlobalPrefix('prefix');
    config.enableVersioning({ type: VersioningType.URI });

    const [method] = methodsOf([{ instance: new Probe() }]);
    const read = handlerOf(method!, modulePathOf(modules, Probe), config);
    return (
      `${read.method} ${read.paths.join()}` === 'GET /prefix/v1/module/controller/method' &&
      read.condition === 'host host' &&
      read.takesResponse === true &&
      read.streamsEvents === true
    );
  });
}
