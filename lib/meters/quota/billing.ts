import { wallMsOf, type Clock } from '../../core/clock.js';
import { days, hours } from '../../core/durations.js';
import type { AnyRequest } from '../../core/http.js';
import { invalid, readRecord } from '../../core/validation.js';
import type { Period } from '../hit.js';
import type { Calendar, PeriodUnit } from './calendar.js';
import { luxon } from './load-luxon.cjs';

/** A billing period. `start` and `end` are each a `Date`, an ISO 8601 string or Unix milliseconds. */
export interface BillingPeriod {
  start: Date | string | number;
  end: Date | string | number;
}

/** With no period, as for a subject that is not billed, the calendar applies. */
type MaybeBilled = BillingPeriod | null | undefined;

export interface BillingOptions {
  current: (request: AnyRequest) => MaybeBilled | Promise<MaybeBilled>;
  /** The length of the periods that follow an irregular one, such as a trial. */
  every?: PeriodUnit;
  /** An IANA name such as `'America/Sao_Paulo'`. Default: `'UTC'`. */
  timeZone?: string;
}

export type Billing = Pick<BillingOptions, 'current' | 'every'>;

/** The shortest and the longest that a period of each unit can be. */
const LENGTHS_MS: [PeriodUnit, number, number][] = [
  ['hour', hours(1), hours(1)],
  ['day', hours(23), hours(25)],
  ['week', days(7) - hours(1), days(7) + hours(1)],
  ['month', days(28) - hours(1), days(31) + hours(1)],
];

/** Undefined for a period of another length, such as a year. */
export const unitOf = ({ startMs, endMs }: Period): PeriodUnit | undefined =>
  LENGTHS_MS.find(([, least, most]) => endMs - startMs >= least && endMs - startMs <= most)?.[0];

export function readBillingPeriod(given: unknown, calendar: Calendar, name: string): Period | undefined {
  if (given === undefined || given === null) return undefined;
  const { start, end } = readRecord(given as BillingPeriod, name);
  const startMs = calendar.readAnchor(start, `${name}: start`);
  const endMs = calendar.readAnchor(end, `${name}: end`);
  if (startMs !== undefined && endMs !== undefined && startMs < endMs) return { startMs, endMs };
  throw invalid(name, '{ start, end }, with the end after the start', { start, end });
}

/**
 * The billed period or, past its end, the one that is taken to follow. A count belongs to the start of its period,
 * so this has to foresee what the billing system will say once the app has heard from it.
 */
export function periodFrom(billed: Period, clock: Clock, { every }: Billing, calendar: Calendar): Period {
  // A clock that has stepped back does not return to a period that was over.
  const nowMs = clock.stepBack?.wouldBeMs ?? wallMsOf(clock);
  if (nowMs < billed.endMs) return billed;
  const { DateTime } = luxon();
  const start = DateTime.fromMillis(billed.startMs, { zone: calendar.timeZone });
  const end = DateTime.fromMillis(billed.endMs, { zone: calendar.timeZone });
  // One end may have been cut short by its month: a plan that renews on the 31st ends February on the 28th.
  const anchor = start.day > end.day ? start : end;
  const months = 12 * (end.year - start.year) + end.month - start.month;
  const isWholeMonths =
    anchor === start ? start.plus({ months }).equals(end) : end.minus({ months }).equals(start);

  if (months > 0 && isWholeMonths && (every ?? 'month') === 'month') {
    const boundary = (count: number): number => anchor.plus({ months: count * months }).toMillis();
    let count = Math.max(0, Math.floor((nowMs - anchor.toMillis()) / (months * days(31) + hours(1))));
    while (boundary(count + 1) <= nowMs) count++;
    return { startMs: boundary(count), endMs: boundary(count + 1) };
  }
  if (every !== undefined) return calendar.periodAt(nowMs, billed.endMs);
  const lengthMs = billed.endMs - billed.startMs;
  const startMs = nowMs - ((nowMs - billed.endMs) % lengthMs);
  return { startMs, endMs: startMs + lengthMs };
}
