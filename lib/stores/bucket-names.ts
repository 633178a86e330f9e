import type { Hit, Period } from '../meters/hit.js';

/** Spelling two dates takes longer than the rest of a decision in memory. */
const periodNames = new WeakMap<Period, string>();

/** Both ends, since periods of different units or anchors can start together. */
export function periodName(period: Period): string {
  let name = periodNames.get(period);
  if (name === undefined) periodNames.set(period, (name = `${period.startMs}-${period.endMs}`));
  return name;
}

/** Tells a hit's bucket from the others of its budget and period. */
export const bucketKey = ({ subject, partition }: Hit): string =>
  partition === '' ? subject : `${subject} ${partition}`;

/** Tells a hit's bucket from the others of its budget. */
export function bucketName(hit: Hit): string {
  return hit.period === undefined ? bucketKey(hit) : `${bucketKey(hit)} ${periodName(hit.period)}`;
}
