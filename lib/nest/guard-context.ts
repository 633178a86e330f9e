import type { ExecutionContext } from '@nestjs/common';
import type { MaybePromise } from '../core/maybe-promise.js';
import type { Call, MaybeRefusal } from '../pipeline/call.js';
import { RateLimitException } from './rate-limit.exception.js';

export const CALL = Symbol('call');

/** Set if something replaced the handler and dropped its metadata, with the last guard in it. */
export const REPLACED = Symbol('replaced');

/** The execution context, which Nest hands to each guard of a handler in turn. */
export interface GuardContext extends ExecutionContext {
  [CALL]?: Call;
  [REPLACED]?: boolean;
}

/** What a guard returns for a request, unless it throws the refusal. */
export function enforce(call: Call, result: MaybeRefusal): MaybePromise<true> {
  if (result === undefined) return true;
  if (result instanceof Promise) return result.then(enforce.bind(undefined, call));
  call.showRefusal?.(result);
  throw new RateLimitException(result);
}
