import type { Language } from '../core/duration-words.js';
import type { Whole } from '../core/validation.js';
import type { Amount, AmountOption } from './amount.js';
import type { Meter } from './hit.js';
import type { Billing, BillingOptions } from './quota/billing.js';
import type { Calendar, PeriodOptions, PeriodUnit } from './quota/calendar.js';

/** The options of a policy that choose its algorithm. */
export interface MeterOptions {
  /** Default: one minute. */
  windowMs?: Whole;
  /** Makes it a token bucket, which refills `limit` units in each window and holds this many. */
  burst?: AmountOption;
  /** Makes it a quota of `limit` units for each calendar period, in place of a window. */
  period?: (PeriodUnit & { every?: undefined }) | PeriodOptions | BillingOptions;
  /**
   * Makes `limit` the most requests in flight at once, across all processes. A GraphQL field holds its slot until it
   * resolves, and a subscription until it ends. `reset` and `app.close()` free slots at once. Slots that Redis loses
   * are restored within about 4 seconds.
   */
  concurrent?: boolean;
}

/** How a policy counts. */
export interface Metering {
  /** As in `Budget`. `meterOf` gives its rules. */
  readonly meter?: Meter | undefined;
  /** For a quota, the longest that its period can be. */
  readonly windowMs: number;
  /** `'limit'`: as much as the limit's function gives. */
  readonly burst?: Amount | 'limit' | undefined;
  readonly calendar?: Calendar | undefined;
  /** Where a quota's periods come from, if not from its calendar. */
  readonly billing?: Billing | undefined;
}

/** The figures by which one hit was decided. */
export interface Terms {
  readonly limit: number;
  /** For a quota, the length of the present period. */
  readonly windowMs: number;
  readonly burst?: number | undefined;
  readonly period?: PeriodUnit | undefined;
  readonly unit?: string | undefined;
}

/** How a policy is listed in the table of routes and in OpenAPI. */
export interface Listing {
  /** Such as `per 60 s`. */
  readonly span: string;
  readonly notes: readonly string[];
  /** Its properties in `x-rate-limits`. */
  readonly entry: object;
}

export type MeterName = Meter | 'window';

/** Describes a rate limiting algorithm, apart from how each store keeps its counts. */
export interface MeterRules {
  readonly name: MeterName;
  /** A hit is a slot: it counts while its request is in flight, and does not expire. */
  readonly isSlot: boolean;
  /** A count lasts a whole period, so it is written back after an outage and is the last to be evicted. */
  readonly isLasting: boolean;
  /** Undefined if the options do not choose this algorithm. `at` names them in errors. */
  read(options: MeterOptions, at: string): Metering | undefined;
  list(metering: Metering): Listing;
  /** What follows the limit in a sentence, such as `per minute`. */
  span(terms: Terms, language: Language): string;
  /** What a refusal's body says of the terms besides the limit per minute. */
  details(terms: Terms): object;
  /** The time in which a budget that was spent at once is full again; undefined if time frees nothing. */
  refillMs(terms: Terms): number | undefined;
  /** The wait of a client that has just spent the whole budget at once. */
  waitWhenSpentMs(terms: Terms): number;
}
