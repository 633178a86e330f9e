// Where periods begin and end. All of it follows from a zone's offsets, so every process gets the same answer.
import type { Zone } from 'luxon';
import { days, hours, minutes } from '../../core/durations.js';
import type { Period } from '../hit.js';
import { luxon } from './load-luxon.cjs';

export type PeriodUnit = 'hour' | 'day' | 'week' | 'month';

const [MINUTE_MS, HOUR_MS, DAY_MS] = [minutes(1), hours(1), days(1)];
const MEAN_MS = { hour: HOUR_MS, day: DAY_MS, week: days(7), month: days(30.436875) };

const offsetMs = (zone: Zone, atMs: number): number => Math.round(zone.offset(atMs) * MINUTE_MS);

/** The first instant at which the zone's clocks show `localMs`. If they skip it, the one at which they would have. */
function firstInstant(zone: Zone, localMs: number): number {
  const candidates = [-DAY_MS, DAY_MS].map((apartMs) => localMs - offsetMs(zone, localMs + apartMs));
  return candidates.find((atMs) => atMs + offsetMs(zone, atMs) === localMs) ?? candidates[0]!;
}

/** The period that holds `nowMs`, among boundaries that are numbered in order. `count` is an estimate of its start. */
function periodAmong(boundary: (count: number) => number, count: number, nowMs: number): Period {
  let startMs = boundary(count);
  while (startMs > nowMs) startMs = boundary(--count);
  let endMs = boundary(++count);
  while (endMs <= nowMs) [startMs, endMs] = [endMs, boundary(++count)];
  return { startMs, endMs };
}

/** An hour that comes twice is two periods, and a change of the clocks by part of an hour ends a period. */
function hourAt(zone: Zone, nowMs: number): Period {
  const pastTheHourMs = (atMs: number): number =>
    (((nowMs + offsetMs(zone, atMs)) % HOUR_MS) + HOUR_MS) % HOUR_MS;
  const pastMs = pastTheHourMs(nowMs);
  /** The instant nearest to `outerMs` up to which hours begin as they do now. */
  function edgeTowards(outerMs: number): number {
    if (pastTheHourMs(outerMs) === pastMs) return outerMs;
    let innerMs = nowMs;
    while (Math.abs(outerMs - innerMs) > 1) {
      const middleMs = Math.floor((innerMs + outerMs) / 2);
      if (pastTheHourMs(middleMs) === pastMs) innerMs = middleMs;
      else outerMs = middleMs;
    }
    return innerMs;
  }
  return { startMs: edgeTowards(nowMs - pastMs), endMs: edgeTowards(nowMs - pastMs + HOUR_MS - 1) + 1 };
}

/** A day begins at its first midnight, and has begun even if the clocks then go back to the day before. */
export function calendarPeriod(every: PeriodUnit, zone: Zone, nowMs: number): Period {
  if (every === 'hour') return hourAt(zone, Math.floor(nowMs));
  const { DateTime } = luxon();
  const local = DateTime.fromMillis(nowMs + offsetMs(zone, nowMs), { zone: 'UTC' }).startOf(every);
  return periodAmong((count) => firstInstant(zone, local.plus({ [every]: count }).toMillis()), 0, nowMs);
}

/** Each boundary is counted from the anchor itself, so that a short month does not move those after it. */
export function anchoredPeriod(every: PeriodUnit, zone: Zone, nowMs: number, anchorMs: number): Period {
  const anchor = luxon().DateTime.fromMillis(anchorMs, { zone });
  const count = Math.floor((nowMs - anchorMs) / MEAN_MS[every]);
  return periodAmong((count) => anchor.plus({ [every]: count }).toMillis(), count, nowMs);
}
