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
import { RateLimitConfigError } from '../core/validation.js';
import { Engine } from './engine.js';
import { FieldCap } from '../graphql/field-cap.js';
import { rawOf, type HttpRequest } from '../core/http.js';
import { GUARDS_ONLY, platformOf } from '../adapters/http/platforms.js';
import { isCors } from '../request/platform.js';
import { readSettings, type RateLimitOptions } from './options.js';
import { checkRoutes } from '../routes/checks.js';
import type { Handler } from '../routes/route.js';
import { checkDecorators, discoverHandlers, gatewayHandlers } from '../adapters/nest/discovery.js';
import { answerAtGate, orderFilters } from './filters.js';
import { limitGateways } from './gateways.js';
import { IpThrottleGuard } from './ip-throttle.guard.js';
import {
  aroundRoutes,
  beforeRouting,
  bind,
  markOriginal,
  onAdapter,
  onGraphqlStart,
  onModuleMiddleware,
  onReply,
  runFirst,
  screenUnhandled,
} from '../adapters/nest/hooks.js';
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
    const answer = answerAtGate(config, modules, moduleRef, settings.contract);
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
    const { gate, platform, settings } = engine;
    const table = engine.fixTable();
    checkRoutes(table, settings).forEach((warning) => engine.log.warn(warning));
    table.handlers.filter(({ kind }) => kind !== 'message').forEach(guardLast);
    orderFilters(this.config, modules);

    const fields = table.routes.filter(
      ({ handler }) => handler?.kind === 'field' || handler?.kind === 'subscription',
    );
    const cap = new FieldCap(fields, settings.maxGraphqlFields, engine.limiter.switches);
    onGraphqlStart(modules, (options) =>
      engine.graphql.instrument(options, fields, cap, adapter.getInstance()),
    );

    if (platform === GUARDS_ONLY) {
      engine.log.warn(
        `There is no gate for the adapter '${adapter.getType()}', so middleware runs before every limit.`,
      );
    }
    this.holdSlots(adapter);
    gate.mount(adapter.getHttpServer() as Server | undefined);
    onModuleMiddleware(modules, (middleware) => isCors(middleware) && gate.moduleCors.push(middleware));
    screenUnhandled(adapter, platform, (...args) => gate.screen(...args));
  }

  /** Where anything counts what is under way, the limiter has to know when a handler has returned. */
  private holdSlots(adapter: HttpServer): void {
    const { gate, settings, table } = this.engine;
    const counts = [...settings.policies.values()].some(({ meter }) => meter === 'concurrency');
    if (!counts && settings.maxInFlight === undefined) return;
    const byHand = new Set(
      table.handlers.flatMap(({ takesResponse, callbacks }) => (takesResponse ? callbacks : [])),
    );
    aroundRoutes(adapter, (callback, run, request, response) =>
      gate
        .arrivalOf(request, response)
        .call.lifetime!.during(run, byHand.has(callback) ? 'by-hand' : 'on-return'),
    );
    onReply(adapter, (response) =>
      gate.find(rawOf(response).req as HttpRequest)?.call.reservation.freeCapacity(),
    );
  }
}
