import { DateTime, IANAZone } from 'luxon';
import { days, hours } from '../../core/durations.js';
import { invalid, optional, readChoice, readFunction, readOptions } from '../../core/validation.js';
import type { AnyRequest } from '../../core/http.js';
import type { Period } from '../hit.js';

export type PeriodUnit = 'hour' | 'day' | 'week' | 'month';

/** A moment at which a subject's periods begin, such as its billing date. With none, they follow the calendar. */
export type Anchor = Date | string | number | null | undefined;

export interface PeriodOptions {
  every: PeriodUnit;
  /** An IANA name such as `'America/Sao_Paulo'`. Default: `'UTC'`. */
  timeZone?: string;
  anchor?: (request: AnyRequest) => Anchor | Promise<Anchor>;
}

const LONGEST_MS = { hour: hours(1), day: hours(25), week: days(7) + hours(1), month: days(31) + hours(1) };
const MEAN_MS = { hour: hours(1), day: days(1), week: days(7), month: days(30.436875) };
const MAX_ANCHORS = 50_000;

/** The periods of one quota. Their boundaries are times on the zone's clocks, whatever daylight saving does. */
export class Calendar {
  /** The latest period of each anchor. Working one out costs more than the rest of a request's limiting. */
  private readonly latest = new Map<number | undefined, Period>();

  constructor(
    readonly every: PeriodUnit,
    readonly timeZone: string,
    readonly anchor: PeriodOptions['anchor'],
  ) {}

  get longestMs(): number {
    return LONGEST_MS[this.every];
  }

  periodAt(nowMs: number, anchorMs?: number): Period {
    const known = this.latest.get(anchorMs);
    if (known !== undefined && known.startMs <= nowMs && nowMs < known.endMs) return known;
    const period = anchorMs === undefined ? this.ofCalendar(nowMs) : this.ofAnchor(nowMs, anchorMs);
    if (this.latest.size >= MAX_ANCHORS) this.latest.delete(this.latest.keys().next().value);
    this.latest.set(anchorMs, period);
    return period;
  }

  /** An anchor in Unix milliseconds. A text with no offset is a time in the quota's zone. */
  readAnchor(anchor: unknown, name: string): number | undefined {
    if (anchor === undefined || anchor === null) return undefined;
    const ms =
      typeof anchor === 'string'
        ? DateTime.fromISO(anchor.trim(), { zone: this.timeZone }).toMillis()
        : anchor.valueOf();
    // A smaller number is most likely in seconds, as payment providers give them.
    if (typeof ms === 'number' && ms >= 1e11 && ms < 1e14) return Math.floor(ms);
    throw invalid(name, 'a Date, an ISO 8601 text or Unix milliseconds, from 1974 on', anchor);
  }

  private ofCalendar(nowMs: number): Period {
    const { every } = this;
    const start = DateTime.fromMillis(nowMs, { zone: this.timeZone }).startOf(every);
    return {
      startMs: start.toMillis(),
      endMs: start
        .plus({ [every]: 1 })
        .startOf(every)
        .toMillis(),
    };
  }

  /** Each boundary is counted from the anchor itself, so that a short month does not move those after it. */
  private ofAnchor(nowMs: number, anchorMs: number): Period {
    const anchor = DateTime.fromMillis(anchorMs, { zone: this.timeZone });
    const boundary = (count: number): number => anchor.plus({ [this.every]: count }).toMillis();
    let count = Math.floor((nowMs - anchorMs) / MEAN_MS[this.every]);
    while (boundary(count) > nowMs) count--;
    while (boundary(count + 1) <= nowMs) count++;
    return { startMs: boundary(count), endMs: boundary(count + 1) };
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
  if (!IANAZone.isValidZone(zone))
    throw invalid(`${name}.timeZone`, "an IANA name such as 'America/Sao_Paulo'", timeZone);
  return new Calendar(
    readChoice(every, isFull ? `${name}.every` : name, ['hour', 'day', 'week', 'month']),
    zone,
    optional(anchor, `${name}.anchor`, readFunction),
  );
}
