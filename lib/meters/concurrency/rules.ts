import { minutes } from '../../core/durations.js';
import { readFlag } from '../../core/validation.js';
import type { MeterRules } from '../meter.js';

/** Nobody can know when a slot will be free. */
export const SLOT_WAIT_MS = 1000;

const AT_ONCE = { en: 'at once', pt: 'simultaneas' };

/** Admits `limit` pieces of work at once. Its window is only the time within which refusals lead to a ban. */
export const concurrency: MeterRules = {
  name: 'concurrency',
  isSlot: true,
  isLasting: false,
  read: ({ concurrent }, at) =>
    readFlag(concurrent ?? false, `${at}.concurrent`)
      ? { meter: 'concurrency', windowMs: minutes(1) }
      : undefined,
  list: () => ({ span: AT_ONCE.en, notes: [], entry: { concurrent: true } }),
  span: (_terms, language) => AT_ONCE[language],
  details: ({ limit }) => ({ limit, concurrent: true }),
  refillMs: () => undefined,
  waitWhenSpentMs: () => SLOT_WAIT_MS,
};
