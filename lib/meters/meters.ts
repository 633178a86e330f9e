import { concurrency } from './concurrency/rules.js';
import type { Meter } from './hit.js';
import type { Metering, MeterName, MeterOptions, MeterRules } from './meter.js';
import { quota } from './quota/rules.js';
import { tokenBucket } from './token-bucket/rules.js';
import { slidingWindow } from './window/rules.js';

/** The window comes last, since it takes any options. */
const METERS: Record<MeterName, MeterRules> = {
  quota,
  bucket: tokenBucket,
  concurrency,
  window: slidingWindow,
};

/** Budgets and decisions, which custom stores and contracts read, leave the default algorithm unnamed. */
export const meterOf = ({ meter }: { readonly meter?: Meter | undefined }): MeterRules =>
  meter === undefined ? slidingWindow : METERS[meter];

export function readMetering(options: MeterOptions, at: string): Metering {
  const chosen = Object.values(METERS).map((rules) => rules.read(options, at));
  const { meter, windowMs, burst, calendar, billing } = chosen.find((metering) => metering !== undefined)!;
  return { meter, windowMs, burst, calendar, billing };
}
