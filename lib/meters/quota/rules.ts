import { PER, type Language } from '../../core/duration-words.js';
import { days, hours } from '../../core/durations.js';
import { readFunction, readOptions } from '../../core/validation.js';
import type { MeterRules, Terms } from '../meter.js';
import { slidingWindow } from '../window/rules.js';
import { readCalendar, type PeriodUnit } from './calendar.js';

export const PERIOD_NAMES: Record<PeriodUnit, Record<Language, string>> = {
  hour: { en: 'hour', pt: 'hora' },
  day: { en: 'day', pt: 'dia' },
  week: { en: 'week', pt: 'semana' },
  month: { en: 'month', pt: 'mes' },
};

const YEAR = { en: 'year', pt: 'ano' };
const BILLING_PERIOD = { en: 'billing period', pt: 'periodo de cobranca' };

/** Only a billing period can have a length that is no `PeriodUnit`. Daylight saving time may shift it by an hour. */
function nameOf({ period, windowMs }: Terms): Record<Language, string> {
  if (period !== undefined) return PERIOD_NAMES[period];
  return windowMs >= days(365) - hours(1) && windowMs <= days(366) + hours(1) ? YEAR : BILLING_PERIOD;
}

/** Admits `limit` units in each calendar period. */
export const quota: MeterRules = {
  ...slidingWindow,
  name: 'quota',
  isLasting: true,
  read({ period }, at) {
    if (period === undefined) return undefined;
    const name = `${at}.period`;
    if (typeof period !== 'object' || period === null || !('current' in period)) {
      const calendar = readCalendar(period, name);
      return { meter: 'quota', windowMs: calendar.longestMs, calendar };
    }
    const { current, every, timeZone } = readOptions(period, name, ['current', 'every', 'timeZone']);
    const calendar = readCalendar({ every: every ?? 'month', timeZone }, name);
    const billing = { current: readFunction(current, `${name}.current`), every: every && calendar.every };
    return { meter: 'quota', windowMs: calendar.longestMs, calendar, billing };
  },
  list({ calendar, billing }) {
    const { every, timeZone, anchor } = calendar!;
    if (billing) return { span: 'per billing period', notes: [], entry: { period: 'billing' } };
    const notes = anchor ? [timeZone, "from the subject's anchor"] : [timeZone];
    return { span: `per ${every}`, notes, entry: { period: every, timeZone } };
  },
  span: (terms, language) => `${PER[language]} ${nameOf(terms)[language]}`,
  details: (terms) => ({ ...slidingWindow.details(terms), period: terms.period }),
};
