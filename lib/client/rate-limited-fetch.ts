import { onAbort } from './abort.js';
import { attempt } from './attempt.js';
import { backoffFor } from './backoff.js';
import { prepareCall, signalOf, type Call } from './call.js';
import { coded } from './codes.js';
import { redactFailure, type Failure } from './failure.js';
import { resolveOptions, type RateLimitedFetchOptions, type Settings } from './options.js';
import { Pacer } from './pacing/pacer.js';
import { Redactor, redactUrl } from './redaction.js';
import { RetryGaveUpError, type GiveUpReason } from './retry-gave-up.error.js';
import { sleep } from './timers.js';
import { LONGEST_WAIT_MS } from './wire/values.js';

/**
 * Returns a `fetch` that paces requests by the server's rate-limit headers, and retries transient failures with
 * backoff when that is safe. It rejects with `RetryGaveUpError` at `maxAttempts`, `maxWaitMs` or `maxQueued`.
 *
 * All calls through one client share what it has learned about the limits. A request counts as one unit, unless the
 * `c` parameter of IETF draft 12 gives its cost. Windows are known only to whole seconds.
 */
export function createRateLimitedFetch(options: RateLimitedFetchOptions = {}): typeof fetch {
  const settings = resolveOptions(options);
  const pacer = settings.pacing ? new Pacer(settings) : undefined;
  return async (input, init) => {
    // Keeps the listener on between the steps of a call: Bun 1.3 stops a timeout that loses its last listener.
    const signal = signalOf(input, init);
    const release = onAbort(signal, () => undefined);
    let call: Call | undefined;
    try {
      call = await prepareCall(input, init, settings.generateIdempotencyKey);
      return await run(call, pacer, settings);
    } catch (error) {
      if (error instanceof RetryGaveUpError || (signal?.aborted && error === signal.reason)) throw error;
      const url = call?.request.url ?? (input instanceof Request ? input.url : String(input));
      throw new Redactor(url).value(error);
    } finally {
      release();
    }
  };
}

async function run(call: Call, pacer: Pacer | undefined, settings: Settings): Promise<Response> {
  const { request, signal } = call;
  // RFC 9110 §9.2.2: a request that is not idempotent gets one automatic retry at most.
  const maxAttempts = Math.min(settings.maxAttempts, call.repeat === 'always' ? Infinity : 2);
  let attempts = 0;
  let waitLeftMs = settings.maxWaitMs;
  let last: Failure | undefined;

  const giveUp = (reason: GiveUpReason, failure: Failure): RetryGaveUpError => {
    const error = new RetryGaveUpError(reason, request, attempts, failure);
    void notify(settings.onGiveUp, error, request);
    return error;
  };

  for (;;) {
    const turn = await pacer?.waitForTurn(request, waitLeftMs, signal);
    if (turn && 'reason' in turn) {
      const retryAfterMs = turn.retryAfterMs ?? last?.retryAfterMs;
      throw giveUp(turn.reason, { kind: turn.kind, ...last, retryAfterMs });
    }
    waitLeftMs = Math.max(0, waitLeftMs - (turn?.waitedMs ?? 0));

    // Only now is it certain that the previous response was not the last one.
    void last?.response?.body?.cancel().catch(() => undefined);
    attempts += 1;
    const outcome = await attempt(call, turn, settings);
    const received = 'answer' in outcome ? outcome.answer : outcome.failure.response;
    if (received) await pacer?.followCookies(request, received);
    if ('answer' in outcome) return outcome.answer;
    last = redactFailure(outcome.failure, new Redactor(request.url));

    if (attempts >= maxAttempts) throw giveUp('max-attempts', last);
    const { leastMs, jitterMs } = backoffFor(last, attempts, settings.baseDelayMs);
    if (leastMs > Math.min(waitLeftMs, LONGEST_WAIT_MS)) throw giveUp('max-wait', last);
    const waitMs = leastMs + Math.floor(unit(settings.random()) * Math.min(jitterMs, waitLeftMs - leastMs));

    const [method, url] = [request.method, redactUrl(request.url)];
    const { kind, response, refusal, cause } = last;
    const event = { method, url, attempt: attempts, kind, status: response?.status, refusal, cause, waitMs };
    void notify(settings.onRetry, event, request);
    await sleep(waitMs, signal);
    waitLeftMs -= waitMs;
  }
}

/** Keeps a faulty source of jitter from shortening a wait. */
function unit(value: number): number {
  return value > 0 ? Math.min(value, 1) : 0;
}

/** A hook only observes: the call neither waits for it nor fails with it. */
async function notify<T>(hook: (event: T) => unknown, event: T, { url }: Request): Promise<void> {
  try {
    await hook(event);
  } catch (error) {
    console.error(
      coded('RL_CALLBACK_FAILED', 'createRateLimitedFetch: a hook threw an error, which was ignored.'),
      new Redactor(url).value(error),
    );
  }
}
