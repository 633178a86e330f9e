import { configError, invalid, readList } from '../core/validation.js';
import type { Metering } from '../meters/meter.js';

const MAX_THRESHOLDS = 10;

function readThreshold(value: unknown, name: string): number {
  const share = typeof value === 'string' ? Number(value) : value;
  if (typeof share === 'number' && share > 0 && share <= 1) return share;
  throw invalid(`Each of ${name}`, 'a share of the quota above 0 and up to 1, such as 0.8 for 80%', value);
}

/** A policy's thresholds, lowest first, or undefined if it has none. `at` names the policy in errors. */
export function readNotifyAt(
  given: readonly unknown[] | undefined,
  { meter }: Metering,
  at: string,
): readonly number[] | undefined {
  const name = `${at}.notifyAt`;
  if (given === undefined || readList(given, name).length === 0) return undefined;
  if (meter !== 'quota')
    throw configError(
      'RL_INVALID_OPTION',
      `${at} has notifyAt, but is not a quota. Add a period, or remove notifyAt.`,
    );
  if (given.length > MAX_THRESHOLDS) throw invalid(name, `at most ${MAX_THRESHOLDS} thresholds`, given);
  return [...new Set(given.map((value) => readThreshold(value, name)))].sort((one, other) => one - other);
}
