import { typeError } from './codes.js';
import type { FailureKind } from './failure.js';
import type { RetryGaveUpError } from './retry-gave-up.error.js';
import type { Refusal } from './wire/refusal.js';
import { runtimeShowsRedirects } from './redirect.js';
import { credentialOf } from './pacing/credential.js';

/** A failed attempt that is about to be retried. */
export interface RetryEvent {
  readonly method: string;
  /** Safe to log: it has no query string or user info, and only the beginning of its path. */
  readonly url: string;
  /** The attempt that failed, counted from 1. */
  readonly attempt: number;
  readonly kind: FailureKind;
  /** `undefined` when no response came. */
  readonly status: number | undefined;
  readonly refusal: Refusal | undefined;
  /** What `fetch` rejected with, when no response came. */
  readonly cause: unknown;
  /** The delay before the next attempt, including jitter. */
  readonly waitMs: number;
}

/** Options for `createRateLimitedFetch`. A number may be a string of digits, such as an environment variable. */
export interface RateLimitedFetchOptions {
  /** The maximum number of attempts per call, including the first. Default: 5. */
  maxAttempts?: number | string;
  /** The initial backoff, which doubles with each attempt. Used when the server specifies no delay. Default: 500. */
  baseDelayMs?: number | string;
  /** The maximum total time that one call waits, in the queue and between attempts. Default: 120,000. */
  maxWaitMs?: number | string;
  /** The timeout of one attempt, until its response headers arrive. Default: 60,000. */
  timeoutMs?: number | string;
  /** The statuses to retry. A 403 that reports a rate limit counts as a 429. Default: 429, 502, 503, 504 and 529. */
  retryStatuses?: readonly number[];
  /** Whether to read rate-limit headers and delay requests so that they stay under the limit. Default: `true`. */
  pacing?: boolean;
  /** The maximum number of queued calls for one origin and credential. Default: 10,000. */
  maxQueued?: number | string;
  /**
   * Identifies whose rate limit a request uses. Default: its `Authorization` header, API key, bot token or session
   * cookie.
   */
  credential?: (request: Request) => string | null | undefined;
  /**
   * Adds an `Idempotency-Key` to each POST or PATCH that has none, so that it can be retried. Only safe if the server
   * honours the key. Default: `false`.
   */
  generateIdempotencyKey?: boolean;
  /** Called before the delay that precedes each retry. */
  onRetry?: (event: RetryEvent) => unknown;
  /** Called with the error that the call is about to reject with. */
  onGiveUp?: (error: RetryGaveUpError) => unknown;
  /** The source of jitter, from 0 to 1. Default `Math.random`. */
  random?: () => number;
  /**
   * Sends each attempt. It is given a `Request` and an init. Default: the global `fetch` when the client is created.
   */
  fetch?: typeof fetch;
}

type NumericOption = 'maxAttempts' | 'baseDelayMs' | 'maxWaitMs' | 'timeoutMs' | 'maxQueued';

export type Settings = Readonly<
  Required<Omit<RateLimitedFetchOptions, NumericOption>> & Record<NumericOption, number>
> & {
  /** Whether the client may follow a redirect itself. A custom `fetch` might add credentials to it. */
  readonly mayFollowRedirects: boolean;
};

const MUST_BE_POSITIVE: readonly string[] = ['maxAttempts', 'timeoutMs'];
const MAY_BE_INFINITE: readonly string[] = ['maxWaitMs', 'timeoutMs'];

/** Fills in the defaults. Throws a `TypeError` that names the option at fault. */
export function resolveOptions(options: RateLimitedFetchOptions): Settings {
  const defaults: Omit<Settings, 'mayFollowRedirects'> = {
    maxAttempts: 5,
    baseDelayMs: 500,
    maxWaitMs: 120_000,
    timeoutMs: 60_000,
    retryStatuses: [429, 502, 503, 504, 529],
    pacing: true,
    maxQueued: 10_000,
    credential: credentialOf,
    generateIdempotencyKey: false,
    onRetry: () => undefined,
    onGiveUp: () => undefined,
    random: () => Math.random(),
    fetch: globalThis.fetch,
  };
  if (typeof options !== 'object' || options === null) reject('the options', 'an object', options);

  const settings: Record<string, unknown> = { ...defaults };
  for (const [name, value] of Object.entries(options)) {
    if (!Object.hasOwn(defaults, name)) {
      const known = Object.keys(defaults).join(', ');
      throw typeError(
        'RL_INVALID_OPTION',
        `createRateLimitedFetch: there is no option "${name}". The options are ${known}.`,
      );
    }
    if (value === undefined) continue;
    const type = name === 'fetch' ? 'function' : typeof settings[name];
    if (name === 'retryStatuses') settings[name] = toStatuses(name, value);
    else if (type === 'number') settings[name] = toNumber(name, value);
    else settings[name] = typeof value === type ? value : reject(name, `a ${type}`, value);
  }
  settings.mayFollowRedirects = options.fetch === undefined && runtimeShowsRedirects();
  return settings as Settings;
}

function toNumber(name: string, value: unknown): number {
  const number = typeof value === 'string' && /^\d+$/.test(value) ? Number(value) : value;
  const least = MUST_BE_POSITIVE.includes(name) ? 1 : 0;
  const mayBeInfinite = MAY_BE_INFINITE.includes(name);
  if (typeof number === 'number' && number >= least) {
    if (Number.isInteger(number) || (mayBeInfinite && number === Infinity)) return number;
  }
  return reject(name, `a whole number of at least ${least}${mayBeInfinite ? ', or Infinity' : ''}`, value);
}

function toStatuses(name: string, value: unknown): number[] {
  if (!Array.isArray(value)) return reject(name, 'an array of statuses, such as [429, 503]', value);
  return value.map((status: unknown, index) =>
    /^[45]\d\d$/.test(String(status))
      ? Number(status)
      : reject(`${name}[${index}]`, 'a status from 400 to 599', status),
  );
}

function reject(name: string, expected: string, value: unknown): never {
  const given = typeof value === 'string' ? `"${value}"` : typeof value === 'function' ? 'a function' : value;
  throw typeError(
    'RL_INVALID_OPTION',
    `createRateLimitedFetch: ${name} must be ${expected}, but got ${String(given)}.`,
  );
}
