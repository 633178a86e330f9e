import { readAmount } from './validation.js';

/** Makes a helper that converts a number of some unit, or a string of digits, into milliseconds. */
const unit =
  (name: string, unitMs: number) =>
  (amount: number | string): number =>
    Math.round(readAmount(amount, `${name}()`) * unitMs);

export const seconds = unit('seconds', 1000);
export const minutes = unit('minutes', 60_000);
export const hours = unit('hours', 3_600_000);
export const days = unit('days', 86_400_000);

/** Node fires a longer timer at once. */
export const LONGEST_TIMER_MS = 2 ** 31 - 1;
