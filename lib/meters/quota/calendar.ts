import type { Zone } from 'luxon';
import { wallMsOf, type Clock } from '../../core/clock.js';
import { days, hours } from '../../core/durations.js';
import { invalid, optional, readChoice, readFunction, readOptions } from '../../core/validation.js';
import type { AnyRequest } from '../../core/http.js';
import type { Period } from '../hit.js';
import { anchoredPeriod, calendarPeriod, type PeriodUnit } from './boundaries.js';
import { luxon } from './load-luxon.cjs';

export type { PeriodUnit };

/** A time at which a subject's periods begin, such as its billing date. Without one, they follow the calendar. */
export type Anchor = Date | string | number | null | undefined;

export interface PeriodOptions {
  every: PeriodUnit;
  /** An IANA name such as `'America/Sao_Paulo'`. Default: `'UTC'`. */
  timeZone?: string;
  anchor?: (request: AnyRequest) => Anchor | Promise<Anchor>;
}

const LONGEST_MS = { hour: hours(1), day: hours(25), week: days(7) + hours(1), month: days(31) + hours(1) };
const MAX_ANCHORS = 50_000;

/** The latest period of each anchor. Working one out costs more than the rest of a request's limiting. */
type Latest = Map<number | undefined, Period>;

/** The periods of one quota. Their boundaries are times on the zone's clocks, whatever daylight saving does. */
export class Calendar {
  private readonly latest: Latest = new Map();
  /** Those that the wall clock has stepped back from. */
  private readonly leftBehind: Latest = new Map();
  private readonly zone: Zone;

  constructor(
    readonly every: PeriodUnit,
    readonly timeZone: string,
    readonly anchor: PeriodOptions['anchor'],
  ) {
    this.zone = luxon().Info.normalizeZone(timeZone);
  }

  get longestMs(): number {
    return LONGEST_MS[this.every];
  }

  periodAt(nowMs: number, anchorMs?: number): Period {
    return this.find(this.latest, nowMs, anchorMs);
  }

  /**
   * The period of the wall clock. If that has stepped back out of a period, the period is kept for as long as it
   * would have lasted: the one before may have been spent and forgotten.
   */
  presentPeriod(clock: Clock, anchorMs?: number): Period {
    const { stepBack } = clock;
    if (stepBack !== undefined) {
      const left = this.find(this.leftBehind, stepBack.fromMs, anchorMs);
      if (stepBack.wouldBeMs < left.endMs) return left;
    }
    return this.periodAt(wallMsOf(clock), anchorMs);
  }

  /** An anchor in Unix milliseconds. A string with no offset is a time in the quota's zone. */
  readAnchor(anchor: unknown, name: string): number | undefined {
    if (anchor === undefined || anchor === null) return undefined;
    const ms = typeof anchor === 'string' ? this.firstInstantOf(anchor.trim()) : anchor.valueOf();
    // A smaller number is most likely in seconds, as payment providers give them.
    if (typeof ms === 'number' && ms >= 1e11 && ms < 1e14) return Math.floor(ms);
    throw invalid(name, 'a Date, an ISO 8601 string or Unix milliseconds, from 1974 on', anchor);
  }

  private find(latest: Latest, nowMs: number, anchorMs: number | undefined): Period {
    const known = latest.get(anchorMs);
    if (known !== undefined && known.startMs <= nowMs && nowMs < known.endMs) return known;
    const { every, zone } = this;
    const period =
      anchorMs === undefined
        ? calendarPeriod(every, zone, nowMs)
        : anchoredPeriod(every, zone, nowMs, anchorMs);
    if (latest.size >= MAX_ANCHORS) latest.delete(latest.keys().next().value);
    latest.set(anchorMs, period);
    return period;
  }

  /** Of a time that comes twice, Luxon would take the one with the offset that the zone has today. */
  private firstInstantOf(text: string): number {
    const { DateTime } = luxon();
    const times = DateTime.fromISO(text, { zone: this.zone, setZone: true }).getPossibleOffsets();
    return Math.min(...times.map((time) => time.toMillis()));
  }
}

export function readCalendar(period: PeriodUnit | PeriodOptions, name: string): Calendar {
  const isFull = typeof period === 'object';
  const {
    every,
    timeZone = 'UTC',
    anchor,
  } = isFull
    ? readOptions(period, name, ['every', 'timeZone', 'anchor'])
    : ({ every: period } as PeriodOptions);
  const zone = String(timeZone).trim();
  if (!luxon().IANAZone.isValidZone(zone))
    throw invalid(`${name}.timeZone`, "an IANA name such as 'America/Sao_Paulo'", timeZone);
  return new Calendar(
    readChoice(every, isFull ? `${name}.every` : name, ['hour', 'day', 'week', 'month']),
    zone,
    optional(anchor, `${name}.anchor`, readFunction),
  );
}
