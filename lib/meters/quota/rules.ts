import type { Language, MeterRules } from '../meter.js';
import { PER, slidingWindow } from '../window/rules.js';
import { readCalendar, type PeriodUnit } from './calendar.js';

export const PERIOD_NAMES: Record<PeriodUnit, Record<Language, string>> = {
  hour: { en: 'hour', pt: 'hora' },
  day: { en: 'day', pt: 'dia' },
  week: { en: 'week', pt: 'semana' },
  month: { en: 'month', pt: 'mes' },
};

/** Admits `limit` units in each calendar period. */
export const quota: MeterRules = {
  ...slidingWindow,
  name: 'quota',
  isLasting: true,
  read({ period }, at) {
    if (period === undefined) return undefined;
    const calendar = readCalendar(period, `${at}.period`);
    return { meter: 'quota', windowMs: calendar.longestMs, calendar };
  },
  list({ calendar }) {
    const { every, timeZone, anchor } = calendar!;
    const notes = anchor ? [timeZone, "from the subject's anchor"] : [timeZone];
    return { span: `per ${every}`, notes, entry: { period: every, timeZone } };
  },
  span: ({ period }, language) => `${PER[language]} ${PERIOD_NAMES[period!][language]}`,
  details: (terms) => ({ ...slidingWindow.details(terms), period: terms.period }),
};
