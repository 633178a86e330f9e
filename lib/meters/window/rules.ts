import { perDuration } from '../../core/duration-words.js';
import { minutes } from '../../core/durations.js';
import { readDuration } from '../../core/validation.js';
import type { MeterOptions, MeterRules } from '../meter.js';

export const readWindowMs = ({ windowMs }: MeterOptions, at: string): number =>
  readDuration(windowMs ?? minutes(1), `${at}.windowMs`);

/** The default algorithm: each hit counts for exactly one window. */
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
  span: ({ windowMs }, language) => perDuration(windowMs, language),
  details: ({ limit, windowMs }) => (windowMs === 60_000 ? {} : { limit, window_seconds: windowMs / 1000 }),
  refillMs: ({ windowMs }) => windowMs,
  waitWhenSpentMs: ({ windowMs }) => windowMs,
};
