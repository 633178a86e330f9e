import { Inject, Injectable, type CanActivate } from '@nestjs/common';
import { originalOf } from '../adapters/nest/enhancers.js';
import { checkResolver } from '../adapters/nest/resolvers.js';
import { isRequest, type HttpRequest } from '../core/http.js';
import type { MaybePromise } from '../core/maybe-promise.js';
import type { Call } from '../pipeline/call.js';
import type { Route } from '../routes/route.js';
import { Engine } from './engine.js';
import { checkUnknownMessage, messageCallOf } from './gateways.js';
import { CALL, enforce, REPLACED, type GuardContext } from './guard-context.js';
import { SharedInNest } from './shared-class.js';

/**
 * Enforces the policies that come before authentication, where the gate middleware could not. It is the first guard.
 */
@SharedInNest('IpThrottleGuard')
@Injectable()
export class IpThrottleGuard implements CanActivate {
  constructor(@Inject(Engine) private readonly engine: Engine) {}

  canActivate(context: GuardContext): MaybePromise<true> {
    if (context[CALL] !== undefined) return true;
    const { table, graphql, reliances } = this.engine;
    const callback = context.getHandler();
    const routes =
      table.ofHandler(context.getClass(), callback) ??
      table.ofHandler(context.getClass(), originalOf(callback));
    const type = context.getType<string>();
    const request: unknown = context.getArgByIndex(0);

    // Libraries that run Nest's guards for messages of their own may call those 'http' too.
    if (type === 'http' && isRequest(request)) {
      const call = this.engine.gate.callOf(request, context.getArgByIndex(1));
      if (routes === undefined) context[REPLACED] = true;
      const route = routes?.length === 1 ? routes[0] : this.routeOf(context, request, routes);
      return this.enter(context, call, route ?? call.match.route);
    }
    const route =
      type === 'graphql' && routes ? graphql!.routeOf(routes, context.getArgByIndex(3)) : routes?.[0];
    if (type === 'graphql') checkResolver(context, route, reliances);
    if (type === 'ws' && route === undefined) checkUnknownMessage(context, table);
    // What is left with no route is a nested field or a microservice's handler, which no decorator can be on.
    if (route === undefined) return true;
    if (type === 'graphql') return this.enter(context, graphql!.callOf(context.getArgs()), route);
    if (type !== 'ws' || route.exemption !== undefined) return true;
    return this.enter(context, messageCallOf(this.engine, context), route);
  }

  private enter(context: GuardContext, call: Call, route: Route): MaybePromise<true> {
    context[CALL] = call;
    return enforce(call, call.reach('beforeAuth', route, call.incoming.params));
  }

  /** A handler that the table does not know by its function is found by its class and its path. */
  private routeOf(
    context: GuardContext,
    request: HttpRequest,
    routes: readonly Route[] | undefined,
  ): Route | undefined {
    const { table, platform } = this.engine;
    const path = platform.currentPath(request) ?? '';
    if (routes !== undefined) return table.pick(routes, request.method, path);
    const ofClass = table
      .onPath(request.method, path)
      .filter(({ handler }) => handler!.type === context.getClass());
    return (
      ofClass.find(({ handler }) => context.getHandler().name.endsWith(handler!.methodName)) ?? ofClass[0]
    );
  }
}
