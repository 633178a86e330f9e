import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { readCalendar } from '../../lib/meters/quota/calendar.js';

const iso = (ms) => new Date(ms).toISOString().slice(0, 16);
const NEW_YORK = 'America/New_York';

test.each([
  ['hour', 'UTC', null, '2031-05-05T10:59', '2031-05-05T10:00', '2031-05-05T11:00'],
  ['hour', 'Asia/Kolkata', null, '2031-05-05T10:00', '2031-05-05T09:30', '2031-05-05T10:30'],
  // The hour that comes twice is two periods.
  ['hour', NEW_YORK, null, '2031-11-02T05:30', '2031-11-02T05:00', '2031-11-02T06:00'],
  ['hour', NEW_YORK, null, '2031-11-02T06:30', '2031-11-02T06:00', '2031-11-02T07:00'],
  ['day', NEW_YORK, null, '2031-03-09T12:00', '2031-03-09T05:00', '2031-03-10T04:00'],
  ['day', NEW_YORK, null, '2031-11-02T12:00', '2031-11-02T04:00', '2031-11-03T05:00'],
  // This day has no midnight, and the next one has.
  ['day', 'America/Sao_Paulo', null, '2018-11-04T12:00', '2018-11-04T03:00', '2018-11-05T02:00'],
  ['week', 'UTC', null, '2031-05-04T23:59', '2031-04-28T00:00', '2031-05-05T00:00'],
  [' Month ', 'UTC', null, '2031-12-01T00:00', '2031-12-01T00:00', '2032-01-01T00:00'],
  ['month', 'UTC', '2031-01-31', '2031-02-27T00:00', '2031-01-31T00:00', '2031-02-28T00:00'],
  ['month', 'UTC', '2031-01-31', '2031-02-28T00:00', '2031-02-28T00:00', '2031-03-31T00:00'],
  ['month', 'UTC', '2031-01-31', '2032-03-01T00:00', '2032-02-29T00:00', '2032-03-31T00:00'],
  ['month', 'UTC', '2040-01-15', '2031-02-01T00:00', '2031-01-15T00:00', '2031-02-15T00:00'],
  ['month', NEW_YORK, '2031-01-20T09:00', '2031-03-01T00:00', '2031-02-20T14:00', '2031-03-20T13:00'],
])('a %s in %s, anchored at %s, runs at %s from %s to %s', (every, timeZone, anchor, now, start, end) => {
  const calendar = readCalendar({ every, timeZone }, 'period');
  const { startMs, endMs } = calendar.periodAt(Date.parse(`${now}Z`), calendar.readAnchor(anchor, 'anchor'));
  expect([iso(startMs), iso(endMs)]).toEqual([start, end]);
});

test('periods hold the present, follow each other without a gap, and are no longer than the longest', () => {
  const time = fc.integer({ min: Date.UTC(2020, 0), max: Date.UTC(2035, 0) });
  const zone = fc.constantFrom('UTC', NEW_YORK, 'America/Santiago', 'Asia/Kathmandu', 'Africa/Cairo');
  const property = fc.property(
    fc.constantFrom('hour', 'day', 'week', 'month'),
    zone,
    time,
    fc.option(time, { nil: undefined }),
    (every, timeZone, now, anchor) => {
      const calendar = readCalendar({ every, timeZone }, 'period');
      const { startMs, endMs } = calendar.periodAt(now, anchor);
      expect(startMs <= now && now < endMs && endMs - startMs <= calendar.longestMs).toBe(true);
      expect([
        calendar.periodAt(endMs, anchor).startMs,
        calendar.periodAt(startMs - 1, anchor).endMs,
      ]).toEqual([endMs, startMs]);
    },
  );
  fc.assert(property, { seed: 13, numRuns: 400 });
});

test.each([1_769_817_600, 'last Tuesday', new Date(NaN), {}])(
  'the anchor %j is refused by name',
  (anchor) => {
    expect(() => readCalendar('month', 'period').readAnchor(anchor, 'anchor')).toThrow(
      /^anchor must be a Date/,
    );
  },
);
