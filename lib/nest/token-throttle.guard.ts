import { Injectable, type CanActivate } from '@nestjs/common';
import { lastGuardOf } from '../adapters/nest/guards.js';
import { checkHandlerWatch, expectHandler, isWatchProven, watchHandler } from '../adapters/nest/handlers.js';
import { andThen, type MaybePromise } from '../core/maybe-promise.js';
import { rawOf } from '../core/http.js';
import type { Call } from '../pipeline/call.js';
import { CALL, enforce, REPLACED, type GuardContext } from './guard-context.js';
import { WorkWatch } from './handler-watch.js';
import { SharedInNest } from './shared-class.js';

function watch(context: GuardContext, call: Call): void {
  const type = context.getType();
  watchHandler(context.getArgs(), type, new WorkWatch(call));
  if (isWatchProven(type)) return;
  // Nest gives up before the handler if it cannot set the route's headers.
  const isAnswered = call.response !== undefined && rawOf(call.response).headersSent;
  if (!isAnswered && lastGuardOf(context.getHandler()) === TokenThrottleGuard.last) expectHandler(type);
}

/** The end of the request matters, and that depends on its handler. */
function enforceAndWatch(context: GuardContext, call: Call): MaybePromise<true> {
  checkHandlerWatch(context.getType());
  return andThen(enforce(call, call.reach('afterAuth', call.route, call.params)), (passes) => {
    if (call.holdsPermits) watch(context, call);
    return passes;
  });
}

/**
 * Enforces the policies that come after authentication. The module registers it after every other guard. An instance
 * that the app binds itself might run before authentication, so it does nothing.
 */
@SharedInNest('TokenThrottleGuard')
@Injectable()
export class TokenThrottleGuard implements CanActivate {
  /** @internal It is stored on each handler. */
  static readonly last = new TokenThrottleGuard();

  /** @internal It is stored on each class, and stands in where a handler has been replaced. */
  static readonly lastOfClass: CanActivate = {
    canActivate: (context: GuardContext) =>
      !context[REPLACED] || TokenThrottleGuard.last.canActivate(context),
  };

  canActivate(context: GuardContext): MaybePromise<true> {
    const call = context[CALL];
    if (this !== TokenThrottleGuard.last || call === undefined) return true;
    const { route, params } = call;
    if (!call.holdsPermits && !route.needsEnd) return enforce(call, call.reach('afterAuth', route, params));
    return enforceAndWatch(context, call);
  }
}
