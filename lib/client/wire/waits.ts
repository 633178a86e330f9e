import { isSpent, type Reading } from './readings.js';
import { SHOULD_RETRY_FIELDS, WAIT_FIELDS } from './spellings.js';
import { ifSane, isCached, longest, readTimeMs } from './values.js';

const HOUR_MS = 3_600_000;

/** The first wait that is not absurd. If all are, the server still means "not now". */
export function chooseWaitMs(waits: readonly (number | undefined)[]): number | undefined {
  return waits.find((ms) => ifSane(ms) !== undefined) ?? longest(waits);
}

/** The wait that `Retry-After` or its like asks for. */
export function readRetryAfterMs(headers: Headers): number | undefined {
  return isCached(headers) ? undefined : chooseWaitMs(WAIT_FIELDS.map((name) => readTimeMs(headers, name)));
}

export function discouragesRetry(headers: Headers): boolean {
  return SHOULD_RETRY_FIELDS.some((name) => headers.get(name)?.toLowerCase() === 'false');
}

/**
 * Whether the server says that no retry will help. Beside a wait of over an hour, the same field only keeps an SDK from
 * sleeping that long: such a wait does help, and `maxWaitMs` decides.
 */
export function isFinal(headers: Headers, waitMs = 0): boolean {
  return discouragesRetry(headers) && waitMs <= HOUR_MS;
}

/** When the last of the spent budgets has room again. One that names no reset has room after its window. */
export function spentResetMs(readings: readonly Reading[]): number | undefined {
  return longest(readings.filter(isSpent).map(({ resetMs, windowMs }) => resetMs ?? windowMs));
}

/**
 * When the budgets that refused a request have room again. If none is shown as spent, the suspects are those that
 * do not say what is left, and weighted ones that run low.
 */
export function refusalResetMs(readings: readonly Reading[]): number | undefined {
  if (readings.some(isSpent)) return spentResetMs(readings);
  const isSuspect = ({ remaining, weighted, limit = Infinity }: Reading): boolean =>
    remaining === undefined || (weighted === true && remaining < limit / 2);
  return longest(readings.filter(isSuspect).map(({ resetMs }) => resetMs));
}
