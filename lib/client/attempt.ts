import { onAbort, onAbortWhileAlive } from './abort.js';
import type { Call } from './call.js';
import { timeoutError } from './codes.js';
import { failureOfError, failureOfResponse, type Failure } from './failure.js';
import type { Settings } from './options.js';
import type { Turn } from './pacing/queue.js';
import { runAt } from './timers.js';
import { Trip } from './trip.js';
import { parseRefusal } from './wire/refusal.js';

/**
 * Sends the call once, and tells its turn how that went. Resolves to a `failure` if the call may be repeated.
 * Otherwise it ends as `fetch` did, with the response or the rejection.
 */
export async function attempt(
  call: Call,
  turn: Turn | undefined,
  settings: Pick<Settings, 'fetch' | 'mayFollowRedirects' | 'timeoutMs' | 'retryStatuses'>,
): Promise<{ answer: Response } | { failure: Failure }> {
  const trip = new Trip(call, settings);
  let response: Response;
  try {
    response = await send(call, trip, settings.timeoutMs);
  } catch (error) {
    turn?.end();
    const failure = failureOfError(error);
    const safe = call.repeat === 'always' || (call.repeat === 'if-never-left' && trip.neverLeft(error));
    call.signal?.throwIfAborted();
    if (failure && safe) return { failure };
    throw error;
  }
  const refusal = await parseRefusal(response);
  turn?.end(response, refusal);
  call.signal?.throwIfAborted();
  const failure = failureOfResponse(response, refusal, settings.retryStatuses);
  return failure && call.repeat === 'always' ? { failure } : { answer: response };
}

/** The timeout ends with the response headers. The caller's signal goes on to cover the body. */
async function send(call: Call, trip: Trip, timeoutMs: number): Promise<Response> {
  const { signal } = call;
  signal?.throwIfAborted();
  const controller = new AbortController();
  const abort = (): void => controller.abort(call.signal?.reason);
  const ignoreAbort = onAbort(signal, abort);
  const cancelTimeout = runAt(performance.now() + timeoutMs, () =>
    controller.abort(timeoutError('RL_FETCH_TIMEOUT', `No response within timeoutMs (${timeoutMs} ms).`)),
  );
  try {
    const response = await trip.send(controller.signal);
    // Only its reader is told when a body ends. To wrap the body would cost the response its URL and its type.
    if (signal && response.body) onAbortWhileAlive(response.body, signal, abort);
    return response;
  } finally {
    cancelTimeout();
    ignoreAbort();
  }
}
