import { isObservable, Observable } from 'rxjs';
import type { HandlerWatch } from '../adapters/nest/handlers.js';
import { andThen } from '../core/maybe-promise.js';
import type { Call } from '../request/call.js';
import { statusOf } from '../request/error-status.js';
import { whenEventStream } from '../request/response-end.js';
import { enforce } from './guard-context.js';

/**
 * Runs some work and reports its end once. That is when its promise settles or, if that gives an Observable, when
 * the subscription to it ends. Work that is cut off has no status.
 */
async function untilFinished(
  run: () => unknown,
  finished: (status: number | undefined) => void,
): Promise<unknown> {
  let isFinished = false;
  const finish = (status: number | undefined): void => {
    if (!isFinished) finished(status);
    isFinished = true;
  };
  let result: unknown;
  try {
    result = await run();
  } catch (error) {
    finish(statusOf(error));
    throw error;
  }
  if (!isObservable(result)) {
    finish(200);
    return result;
  }

  // Nest subscribes at once, or never if nobody waits for the answer any more.
  const unwanted = setImmediate(finish, undefined);
  return new Observable((subscriber) => {
    clearImmediate(unwanted);
    const subscription = result.subscribe({
      next: (value) => subscriber.next(value),
      error(error: unknown) {
        finish(statusOf(error));
        subscriber.error(error);
      },
      complete() {
        finish(200);
        subscriber.complete();
      },
    });
    subscription.add(() => finish(undefined));
    return subscription;
  });
}

/** Tells a call's ending when its handler starts and finishes, and a message's when it has been answered. */
export function handlerWatchOf(call: Call): HandlerWatch {
  const { kind, takesResponse } = call.route?.handler ?? {};
  // A field keeps its request's seat too.
  const endings = call.owner === undefined ? [call.ending] : [call.ending, call.owner.ending];
  if (takesResponse) whenEventStream(call.response!, () => call.ending.freeSeat());

  const finished = (): void => {
    if (kind === 'request' && !takesResponse) call.ending.freeSeat();
    for (const ending of endings) ending.handlerFinished();
  };
  return {
    interceptors: (run) =>
      kind === 'message' ? untilFinished(run, (status) => call.ending.over(status)) : run(),
    handler(run) {
      for (const ending of endings) ending.handlerStarted();
      return untilFinished(() => andThen(enforce(call, call.goOnTo('handler')), run), finished);
    },
  };
}
