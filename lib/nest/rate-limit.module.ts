import type { Server } from 'node:http';
import {
  ConfigurableModuleBuilder,
  Global,
  Inject,
  Logger,
  Module,
  type BeforeApplicationShutdown,
  type ConfigurableModuleAsyncOptions,
  type DynamicModule,
  type HttpServer,
  type OnApplicationBootstrap,
  type OnApplicationShutdown,
  type OnModuleInit,
  type Provider,
} from '@nestjs/common';
import {
  APP_FILTER,
  ApplicationConfig,
  HttpAdapterHost,
  LazyModuleLoader,
  ModuleRef,
  ModulesContainer,
} from '@nestjs/core';
import type { GraphqlDrivers, MercuriusHost } from '../adapters/graphql/driver.js';
import { GUARDS_ONLY, platformOf } from '../adapters/http/platforms.js';
import { watchArguments } from '../adapters/nest/arguments.js';
import { markOriginal } from '../adapters/nest/enhancers.js';
import { AppFilters } from '../adapters/nest/filters.js';
import { checkMessageName } from '../adapters/nest/gateways.js';
import { bindGuard, checkGuardOrder, hasGlobalGuard, runFirst } from '../adapters/nest/guards.js';
import { installHandlerWatch } from '../adapters/nest/handlers.js';
import { beforeRouting, onAdapter, screenUnhandled } from '../adapters/nest/http-adapter.js';
import { checkNest } from '../adapters/nest/internals.js';
import { checkModules } from '../adapters/nest/methods.js';
import { onModuleCors } from '../adapters/nest/middleware.js';
import { onGraphqlSchema, onGraphqlStart } from '../adapters/nest/resolvers.js';
import { checkRouteReading } from '../adapters/nest/routes.js';
import { coded } from '../core/codes.js';
import { configError } from '../core/validation.js';
import { checkRoutes } from '../routes/checks.js';
import type { Handler } from '../routes/route.js';
import { ConnectionLimits } from './connections.js';
import { checkDecorators } from './decorator-checks.js';
import { connectionHandlers, discoverHandlers, gatewayHandlers } from './discovery.js';
import { Engine } from './engine.js';
import { limitGateways } from './gateways.js';
import { IpThrottleGuard } from './ip-throttle.guard.js';
import { LateDecorators } from './late-decorators.js';
import { readSettings, type RateLimitOptions } from './options.js';
import { RateLimitExceptionFilter } from './rate-limit-exception.filter.js';
import { RateLimitException } from './rate-limit.exception.js';
import { RateLimitMiddleware } from './rate-limit.middleware.js';
import { RateLimiter } from './rate-limiter.service.js';
import { TokenThrottleGuard } from './token-throttle.guard.js';
import { SharedInNest } from './shared-class.js';

/** The class that `forRootAsync` takes as `useClass` or `useExisting`. */
export interface RateLimitOptionsFactory {
  createRateLimitOptions(): RateLimitOptions | Promise<RateLimitOptions>;
}

export type RateLimitAsyncOptions = ConfigurableModuleAsyncOptions<
  RateLimitOptions,
  'createRateLimitOptions'
>;

const { ConfigurableModuleClass, MODULE_OPTIONS_TOKEN } = new ConfigurableModuleBuilder<RateLimitOptions>()
  .setClassMethodName('forRoot')
  .setFactoryMethodName('createRateLimitOptions')
  .build();

const engineProvider: Provider = {
  provide: Engine,
  inject: [MODULE_OPTIONS_TOKEN, ModulesContainer, ApplicationConfig, ModuleRef],
  useFactory(
    options: RateLimitOptions,
    modules: ModulesContainer,
    config: ApplicationConfig,
    moduleRef: ModuleRef,
  ) {
    checkNest();
    checkRouteReading();
    const settings = readSettings(options);
    const filters = new AppFilters(RateLimitException, RateLimitExceptionFilter, config, modules, moduleRef);
    return new Engine(settings, new Logger('RateLimit'), () => discoverHandlers(modules, config), filters);
  },
};

/** A handler's own guards run after the global ones and its class's, so ours goes behind those. */
function guardLast({ type, callbacks }: Handler): void {
  bindGuard(type, TokenThrottleGuard.lastOfClass, 'last');
  for (const callback of callbacks) {
    markOriginal(callback);
    bindGuard(callback, TokenThrottleGuard.last, 'last');
  }
}

/** Import it once, in any module. It registers its own middleware and guards, and makes `RateLimiter` injectable everywhere. */
@SharedInNest('RateLimitModule')
@Global()
@Module({
  providers: [
    engineProvider,
    RateLimiter,
    RateLimitMiddleware,
    RateLimitExceptionFilter,
    { provide: APP_FILTER, useExisting: RateLimitExceptionFilter },
  ],
  exports: [Engine, RateLimiter, RateLimitMiddleware],
})
export class RateLimitModule
  extends ConfigurableModuleClass
  implements OnModuleInit, OnApplicationBootstrap, BeforeApplicationShutdown, OnApplicationShutdown
{
  private readonly checkAdapter: () => void;
  private readonly connections: ConnectionLimits;
  private readonly lateDecorators: LateDecorators;

  static override forRoot(options: RateLimitOptions = {}): DynamicModule {
    return super.forRoot(options);
  }

  static override forRootAsync(options: RateLimitAsyncOptions): DynamicModule {
    return super.forRootAsync(options);
  }

  constructor(
    @Inject(Engine) private readonly engine: Engine,
    @Inject(HttpAdapterHost) adapterHost: HttpAdapterHost,
    @Inject(ModulesContainer) private readonly modules: ModulesContainer,
    @Inject(ApplicationConfig) private readonly config: ApplicationConfig,
    @Inject(LazyModuleLoader) private readonly lazyModules: LazyModuleLoader,
  ) {
    super();
    checkModules(modules, Engine);
    if (hasGlobalGuard(config, IpThrottleGuard)) {
      throw configError(
        'RL_DUPLICATE_MODULE',
        'RateLimitModule is imported twice. Keep one forRoot() or forRootAsync(), and declare all policies in it.',
      );
    }
    const guard = new IpThrottleGuard(engine);
    runFirst(config, guard);
    const { policies, capacity } = engine.settings;
    if (capacity !== undefined || [...policies.values()].some(({ awaitsEnd }) => awaitsEnd))
      installHandlerWatch();

    const messages = gatewayHandlers(modules).filter(({ places }) => places.length > 0);
    messages.forEach(guardLast);
    for (const message of messages) checkMessageName(message, engine.reliances);
    if (messages.length > 0) limitGateways(messages, config, guard, engine.filters);
    const connections = connectionHandlers(modules);
    this.connections = new ConnectionLimits(connections, engine, modules, config);
    this.lateDecorators = new LateDecorators(modules, [...messages, ...connections], engine.limiter.notices);
    this.checkAdapter = onAdapter(adapterHost, (adapter) => {
      engine.platform = platformOf(adapter, engine.reliances);
      beforeRouting(adapter, engine.reliances, () => this.limitHttp(adapter));
    });
  }

  async onModuleInit(): Promise<void> {
    this.checkAdapter();
    await checkGuardOrder();
    for (const warning of checkDecorators(this.modules, this.config))
      this.engine.limiter.notices.warn(warning);
    // The app has no HTTP server, or a microservice or a test runs the hooks ahead of it.
    if (this.engine.graphql === undefined) this.limitHandlers(undefined);
    this.lateDecorators.watch(this.lazyModules);
    await this.engine.open();
  }

  onApplicationBootstrap(): void {
    this.engine.reliances.checkCalls();
  }

  async beforeApplicationShutdown(): Promise<void> {
    for (const feature of this.engine.features) await feature.drain?.();
  }

  /** Nest calls this after the server has closed, so requests in flight can still use the store. */
  onApplicationShutdown(): Promise<void> {
    this.lateDecorators.close();
    return this.engine.close();
  }

  /** What an app needs with or without an HTTP server. */
  private limitHandlers(adapter: HttpServer | undefined): GraphqlDrivers {
    const { engine } = this;
    const table = engine.fixTable();
    this.lateDecorators.planned(table.handlers);
    if (table.routes.some(({ needsEnd }) => needsEnd)) watchArguments(engine.reliances);
    table.handlers.filter(({ kind }) => kind !== 'message').forEach(guardLast);
    const graphql = engine.limitGraphql(adapter && this.mercuriusHostOf(adapter));
    onGraphqlSchema(this.modules, this.config, (schema, path) => graphql.watch(schema, path));
    return graphql;
  }

  private limitHttp(adapter: HttpServer): void {
    const { engine, modules } = this;
    const graphql = this.limitHandlers(adapter);
    const { table, gate, platform, settings, reliances } = engine;
    const warnings = [checkRoutes(table, settings), ...engine.features.map((it) => it.check?.(table) ?? [])];
    for (const warning of warnings.flat()) engine.log.warn(warning);
    this.connections.check(table);
    engine.filters.order(reliances);
    onGraphqlStart(modules, reliances, (options) => graphql.instrument(options));

    if (platform === GUARDS_ONLY) {
      engine.log.warn(
        coded(
          'RL_UNKNOWN_ADAPTER',
          `The HTTP adapter '${adapter.getType()}' is not fully supported: limits are only checked in guards, ` +
            'so middleware runs before every limit. Use the Express, Fastify or Node adapter, or keep middleware cheap.',
        ),
      );
    }
    engine.mountGate(adapter.getHttpServer() as Server | undefined);
    onModuleCors(modules, reliances, (cors) => gate.moduleCors.push(cors));
    screenUnhandled(adapter, platform, reliances, (...args) => gate.screen(...args));
  }

  private mercuriusHostOf(adapter: HttpServer): MercuriusHost | undefined {
    const { gate, platform } = this.engine;
    if (adapter.getType() !== 'fastify') return undefined;
    return {
      app: adapter.getInstance() as MercuriusHost['app'],
      requestAt(raw, url) {
        const request = gate.find(raw)?.request;
        return request && platform.currentPath(request) === url ? request : undefined;
      },
    };
  }
}
