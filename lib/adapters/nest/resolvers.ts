// @nestjs/graphql is read by the names that it uses, so that it need not be installed.
import type { ExecutionContext } from '@nestjs/common';
import type { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import type { Info, Schema } from '../../transports/graphql/schema.js';
import type { Route } from '../../routes/route.js';
import type { DriverOptions } from '../graphql/driver.js';
import { withImpliedTransport } from '../graphql/implied-transport.js';
import { rely, type Reliances } from '../reliance.js';
import { readMetadata } from './internals.js';
import { providerMethods, type Method, type NestHandler } from './methods.js';

export const GRAPHQL = '@nestjs/graphql';

interface Driver {
  start(options: DriverOptions): unknown;
  /** A gateway's gives none. */
  generateSchema?(options: unknown): Promise<Schema | null>;
}

interface GraphqlModule {
  readonly name: string;
  readonly options: { readonly path?: string; readonly useGlobalPrefix?: boolean } | undefined;
  readonly driver: Driver | undefined;
}

/** Each module of the app, with whichever of a GraphQLModule's properties it has. */
const candidatesIn = (modules: ModulesContainer): GraphqlModule[] =>
  Array.from(modules.values(), ({ providers, instance, metatype }) => ({
    name: metatype.name,
    options: providers.get('GqlModuleOptions')?.instance as GraphqlModule['options'],
    driver: (instance as { graphQlAdapter?: GraphqlModule['driver'] } | undefined)?.graphQlAdapter,
  }));

export function rootFieldOf({ type, methodName, callbacks: [callback] }: Method): string | undefined {
  const root =
    readMetadata<string>('graphql:resolver_type', callback) ??
    readMetadata<string>('graphql:resolver_type', type);
  if (root !== 'Query' && root !== 'Mutation' && root !== 'Subscription') return undefined;
  return `${root}.${readMetadata<string>('graphql:resolver_name', callback) ?? methodName}`;
}

const endpointsIn = (
  modules: ModulesContainer,
  config: ApplicationConfig,
): { path: string; driver: Driver }[] =>
  candidatesIn(modules).flatMap(({ options, driver }) => {
    if (!options || !driver) return [];
    const prefix = options.useGlobalPrefix ? config.getGlobalPrefix() : '';
    const path = `/${prefix}/${options.path ?? 'graphql'}`.replace(/\/+/g, '/').replace(/(?<=.)\/$/, '');
    return { path, driver };
  });

export function resolverHandlers(modules: ModulesContainer, config: ApplicationConfig): NestHandler[] {
  const paths = endpointsIn(modules, config).map(({ path }) => path);
  if (paths.length === 0) return [];
  return providerMethods(modules).flatMap((method): NestHandler[] => {
    const name = rootFieldOf(method);
    if (name === undefined) return [];
    const kind = name.startsWith('Subscription.') ? 'subscription' : 'field';
    return [{ kind, method: 'POST', paths, name, declared: { groups: [], routes: [name] }, ...method }];
  });
}

/** Shows `listener` each schema that is built, with the path of its endpoint. An app with no server builds them too. */
export function onGraphqlSchema(
  modules: ModulesContainer,
  config: ApplicationConfig,
  listener: (schema: Schema, path: string) => void,
): void {
  for (const { path, driver } of endpointsIn(modules, config)) {
    const generateSchema = driver.generateSchema?.bind(driver);
    if (generateSchema === undefined) continue;
    driver.generateSchema = async (options) => {
      const schema = await generateSchema(options);
      if (schema) listener(schema, path);
      return schema;
    };
  }
}

/** Lets `change` replace the options with which each GraphQL driver starts, when its schema has been built. */
export function onGraphqlStart(
  modules: ModulesContainer,
  reliances: Reliances,
  change: (options: DriverOptions) => DriverOptions,
): void {
  for (const { name, options, driver } of candidatesIn(modules)) {
    // An app may have a module of that name, or a provider with that token, of its own.
    if (!driver && !(options && name === 'GraphQLModule')) continue;
    rely(options, { on: GRAPHQL, that: "GraphQLModule provides its options as 'GqlModuleOptions'" });
    rely(driver, { on: GRAPHQL, that: 'GraphQLModule has its driver as graphQlAdapter' });
    const started = reliances.expectCall({ on: GRAPHQL, that: "GraphQLModule calls its driver's start()" });
    const start = driver.start?.bind(driver);
    driver.start = (given) => {
      started();
      return start(withImpliedTransport(driver, given, reliances, change));
    };
  }
}

/** Checks, as a resolver's guards run, that `route` is the root field which it serves, or that it serves none. */
export function checkResolver(
  context: ExecutionContext,
  route: Route | undefined,
  reliances: Reliances,
): void {
  const info = context.getArgByIndex<Info | undefined>(3);
  // Federation resolves references under a root field of its own.
  if (info?.path === undefined || info.path.prev !== undefined || info.fieldName === '_entities') return;
  if (route === undefined) {
    const isFieldResolver = readMetadata('graphql:resolve_property', context.getHandler());
    reliances.check(false, {
      on: GRAPHQL,
      that: `the resolver of the root field '${info.fieldName}' has the metadata of @Query, @Mutation or @Subscription`,
      lesserLoss: isFieldResolver ? 'It has that of @ResolveField, which is never limited' : undefined,
    });
  } else if (route.exemption === undefined && !route.name.endsWith(`.${info.fieldName}`)) {
    // The schema is searched by that name for the function that shows when the field ends.
    reliances.check(false, {
      on: GRAPHQL,
      that: `the metadata of the resolver ${route.name} has the name of its field in the schema`,
      lesserLoss: route.needsEnd ? undefined : 'maxGraphqlFields does not count that field',
    });
  }
}
