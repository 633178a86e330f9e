import type { ExecutionContext } from '@nestjs/common';
import { andThen, type MaybePromise } from '../core/maybe-promise.js';
import type { Call, MaybeRefusal } from '../request/call.js';
import { RateLimitException } from './rate-limit.exception.js';

export const CALL = Symbol('call');

/** Set if something replaced the handler and dropped its metadata, with the last guard in it. */
export const REPLACED = Symbol('replaced');

/** The execution context, which Nest hands to each guard of a handler in turn. */
export interface GuardContext extends ExecutionContext {
  [CALL]?: Call;
  [REPLACED]?: boolean;
}

/** What a guard returns for a call, unless it throws the refusal. */
export const enforce = (call: Call, result: MaybeRefusal): MaybePromise<true> =>
  andThen(result, (refusal) => {
    if (refusal === undefined) return true as const;
    call.showRefusal(refusal);
    throw new RateLimitException(refusal);
  });
