import type { Redactor } from './redaction.js';
import type { Refusal, RefusalKind } from './wire/refusal.js';
import { isFinal, readRetryAfterMs } from './wire/waits.js';

/**
 * Why an attempt failed. Any retried status that is not a rate limit is an `outage`. With `timeout` and `network`, no
 * response came.
 */
export type FailureKind = RefusalKind | 'timeout' | 'network';

/** An attempt that failed in a way that may be transient. */
export interface Failure {
  readonly kind: FailureKind;
  readonly response?: Response;
  readonly refusal?: Refusal;
  readonly cause?: unknown;
  readonly retryAfterMs?: number;
}

/** The most of a server's text that goes into an error or to a hook. */
const MAX_TEXT_LENGTH = 2000;

const TRANSIENT_CODES = new Set([
  'ConnectionRefused', // Bun 1.3
  'EADDRNOTAVAIL',
  'EAI_AGAIN',
  'ECONNABORTED',
  'ECONNREFUSED',
  'ECONNRESET',
  'EHOSTDOWN',
  'EHOSTUNREACH',
  'ENETDOWN',
  'ENETUNREACH',
  'ENOTFOUND',
  'EPIPE',
  'ETIMEDOUT',
  'UND_ERR_CONNECT_TIMEOUT',
  'UND_ERR_HEADERS_TIMEOUT',
  'UND_ERR_SOCKET',
]);

/** The properties that Node puts on a network error's cause, and Bun on the error. Browsers give only the name. */
interface NetworkError {
  readonly name?: string;
  readonly code?: string;
  readonly cause?: NetworkError;
  readonly errors?: readonly NetworkError[];
  readonly syscall?: string;
  readonly hostname?: string;
  readonly address?: string;
  readonly port?: number;
}

/** `undefined` for a response that is not to be retried. A 403 that is a refusal counts as a 429. */
export function failureOfResponse(
  response: Response,
  refusal: Refusal | undefined,
  retryStatuses: readonly number[],
): Failure | undefined {
  const countsAs = refusal?.status === 403 ? [403, 429] : [response.status];
  if (!countsAs.some((status) => retryStatuses.includes(status))) return undefined;
  const retryAfterMs = refusal ? refusal.retryAfterMs : readRetryAfterMs(response.headers);
  if (refusal ? refusal.isFinal : isFinal(response.headers, retryAfterMs)) return undefined;
  return { kind: refusal?.kind ?? 'outage', response, refusal, retryAfterMs };
}

/** `undefined` for what another attempt would not cure, such as a bad certificate or a redirect loop. */
export function failureOfError(error: unknown): Failure | undefined {
  const { name, cause, code = cause?.code } = (error ?? {}) as NetworkError;
  if (name === 'TimeoutError') return { kind: 'timeout', cause: error };
  const transient = code ? TRANSIENT_CODES.has(code) : name === 'TypeError' && !cause;
  return transient ? { kind: 'network', cause: error } : undefined;
}

/** The failure as errors and hooks may show it. A server may quote the URL in its refusal, as `fetch` may in its error. */
export function redactFailure({ refusal, cause, ...rest }: Failure, redactor: Redactor): Failure {
  const clean = (text: string): string => redactor.text(text.slice(0, MAX_TEXT_LENGTH));
  return {
    ...rest,
    cause: redactor.value(cause),
    refusal: refusal && {
      ...refusal,
      scope: refusal.scope && clean(refusal.scope),
      policies: refusal.policies.map(clean),
      message: refusal.message && clean(refusal.message),
    },
  };
}

/**
 * Whether the error shows that no connection to `url` was made. A failure to reach another host or port may be
 * that of a later step of the caller's `fetch`, after the request has arrived.
 */
export function missedTarget(error: unknown, url: string): boolean {
  const { hostname, port, protocol } = new URL(url);
  const targetPort = Number(port || (protocol === 'https:' ? 443 : 80));
  const targetAddress = /^[\d.]+$|^\[/.test(hostname) ? hostname.replace(/[[\]]/g, '') : undefined;
  const missed = (step: NetworkError): boolean =>
    step.syscall === 'getaddrinfo'
      ? step.hostname === hostname
      : step.syscall === 'connect' &&
        step.port === targetPort &&
        (targetAddress === undefined || step.address === targetAddress);

  const cause = (error as NetworkError | undefined)?.cause;
  // A host name with several IP addresses fails with one error for each.
  return cause !== undefined && (cause.errors ?? [cause]).every(missed);
}

/** Whether the error is Bun's for a connection that was not made. It looks the same after a redirect. */
export function missedSomeHost(error: unknown): boolean {
  const { code, syscall } = (error ?? {}) as NetworkError;
  return syscall === 'connect' || syscall === 'getaddrinfo' || code === 'ConnectionRefused';
}
