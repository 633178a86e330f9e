import type { Hit, Period } from '../meters/hit.js';

/** Both ends, since periods of different units or anchors can start together. */
export const periodName = ({ startMs, endMs }: Period): string => `${startMs}-${endMs}`;

/** Tells a hit's bucket from the others of its budget and period. */
export const bucketKey = ({ subject, partition }: Hit): string =>
  partition === '' ? subject : `${subject} ${partition}`;

/** Tells a hit's bucket from the others of its budget. */
export function bucketName(hit: Hit): string {
  return hit.period === undefined ? bucketKey(hit) : `${bucketKey(hit)} ${periodName(hit.period)}`;
}
