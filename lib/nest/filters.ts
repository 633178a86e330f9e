import type { ExceptionFilter, Type } from '@nestjs/common';
import { EXCEPTION_FILTERS_METADATA, FILTER_CATCH_EXCEPTIONS } from '@nestjs/common/constants.js';
import {
  ContextIdFactory,
  type ApplicationConfig,
  type ModuleRef,
  type ModulesContainer,
} from '@nestjs/core';
import { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';
import { readMetadata } from '../adapters/nest/discovery.js';
import { rawOf } from '../core/http.js';
import type { Answer } from '../request/gate.js';
import { sendRefusal } from '../request/responses.js';
import type { Handler } from '../routes/route.js';
import { RateLimitExceptionFilter } from './rate-limit-exception.filter.js';
import { RateLimitException } from './rate-limit.exception.js';

type Filter = ExceptionFilter | Type<ExceptionFilter>;

const classOf = (filter: object): object => (typeof filter === 'function' ? filter : filter.constructor);

/** Whether it is a filter of the app's that names `RateLimitException`. */
const takesOver = (filter: object): boolean =>
  classOf(filter) !== RateLimitExceptionFilter &&
  (readMetadata<unknown[]>(FILTER_CATCH_EXCEPTIONS, classOf(filter))?.includes(RateLimitException) ?? false);

/** Those on a handler and its class that take refusals over. Nest tries the last one first. */
export const ownFiltersOf = ({ type, callbacks }: Handler): Filter[] =>
  [type, callbacks.at(-1)]
    .flatMap((it) => readMetadata<Filter[]>(EXCEPTION_FILTERS_METADATA, it) ?? [])
    .filter(takesOver);

/** Puts our global filter ahead of the app's catch-all ones, and behind those that take refusals over. */
export function orderFilters(config: ApplicationConfig, modules: ModulesContainer): void {
  const rank = (filter: object): number =>
    takesOver(filter) ? 2 : classOf(filter) === RateLimitExceptionFilter ? 1 : 0;
  const filters = config.getGlobalFilters().sort((one, other) => rank(one) - rank(other));
  // Nest tries the request-scoped ones before all of those.
  const scoped = config.getGlobalRequestFilters();
  if (scoped.length === 0 || filters.some(takesOver)) return;
  const ours = [...modules.values()].flatMap(
    ({ providers }) => providers.get(RateLimitExceptionFilter) ?? [],
  );
  scoped.push(ours[0] as (typeof scoped)[number]);
  scoped.sort((one, other) => rank(one.metatype ?? Object) - rank(other.metatype ?? Object));
}

type Wrapper = ReturnType<ApplicationConfig['getGlobalRequestFilters']>[number];

/** Builds a request-scoped or transient filter for one request, as Nest does for a handler. */
function resolveFor(request: object, wrapper: Wrapper, moduleRef: ModuleRef): Promise<ExceptionFilter> {
  const contextId = ContextIdFactory.getByRequest(request);
  const { payload } = contextId;
  const provided = wrapper.isDependencyTreeDurable() ? payload : Object.assign(request, payload);
  moduleRef.registerRequestByContextId(provided, contextId);
  return moduleRef.resolve<ExceptionFilter>(wrapper.token, contextId, { strict: false });
}

/** How the gate answers: by a filter that takes refusals over, or else by itself, which needs no exception. */
export function answerAtGate(
  config: ApplicationConfig,
  modules: ModulesContainer,
  moduleRef: ModuleRef,
): Answer {
  const plainly: Answer = (response, _route, _request, reply) =>
    sendRefusal(reply, response.refusal.status, response.headers, JSON.stringify(response.body));
  const by =
    (filter: ExceptionFilter): Answer =>
    (response, _route, ...args) =>
      filter.catch(new RateLimitException(response), new ExecutionContextHost(args)) as unknown;
  // Such a filter, or a provider under it, may need what middleware sets. The refusal stands all the same.
  const byScoped =
    (wrapper: Wrapper): Answer =>
    (...args) =>
      resolveFor(args[2], wrapper, moduleRef)
        .then((filter) => by(filter)(...args))
        .catch(() => rawOf(args[3]).headersSent || plainly(...args));

  function choose(handler: Handler | undefined): Answer {
    const own = handler && ownFiltersOf(handler).at(-1);
    if (typeof own === 'object') return by(own);
    const wrapper =
      (own && [...modules.values()].map(({ injectables }) => injectables.get(own)).find(Boolean)) ??
      config.getGlobalRequestFilters().findLast(({ metatype }) => takesOver(metatype ?? Object));
    if (wrapper && (wrapper.isTransient || !wrapper.isDependencyTreeStatic()))
      return byScoped(wrapper as Wrapper);
    const filter =
      (wrapper?.instance as ExceptionFilter | undefined) ?? config.getGlobalFilters().findLast(takesOver);
    return filter === undefined ? plainly : by(filter);
  }

  const chosen = new Map<Handler | undefined, Answer>();
  return (response, route, ...args) => {
    if (!chosen.has(route.handler)) chosen.set(route.handler, choose(route.handler));
    return chosen.get(route.handler)!(response, route, ...args);
  };
}
