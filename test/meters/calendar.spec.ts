import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { IANAZone } from 'luxon';
import { Calendar, readCalendar } from '../../lib/meters/quota/calendar.js';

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
  // This day has two midnights.
  ['day', 'Atlantic/Azores', null, '2027-10-31T00:30', '2027-10-31T00:00', '2027-11-01T01:00'],
  ['day', 'Atlantic/Azores', null, '2027-10-31T12:00', '2027-10-31T00:00', '2027-11-01T01:00'],
  ['day', 'Atlantic/Azores', '2027-10-31', '2027-10-31T12:00', '2027-10-31T00:00', '2027-11-01T01:00'],
  // Here the clocks change by half an hour.
  ['hour', 'Australia/Lord_Howe', null, '2027-04-03T14:59', '2027-04-03T14:00', '2027-04-03T15:00'],
  ['hour', 'Australia/Lord_Howe', null, '2027-04-03T15:00', '2027-04-03T15:00', '2027-04-03T15:30'],
  ['hour', 'Australia/Lord_Howe', null, '2027-10-02T15:45', '2027-10-02T15:30', '2027-10-02T16:00'],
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

const [HOUR, DAY] = [3_600_000, 86_400_000];

/** One zone for each change of the clocks. Zones that change at one instant between the same offsets are alike. */
function changesOfAllZones(fromMs, toMs) {
  const changes = new Map();
  for (const timeZone of Intl.supportedValuesOf('timeZone')) {
    const format = new Intl.DateTimeFormat('en', { timeZone, timeZoneName: 'longOffset' });
    const offsetAt = (ms) => format.format(ms).split('GMT')[1];
    for (let ms = fromMs, before = offsetAt(ms); ms < toMs; ms += 24 * DAY) {
      const after = offsetAt(ms + 24 * DAY);
      if (after === before) continue;
      let atMs = ms;
      for (let step = 2 ** 15 * 60_000; step >= 60_000; step /= 2)
        if (atMs + step < ms + 24 * DAY && offsetAt(atMs + step) === before) atMs += step;
      changes.set(`${atMs} ${before} ${after}`, [timeZone, atMs + 60_000]);
      before = after;
    }
  }
  return [...changes.values()];
}

test('around each change of the clocks in every zone, an instant lies in one period, whichever process asks', () => {
  const changes = changesOfAllZones(Date.UTC(2010, 0), Date.UTC(2030, 0));
  expect(changes.length).toBeGreaterThan(1000);
  const faults = [];
  for (const [timeZone, changeMs] of changes) {
    const zone = IANAZone.create(timeZone);
    const isNearMonthStart = [-DAY, DAY].some((ms) => new Date(changeMs + ms).getUTCDate() <= 3);
    expect(zone.offset(changeMs - 1)).not.toBe(zone.offset(changeMs));
    for (const every of ['hour', 'day', 'week', ...(isNearMonthStart ? ['month'] : [])]) {
      // A new calendar has nothing cached, like another process.
      const ask = (ms) => new Calendar(every, timeZone).periodAt(ms);
      const isPeriodOf = (period, ms) =>
        period.startMs <= ms &&
        ms < period.endMs &&
        `${Object.values(ask(ms))}` === `${Object.values(period)}`;
      for (let period = ask(changeMs - HOUR); period.startMs <= changeMs + HOUR / 2;) {
        const next = ask(period.endMs);
        const nearChange = [changeMs - 1, changeMs].filter((ms) => period.startMs <= ms && ms < period.endMs);
        const isWhole = [period.startMs, period.endMs - 1, ...nearChange].every((ms) =>
          isPeriodOf(period, ms),
        );
        if (!isWhole || next.startMs !== period.endMs || next.endMs <= next.startMs) {
          faults.push([timeZone, every, iso(changeMs)]);
          break;
        }
        period = next;
      }
    }
  }
  expect(faults).toEqual([]);
});

test.each([1_769_817_600, 'last Tuesday', new Date(NaN), {}])(
  'the anchor %j is refused by name',
  (anchor) => {
    expect(() => readCalendar('month', 'period').readAnchor(anchor, 'anchor')).toThrow(
      /^RL_INVALID_OPTION: anchor must be a Date/,
    );
  },
);
