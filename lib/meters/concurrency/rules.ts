import { minutes } from '../../core/durations.js';
import { readFlag } from '../../core/validation.js';
import type { MeterRules } from '../meter.js';

/** Nobody can know when a slot will be free. */
export const SLOT_WAIT_MS = 1000;

const AT_ONCE = { en: 'at once', pt: 'simultaneas' };
const ONE_AT_A_TIME = { en: 'at a time', pt: 'por vez' };
/** The gender of an app's own unit is unknown, so Portuguese cannot use an adjective. */
const UNITS_AT_ONCE = { en: 'at once', pt: 'ao mesmo tempo' };

/** Allows `limit` requests in flight. Its window is only the time within which refusals lead to a ban. */
export const concurrency: MeterRules = {
  name: 'concurrency',
  isSlot: true,
  isLasting: false,
  read: ({ concurrent }, at) =>
    readFlag(concurrent ?? false, `${at}.concurrent`)
      ? { meter: 'concurrency', windowMs: minutes(1) }
      : undefined,
  list: () => ({ span: AT_ONCE.en, notes: [], entry: { concurrent: true } }),
  span: ({ limit, unit }, language) =>
    (limit === 1 ? ONE_AT_A_TIME : unit === undefined ? AT_ONCE : UNITS_AT_ONCE)[language],
  details: ({ limit }) => ({ limit, concurrent: true }),
  refillMs: () => undefined,
  waitWhenSpentMs: () => SLOT_WAIT_MS,
};
