import { days, hours, minutes, seconds } from '../../core/durations.js';
import { readDuration } from '../../core/validation.js';
import type { Language, MeterOptions, MeterRules } from '../meter.js';

const UNITS = [
  { ms: days(1), en: 'day', pt: 'dia' },
  { ms: hours(1), en: 'hour', pt: 'hora' },
  { ms: minutes(1), en: 'minute', pt: 'minuto' },
  { ms: seconds(1), en: 'second', pt: 'segundo' },
];

export const PER: Record<Language, string> = { en: 'per', pt: 'por' };

export const readWindowMs = ({ windowMs }: MeterOptions, at: string): number =>
  readDuration(windowMs ?? minutes(1), `${at}.windowMs`);

/** The default meter: each hit counts for exactly one window. */
export const slidingWindow: MeterRules = {
  name: 'window',
  isSlot: false,
  isLasting: false,
  read: (options, at) => ({ windowMs: readWindowMs(options, at) }),
  list: ({ windowMs }) => ({
    span: `per ${windowMs / 1000} s`,
    notes: [],
    entry: { windowSeconds: windowMs / 1000 },
  }),
  span({ windowMs }, language) {
    const unit = UNITS.find(({ ms }) => windowMs % ms === 0) ?? UNITS.at(-1)!;
    const count = windowMs / unit.ms;
    return `${PER[language]} ${count === 1 ? unit[language] : `${count} ${unit[language]}s`}`;
  },
  details: ({ limit, windowMs }) => (windowMs === 60_000 ? {} : { limit, window_seconds: windowMs / 1000 }),
  refillMs: ({ windowMs }) => windowMs,
  waitWhenSpentMs: ({ windowMs }) => windowMs,
};
