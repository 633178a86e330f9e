import { inspect } from 'node:util';
import { type Code, coded, codeOf, withoutCode } from './codes.js';
import { Shared } from './shared.js';

/** Thrown when the limiter is configured or called incorrectly. The message names the option and the fix. */
@Shared('RateLimitConfigError')
export class RateLimitConfigError extends Error {
  override readonly name = 'RateLimitConfigError';
  /** Such as `RL_INVALID_OPTION`. The message starts with it, and `docs/troubleshooting.md` explains it. */
  readonly code: Code;

  constructor(message = '', options?: ErrorOptions) {
    const code = codeOf(message) ?? 'RL_INVALID_OPTION';
    super(coded(code, withoutCode(message)), options);
    this.code = code;
  }
}

export const configError = (code: Code, text: string): RateLimitConfigError =>
  new RateLimitConfigError(coded(code, text));

/** A whole number, or a string of digits such as an environment variable. */
export type Whole = number | string;

export const quoteAll = (names: Iterable<string>): string =>
  Array.from(names, (name) => `'${name}'`).join(', ');

export function invalid(name: string, expected: string, value: unknown): RateLimitConfigError {
  const shown = inspect(value, { depth: 0, maxStringLength: 60, breakLength: Infinity });
  return configError('RL_INVALID_OPTION', `${name} must be ${expected}, but it is ${shown}.`);
}

const fromDigits = (value: unknown): unknown =>
  typeof value === 'string' && /^\s*\d+(\.\d+)?\s*$/.test(value) ? Number(value) : value;

export function readAmount(value: unknown, name: string): number {
  const amount = fromDigits(value);
  if (typeof amount === 'number' && Number.isFinite(amount) && amount >= 0) return amount;
  throw invalid(`The argument of ${name}`, 'a number, 0 or more', value);
}

export function readWhole(value: unknown, name: string, min: number, max = Number.MAX_SAFE_INTEGER): number {
  const whole = fromDigits(value);
  if (typeof whole === 'number' && Number.isInteger(whole) && whole >= min && whole <= max) return whole;
  const range = max === Number.MAX_SAFE_INTEGER ? `, ${min} or more` : ` from ${min} to ${max}`;
  throw invalid(name, `a whole number${range}`, value);
}

/** An amount that is charged. A fraction is rounded up. */
export function readUnits(value: unknown, name: string, min: number): number {
  const units = fromDigits(value);
  if (typeof units === 'number' && units >= 0 && Math.ceil(units) >= min && units <= Number.MAX_SAFE_INTEGER)
    return Math.ceil(units);
  throw invalid(name, min === 0 ? 'a number, 0 or more' : 'a number above 0', value);
}

/** Ten years: longer than any sensible duration, and within what the stored format can date. */
const MAX_DURATION_MS = 10 * 366 * 86_400_000;

export const readDuration = (value: unknown, name: string): number =>
  readWhole(value, name, 1, MAX_DURATION_MS);

/** One of `choices`, whatever the letter case and the spaces around it. */
export function readChoice<T extends string>(value: unknown, name: string, choices: readonly T[]): T {
  const typed = String(value).trim().toLowerCase();
  const choice = choices.find((candidate) => candidate === typed);
  if (choice === undefined) throw invalid(name, `one of ${quoteAll(choices)}`, value);
  return choice;
}

export const readFlag = (value: unknown, name: string): boolean =>
  readChoice(value, name, ['true', 'false']) === 'true';

export function readFunction<F>(value: F, name: string): F {
  if (typeof value !== 'function') throw invalid(name, 'a function', value);
  return value;
}

export function readList<T>(value: readonly T[], name: string): readonly T[] {
  if (!Array.isArray(value)) throw invalid(name, 'an array', value);
  return value as readonly T[];
}

export function readRecord<T extends object>(value: T, name: string): T {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) {
    throw invalid(name, 'an object', value);
  }
  return value;
}

/** An object with no properties but the `known` ones. */
export function readOptions<T extends object>(
  value: T,
  name: string,
  known: readonly (keyof T & string)[],
): T {
  for (const key of Object.keys(readRecord(value, name))) {
    if (!known.some((option) => option === key)) {
      throw configError(
        'RL_INVALID_OPTION',
        `${name} has no option '${key}'. Its options are ${quoteAll(known)}.`,
      );
    }
  }
  return value;
}

/** Reads an option that may be left out. */
export function optional<V, T>(
  value: V | undefined,
  name: string,
  read: (value: V, name: string) => T,
): T | undefined {
  return value === undefined ? undefined : read(value, name);
}
