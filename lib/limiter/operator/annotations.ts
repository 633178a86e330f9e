import type { Clock } from '../../core/clock.js';
import { configError, invalid, optional, readDuration } from '../../core/validation.js';
import type { Annotated } from './entries.js';
import type { ExpiryOptions } from './options.js';

const MAX_NOTE_LENGTH = 500;

/** The expiry and the note of a change, as a store keeps them. */
export interface Annotations {
  readonly untilMs?: number | undefined;
  readonly note?: string | undefined;
}

function readNote(value: unknown, name: string): string | undefined {
  if (typeof value !== 'string') throw invalid(name, 'a string', value);
  // Half of a surrogate pair has no UTF-8, and JSON in Redis's Lua rejects it.
  const note = Buffer.from(value.trim().slice(0, MAX_NOTE_LENGTH + 1)).toString();
  if (note.length <= MAX_NOTE_LENGTH) return note || undefined;
  throw configError(
    'RL_INVALID_OPTION',
    `${name} has ${value.length} characters, and may have at most ${MAX_NOTE_LENGTH}.`,
  );
}

export function readAnnotations(
  caller: string,
  options: ExpiryOptions,
  clock: Clock,
): Annotations & { readonly expiresInMs: number | undefined } {
  const expiresInMs = optional(options.expiresInMs, `${caller}: expiresInMs`, readDuration);
  const note = optional(options.note ?? undefined, `${caller}: note`, readNote);
  return { expiresInMs, untilMs: expiresInMs && Math.floor(clock.now()) + expiresInMs, note };
}

type Defined<T> = { [Name in keyof T]: Exclude<T[Name], undefined> };

/** Leaves out the properties that are undefined. */
export const defined = <T extends object>(object: T): Defined<T> =>
  Object.fromEntries(Object.entries(object).filter(([, value]) => value !== undefined)) as Defined<T>;

export const annotated = ({ untilMs, note }: Annotations = {}): Annotated => ({
  ...(untilMs !== undefined && { expiresAt: new Date(untilMs) }),
  ...(note !== undefined && { note }),
});
