import type { ExecutionContext } from '@nestjs/common';
import type { RefusalResponse } from '../contracts/respond.js';
import type { MaybePromise } from '../core/maybe-promise.js';
import type { Arrival } from '../request/arrival.js';
import type { Call, Verdict } from '../request/call.js';
import { RateLimitException } from './rate-limit.exception.js';

export const CALL = Symbol('call');

/** Set beside the call of an HTTP request. */
export const ARRIVAL = Symbol('arrival');

/** Set if something replaced the handler and dropped its metadata, with the last guard in it. */
export const REPLACED = Symbol('replaced');

/** The execution context, which Nest hands to each guard of a handler in turn. */
export interface GuardContext extends ExecutionContext {
  [CALL]?: Call;
  [ARRIVAL]?: Arrival;
  [REPLACED]?: boolean;
}

function passOrThrow(call: Call, refusal: RefusalResponse | undefined, ending?: Arrival): true {
  if (refusal === undefined) {
    ending?.shrink();
    return true;
  }
  call.showRefusal(refusal);
  throw new RateLimitException(refusal);
}

/** What a guard returns for a verdict. The last guard of an HTTP request gives the arrival that it is `ending`. */
export const enforce = (call: Call, verdict: Verdict, ending?: Arrival): MaybePromise<true> =>
  verdict instanceof Promise
    ? verdict.then((refusal) => passOrThrow(call, refusal, ending))
    : passOrThrow(call, verdict, ending);
