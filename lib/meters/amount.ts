import type { AnyRequest } from '../core/http.js';
import { invalid, readWhole, type Whole } from '../core/validation.js';

/** A whole number, or a function that computes it for each request. */
export type AmountOption = Whole | ((request: AnyRequest) => Whole | Promise<Whole>);

/** The limits of a pricing plan. Omitted properties default to the policy's. */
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

const MAX_FACTOR = 1_000_000;

export function readFactor(value: unknown, name: string): number {
  const factor = typeof value === 'string' ? Number(value) : value;
  if (typeof factor === 'number' && factor > 0 && factor <= MAX_FACTOR) return factor;
  throw invalid(name, `a number above 0, up to ${MAX_FACTOR}`, value);
}
