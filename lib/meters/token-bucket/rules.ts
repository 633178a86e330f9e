import { readAmountOption, readBurst } from '../amount.js';
import type { MeterRules } from '../meter.js';
import { readWindowMs, slidingWindow } from '../window/rules.js';

/** Holds `burst` units, and refills `limit` of them evenly in each window. */
export const tokenBucket: MeterRules = {
  ...slidingWindow,
  name: 'bucket',
  read(options, at) {
    if (options.burst === undefined) return undefined;
    const burst = readAmountOption(options.burst, `${at}.burst`, readBurst);
    return { meter: 'bucket', windowMs: readWindowMs(options, at), burst };
  },
  list: (metering) => ({
    ...slidingWindow.list(metering),
    notes: [typeof metering.burst === 'number' ? `burst ${metering.burst}` : 'a computed burst'],
  }),
  details: (terms) => ({ ...slidingWindow.details(terms), burst: terms.burst }),
  refillMs: ({ limit, burst, windowMs }) => (limit === 0 ? windowMs : (windowMs * burst!) / limit),
  waitWhenSpentMs: ({ limit, windowMs }) => windowMs / (limit || 1),
};
