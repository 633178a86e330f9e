import { parseRefusal, type Refusal, type RefusalKind } from './wire/refusal.js';
import { readRetryAfterMs } from './wire/time.js';

/** A refusal's kind; a 504 is an `outage` too. `timeout` and `network` mean that no response came. */
export type FailureKind = RefusalKind | 'timeout' | 'network';

/** An attempt that went wrong in a way that may pass. */
export interface Failure {
  readonly kind: FailureKind;
  readonly response?: Response;
  readonly refusal?: Refusal;
  readonly cause?: unknown;
  readonly retryAfterMs?: number;
}

const TRANSIENT_STATUSES = new Set([429, 503, 504]);

const TRANSIENT_CODES = new Set([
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

/** The members that Node puts on a network error and its cause. Browsers give only the name. */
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

export function isTransient(response: Response): boolean {
  return TRANSIENT_STATUSES.has(response.status);
}

export async function failureOfResponse(response: Response): Promise<Failure> {
  const refusal = await parseRefusal(response);
  return refusal
    ? { kind: refusal.kind, response, refusal, retryAfterMs: refusal.retryAfterMs }
    : { kind: 'outage', response, retryAfterMs: readRetryAfterMs(response.headers) };
}

/** `undefined` for what another attempt would not cure, such as a bad certificate or a redirect loop. */
export function failureOfError(error: unknown): Failure | undefined {
  const { name, cause } = (error ?? {}) as NetworkError;
  if (name === 'TimeoutError') return { kind: 'timeout', cause: error };
  const transient = name === 'TypeError' && (!cause || TRANSIENT_CODES.has(cause.code ?? ''));
  return transient ? { kind: 'network', cause: error } : undefined;
}

/**
 * Whether the error shows that no connection to `url` was made. A failure to reach another host or port
 * follows a redirect, which means that the request did arrive.
 */
export function neverLeft(error: unknown, url: string): boolean {
  const { hostname, port, protocol } = new URL(url);
  const targetPort = Number(port || (protocol === 'https:' ? 443 : 80));
  const targetAddress = /^[\d.]+$|^\[/.test(hostname) ? hostname.replace(/[[\]]/g, '') : undefined;
  const missedTarget = (step: NetworkError): boolean =>
    step.syscall === 'getaddrinfo'
      ? step.hostname === hostname
      : step.syscall === 'connect' &&
        step.port === targetPort &&
        (targetAddress === undefined || step.address === targetAddress);

  const cause = (error as NetworkError | undefined)?.cause;
  // A name with several addresses fails with one error for each.
  return cause !== undefined && (cause.errors ?? [cause]).every(missedTarget);
}
