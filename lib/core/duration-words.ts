import { days, hours, minutes, seconds } from './durations.js';

/** The languages of messages for API clients. Portuguese is written without accents. */
export type Language = 'en' | 'pt';

type Unit = { readonly ms: number } & Readonly<Record<Language, string>>;

const SECOND: Unit = { ms: seconds(1), en: 'second', pt: 'segundo' };
const MILLISECOND: Unit = { ms: 1, en: 'millisecond', pt: 'milissegundo' };
const UNITS: readonly Unit[] = [
  { ms: days(1), en: 'day', pt: 'dia' },
  { ms: hours(1), en: 'hour', pt: 'hora' },
  { ms: minutes(1), en: 'minute', pt: 'minuto' },
  SECOND,
];

const AND: Record<Language, string> = { en: 'and', pt: 'e' };

export const PER: Record<Language, string> = { en: 'per', pt: 'por' };

type Part = readonly [count: number, unit: Unit];

/** Splits a duration from the largest unit down. Only the seconds may have a fraction. */
function split(durationMs: number): Part[] {
  if (durationMs === 0) return [];
  const unit = UNITS.find(({ ms }) => ms <= durationMs) ?? MILLISECOND;
  if (unit === SECOND) return [[durationMs / unit.ms, unit]];
  return [[Math.floor(durationMs / unit.ms), unit], ...split(durationMs % unit.ms)];
}

/** People say "90 seconds" and "36 hours", but "2 minutes and 30 seconds". */
function partsOf(durationMs: number): Part[] {
  const parts = split(durationMs);
  const [count, largest] = parts[0]!;
  if (count > 1 || parts.length === 1) return parts;
  const next = UNITS[UNITS.indexOf(largest) + 1]!;
  return next === SECOND || durationMs % next.ms === 0 ? [[durationMs / next.ms, next]] : parts;
}

/** Portuguese has a decimal comma, and its plural starts at two. */
const wordsOf = ([count, unit]: Part, language: Language): string =>
  language === 'pt'
    ? `${String(count).replace('.', ',')} ${unit.pt}${count < 2 ? '' : 's'}`
    : `${count} ${unit.en}${count === 1 ? '' : 's'}`;

/** A whole number of milliseconds in words, exactly: `1 minute`, `1.5 seconds`, `2 hours and 30 minutes`. */
export function durationInWords(durationMs: number, language: Language): string {
  const words = partsOf(durationMs).map((part) => wordsOf(part, language));
  const last = words.pop()!;
  return words.length === 0 ? last : `${words.join(', ')} ${AND[language]} ${last}`;
}

/** The end of a rate: `per minute`, `per 15 minutes`. */
export function perDuration(durationMs: number, language: Language): string {
  const unit = [...UNITS, MILLISECOND].find(({ ms }) => ms === durationMs);
  return `${PER[language]} ${unit?.[language] ?? durationInWords(durationMs, language)}`;
}
