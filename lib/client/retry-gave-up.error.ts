import { coded } from './codes.js';
import type { Failure, FailureKind } from './failure.js';
import { redactUrl } from './redaction.js';
import type { Refusal } from './wire/refusal.js';

/** The limit that was reached: `maxAttempts`, `maxWaitMs` or `maxQueued`. */
export type GiveUpReason = 'max-attempts' | 'max-wait' | 'queue-full';

const REASONS: Record<GiveUpReason, string> = {
  'max-attempts': 'no attempts are left',
  'max-wait': 'the wait would exceed maxWaitMs',
  'queue-full': 'maxQueued calls are already waiting',
};

const KINDS: Record<FailureKind, string> = {
  quota: 'The quota is spent',
  ban: 'The caller is banned',
  outage: 'The service is unavailable',
  timeout: 'The attempt timed out',
  network: 'The connection failed',
};

type Inspect = (value: unknown, options: object) => string;

/**
 * Thrown when the client stops retrying. If the last attempt got no response, `cause` is its error. A URL may contain
 * a secret, so `url` and `lastResponse` are getters, which loggers and serializers leave out.
 */
export class RetryGaveUpError extends Error {
  override readonly name = 'RetryGaveUpError';
  readonly code = 'RL_RETRY_GAVE_UP';
  readonly reason: GiveUpReason;
  /** The number of requests sent. 0 means that the call never left the queue. */
  readonly attempts: number;
  readonly kind: FailureKind;
  readonly method: string;
  /** The `Idempotency-Key` that was sent. Reuse it when you resend the request. */
  readonly idempotencyKey: string | undefined;
  readonly status: number | undefined;
  readonly refusal: Refusal | undefined;
  /** The delay that the server asked for, if any. */
  readonly retryAfterMs: number | undefined;
  readonly #url: string;
  readonly #lastResponse: Response | undefined;

  /** By name, since a process that loads both the ESM and the CommonJS build has this class twice. */
  static override [Symbol.hasInstance](value: unknown): boolean {
    if (this !== RetryGaveUpError) return super[Symbol.hasInstance](value);
    return value instanceof Error && value.name === 'RetryGaveUpError';
  }

  constructor(reason: GiveUpReason, request: Request, attempts: number, failure: Failure) {
    super(
      describe(reason, request, attempts, failure),
      failure.cause === undefined ? undefined : { cause: failure.cause },
    );
    this.reason = reason;
    this.attempts = attempts;
    this.kind = failure.kind;
    this.method = request.method;
    this.#url = request.url;
    this.idempotencyKey = request.headers.get('idempotency-key') ?? undefined;
    this.#lastResponse = failure.response && withRedactedUrl(failure.response);
    this.status = failure.response?.status;
    this.refusal = failure.refusal;
    this.retryAfterMs = failure.retryAfterMs;
  }

  /** The full URL, for resending the request. */
  get url(): string {
    return this.#url;
  }

  /** The last response, with its body unread. Not named `response`, which axios would take for its own and write to. */
  get lastResponse(): Response | undefined {
    return this.#lastResponse;
  }

  /** Node's `inspect` can be told to run getters. */
  [Symbol.for('nodejs.util.inspect.custom')](
    _depth: number,
    options: { getters?: unknown },
    inspect: Inspect,
  ): unknown {
    return options.getters ? inspect(this, { ...options, getters: false }) : this;
  }
}

const withRedactedUrl = (response: Response): Response =>
  Object.defineProperty(response, 'url', {
    value: response.url && redactUrl(response.url),
    configurable: true,
  });

function describe(reason: GiveUpReason, request: Request, attempts: number, failure: Failure): string {
  const target = `${request.method} ${redactUrl(request.url)}`;
  const tries = `${attempts} attempt${attempts === 1 ? '' : 's'}`;
  const status = failure.response ? ` (${failure.response.status})` : '';
  const wait = failure.retryAfterMs
    ? `; the server asks for ${Math.ceil(failure.retryAfterMs / 1000)} s`
    : '';
  return coded(
    'RL_RETRY_GAVE_UP',
    `Gave up on ${target} after ${tries}: ${REASONS[reason]}. ${KINDS[failure.kind]}${status}${wait}.`,
  );
}
