import { isSpent, readLimits, type Reading } from '../wire/readings.js';
import type { Refusal, RefusalKind } from '../wire/refusal.js';
import { ifSane, isCached } from '../wire/values.js';
import { discouragesRetry, refusalResetMs } from '../wire/waits.js';

const MAX_READINGS = 8;

export type Count = Reading & { readonly remaining: number };

/** What a response tells the pacer. */
export interface Answer {
  /** The budgets with least left. `undefined` if the response does not tell which budgets there are. */
  readonly counts?: readonly Count[];
  readonly refusal?: RefusalKind;
  /** How long a refusal holds other calls. */
  readonly waitMs?: number;
}

export function readAnswer(
  { status, headers, redirected, url }: Response,
  refusal: Refusal | undefined,
  origin: string,
  maxWaitMs: number,
): Answer {
  if (isCached(headers) || (redirected && new URL(url).origin !== origin)) return {};
  const readings = readLimits(headers);
  const counts = readings
    .filter((reading): reading is Count => reading.remaining !== undefined)
    .sort((a, b) => a.remaining - b.remaining)
    .slice(0, MAX_READINGS);
  // An error without readings may come from a proxy.
  if (!refusal) return status >= 400 && counts.length === 0 ? {} : { counts };

  // A call that was refused for its own cost says nothing of the room for others.
  const hasRoom = counts.length > 0 && !counts.some(isSpent);
  if (refusal.isFinal || (refusal.kind === 'quota' && hasRoom && discouragesRetry(headers))) return {};

  // A wait that no call can sit out would close the route, so a reset beside it is tried first.
  const askedMs = ifSane(refusal.retryAfterMs);
  const waitMs =
    askedMs !== undefined && askedMs > maxWaitMs
      ? Math.min(askedMs, refusalResetMs(readings) ?? askedMs)
      : askedMs;
  return { counts, refusal: refusal.kind, waitMs };
}
