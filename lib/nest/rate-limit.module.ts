import type { Server } from 'node:http';
import {
  ConfigurableModuleBuilder,
  Global,
  Inject,
  Logger,
  Module,
  type ConfigurableModuleAsyncOptions,
  type DynamicModule,
  type HttpServer,
  type OnApplicationShutdown,
  type OnModuleInit,
  type Provider,
} from '@nestjs/common';
import { GUARDS_METADATA } from '@nestjs/common/constants.js';
import { APP_FILTER, ApplicationConfig, HttpAdapterHost, ModuleRef, ModulesContainer } from '@nestjs/core';
import type { MercuriusHost } from '../adapters/graphql/driver.js';
import { GUARDS_ONLY, platformOf } from '../adapters/http/platforms.js';
import { checkDecorators, discoverHandlers, gatewayHandlers } from '../adapters/nest/discovery.js';
import { installHandlerWatch } from '../adapters/nest/handlers.js';
import {
  beforeRouting,
  bind,
  markOriginal,
  onAdapter,
  onGraphqlStart,
  onModuleMiddleware,
  runFirst,
  screenUnhandled,
} from '../adapters/nest/hooks.js';
import { RateLimitConfigError } from '../core/validation.js';
import { awaitsEnd } from '../policy/policy.js';
import { isCors } from '../request/platform.js';
import { checkRoutes } from '../routes/checks.js';
import type { Handler } from '../routes/route.js';
import { Engine } from './engine.js';
import { answerAtGate, orderFilters } from './filters.js';
import { limitGateways } from './gateways.js';
import { IpThrottleGuard } from './ip-throttle.guard.js';
import { readSettings, type RateLimitOptions } from './options.js';
import { RateLimitExceptionFilter } from './rate-limit-exception.filter.js';
import { RateLimitMiddleware } from './rate-limit.middleware.js';
import { RateLimiter } from './rate-limiter.service.js';
import { TokenThrottleGuard } from './token-throttle.guard.js';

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
    const settings = readSettings(options);
    const answer = answerAtGate(config, modules, moduleRef);
    return new Engine(settings, new Logger('RateLimit'), () => discoverHandlers(modules, config), answer);
  },
};

/** A handler's own guards run after the global ones and its class's, so ours goes behind those. */
function guardLast({ type, callbacks }: Handler): void {
  bind(GUARDS_METADATA, type, TokenThrottleGuard.lastOfClass, 'last');
  for (const callback of callbacks) {
    markOriginal(callback);
    bind(GUARDS_METADATA, callback, TokenThrottleGuard.last, 'last');
  }
}

/** Import it once, anywhere: it mounts its gate and binds its guards, and `RateLimiter` is injectable in every module. */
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
export class RateLimitModule extends ConfigurableModuleClass implements OnModuleInit, OnApplicationShutdown {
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
  ) {
    super();
    if (config.getGlobalGuards().some((guard) => guard instanceof IpThrottleGuard)) {
      throw new RateLimitConfigError(
        'RateLimitModule is imported twice. Keep one forRoot() or forRootAsync(), and declare all policies in it.',
      );
    }
    const guard = new IpThrottleGuard(engine);
    runFirst(config, guard);
    const { policies, maxInFlight } = engine.settings;
    if (maxInFlight !== undefined || [...policies.values()].some(awaitsEnd)) installHandlerWatch();

    const messages = gatewayHandlers(modules).filter(({ places }) => places.length > 0);
    messages.forEach(guardLast);
    if (messages.length > 0) limitGateways(messages, config, guard);
    onAdapter(adapterHost, (adapter) => {
      engine.platform = platformOf(adapter);
      beforeRouting(adapter, () => this.limitHttp(adapter));
    });
  }

  async onModuleInit(): Promise<void> {
    checkDecorators(this.modules);
    this.engine.fixTable();
    await this.engine.open();
  }

  /** It comes after the server has closed, so requests under way still have their store. */
  onApplicationShutdown(): Promise<void> {
    return this.engine.close();
  }

  private limitHttp(adapter: HttpServer): void {
    const { engine, modules } = this;
    const table = engine.fixTable();
    const { gate, platform, settings } = engine;
    checkRoutes(table, settings).forEach((warning) => engine.log.warn(warning));
    table.handlers.filter(({ kind }) => kind !== 'message').forEach(guardLast);
    orderFilters(this.config, modules);

    const graphql = engine.limitGraphql(this.mercuriusHostOf(adapter));
    onGraphqlStart(modules, (options) => graphql.instrument(options));

    if (platform === GUARDS_ONLY) {
      engine.log.warn(
        `There is no gate for the adapter '${adapter.getType()}', so middleware runs before every limit.`,
      );
    }
    gate.mount(adapter.getHttpServer() as Server | undefined, settings.gate);
    onModuleMiddleware(modules, (middleware) => isCors(middleware) && gate.moduleCors.push(middleware));
    screenUnhandled(adapter, platform, (...args) => gate.screen(...args));
  }

  private mercuriusHostOf(adapter: HttpServer): MercuriusHost | undefined {
    const { gate, platform } = this.engine;
    if (adapter.getType() !== 'fastify') return undefined;
    return {
      app: adapter.getInstance() as MercuriusHost['app'],
      requestAt(raw, url) {
        const request = gate.find(raw)?.call.request;
        return request && platform.currentPath(request) === url ? request : undefined;
      },
    };
  }
}
