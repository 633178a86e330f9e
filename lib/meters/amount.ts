import type { AnyRequest } from '../core/http.js';
import { readWhole, type Whole } from '../core/validation.js';

/** A whole number, or a function that works it out for each request. */
export type AmountOption = Whole | ((request: AnyRequest) => Whole | Promise<Whole>);

/** A plan's terms. Those that it leaves out are the policy's. */
export interface PlanTerms {
  limit: Whole;
  windowMs?: Whole;
  burst?: Whole;
}

export type LimitFunction = (request: AnyRequest) => Whole | PlanTerms | Promise<Whole | PlanTerms>;

export type Amount = number | Exclude<AmountOption, Whole>;

/** Checks a fixed amount now; what a function returns is checked on each request. */
export const readAmountOption = <F extends LimitFunction>(
  value: Whole | F,
  name: string,
  read: (value: unknown, name: string) => number,
): number | F => (typeof value === 'function' ? value : read(value, name));

export const readBurst = (value: unknown, name: string): number => readWhole(value, name, 1);
