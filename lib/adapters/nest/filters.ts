import type { ArgumentsHost, ExceptionFilter, Type } from '@nestjs/common';
import {
  ContextIdFactory,
  type ApplicationConfig,
  type ModuleRef,
  type ModulesContainer,
} from '@nestjs/core';
import type { Handler } from '../../routes/route.js';
import type { Reliances } from '../reliance.js';
import { bind } from './enhancers.js';
import { CORE, hosts, keys, readMetadata } from './internals.js';

type Filter = ExceptionFilter | Type<ExceptionFilter>;
type Wrapper = ReturnType<ApplicationConfig['getGlobalRequestFilters']>[number];

/** A filter, or the function that builds a request-scoped or transient one for a request. */
export type FoundFilter = ExceptionFilter | ((request: object) => Promise<ExceptionFilter>);

const classOf = (filter: object): object => (typeof filter === 'function' ? filter : filter.constructor);

export const argumentsHostOf = (args: unknown[]): ArgumentsHost => new hosts.ExecutionContextHost(args);

export function bindFilter(callback: object, filter: ExceptionFilter): void {
  bind(keys.EXCEPTION_FILTERS_METADATA, callback, filter, 'last');
}

/** An app's exception filters, as they affect one `exception` that has a filter of `ours`. */
export class AppFilters {
  constructor(
    private readonly exception: Type,
    private readonly ours: Type<ExceptionFilter>,
    private readonly config: ApplicationConfig,
    private readonly modules: ModulesContainer,
    private readonly moduleRef: ModuleRef,
  ) {}

  /** Those on a handler and its class that take the exception over. Nest tries the last one first. */
  ownOf({ type, callbacks }: Handler): Filter[] {
    return [type, callbacks.at(-1)]
      .flatMap((it) => readMetadata<Filter[]>(keys.EXCEPTION_FILTERS_METADATA, it) ?? [])
      .filter((filter) => this.takesOver(filter));
  }

  /** Puts our global filter ahead of the app's catch-all ones, and behind those that take the exception over. */
  order(reliances: Reliances): void {
    const { config, ours } = this;
    const rank = (filter: object): number => (this.takesOver(filter) ? 2 : classOf(filter) === ours ? 1 : 0);
    const filters = config.getGlobalFilters().sort((one, other) => rank(one) - rank(other));
    // Nest tries the request-scoped ones before all of those.
    const scoped = config.getGlobalRequestFilters();
    reliances.check(filters === config.getGlobalFilters() && scoped === config.getGlobalRequestFilters(), {
      on: CORE,
      that: 'getGlobalFilters() and getGlobalRequestFilters() return the lists themselves',
      lesserLoss: "A global catch-all filter may handle a guard's RateLimitException",
    });
    if (scoped.length === 0 || filters.some((filter) => this.takesOver(filter))) return;
    const [wrapper] = [...this.modules.values()].flatMap(({ providers }) => providers.get(ours) ?? []);
    scoped.push(wrapper as Wrapper);
    scoped.sort((one, other) => rank(one.metatype ?? Object) - rank(other.metatype ?? Object));
  }

  /** The filter of the app's to which Nest would hand the exception, if one takes it over. */
  takerFor(handler: Handler | undefined, reliances: Reliances): FoundFilter | undefined {
    try {
      return this.find(handler);
    } catch {
      reliances.check(false, {
        on: CORE,
        that: "a filter's instance and scope can be read from its module",
        lesserLoss: `Rejections sent ahead of the guards bypass the filter that catches ${this.exception.name}`,
      });
      return undefined;
    }
  }

  private find(handler: Handler | undefined): FoundFilter | undefined {
    const { config, modules } = this;
    const own = handler && this.ownOf(handler).at(-1);
    if (typeof own === 'object') return own;
    const wrapper =
      (own && [...modules.values()].map(({ injectables }) => injectables.get(own)).find(Boolean)) ??
      config.getGlobalRequestFilters().findLast(({ metatype }) => this.takesOver(metatype ?? Object));
    if (wrapper && (wrapper.isTransient || !wrapper.isDependencyTreeStatic())) {
      const isDurable = wrapper.isDependencyTreeDurable();
      return (request) => this.resolveFor(request, { token: wrapper.token, isDurable });
    }
    return (
      (wrapper?.instance as ExceptionFilter | undefined) ??
      config.getGlobalFilters().findLast((filter) => this.takesOver(filter))
    );
  }

  /** Builds a filter for one request, as Nest does for a handler. */
  private resolveFor(
    request: object,
    { token, isDurable }: { token: Wrapper['token']; isDurable: boolean },
  ): Promise<ExceptionFilter> {
    const contextId = ContextIdFactory.getByRequest(request);
    const { payload } = contextId;
    this.moduleRef.registerRequestByContextId(
      isDurable ? payload : Object.assign(request, payload),
      contextId,
    );
    return this.moduleRef.resolve<ExceptionFilter>(token, contextId, { strict: false });
  }

  /** Whether it is a filter of the app's that names the exception. */
  private takesOver(filter: object): boolean {
    const caught = readMetadata<unknown[]>(keys.FILTER_CATCH_EXCEPTIONS, classOf(filter)) ?? [];
    return classOf(filter) !== this.ours && caught.includes(this.exception);
  }
}
