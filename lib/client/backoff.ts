import type { Failure } from './failure.js';

/** The wait before a retry is at least `leastMs`. Jitter adds up to `jitterMs`. */
export interface Backoff {
  readonly leastMs: number;
  readonly jitterMs: number;
}

/** What to wait after the `attempt`th failure. A wait that the server named replaces the exponential one. */
export function backoffFor({ kind, retryAfterMs }: Failure, attempt: number, baseDelayMs: number): Backoff {
  const exponentialMs = baseDelayMs * 2 ** Math.min(attempt - 1, 64);
  if (retryAfterMs === undefined) return { leastMs: exponentialMs, jitterMs: exponentialMs };

  // An outage sends every caller away together, so their return is spread wider than one caller's.
  const proportionalMs = kind === 'outage' ? retryAfterMs : retryAfterMs / 4;
  return { leastMs: retryAfterMs, jitterMs: Math.max(proportionalMs, Math.min(exponentialMs, 1000)) };
}
