import { parseDictionary, parseList, serializeBareItem, Token, type List } from 'structured-headers';
import { isCached, readResetMs, wholeNumber } from './time.js';

/** What one response says about one budget. */
export interface Reading {
  /** Equal for readings that may be of the same budget. */
  readonly id: string;
  /** The policy's name. Only the structured fields carry one. */
  readonly name?: string;
  readonly limit?: number;
  readonly remaining: number;
  readonly windowMs?: number;
  /** The time within which no more than `remaining` may be spent. */
  readonly resetMs?: number;
  /** The units that the request spent. */
  readonly cost?: number;
}

/** Reads the newest style of rate-limit fields that a response has. Malformed and cached ones are ignored. */
export function readLimits(headers: Headers): Reading[] {
  if (isCached(headers)) return [];
  const policies = parseField(headers.get('ratelimit-policy'), parseList) ?? [];
  const named = readNamed(headers, policies);
  if (named.length > 0) return named;

  const { limit, remaining, resetMs } =
    [readDictionary(headers), readSeparate(headers, 'ratelimit'), readSeparate(headers, 'x-ratelimit')].find(
      (counts) => counts.remaining !== undefined,
    ) ?? {};
  if (remaining === undefined) return [];
  const windowMs = toMs(policies.find(([quota]) => quota === limit)?.[1].get('w')) || undefined;
  return [{ id: String(limit), limit, remaining, windowMs, resetMs }];
}

/** When the last of the spent budgets has room again, if the readings say. */
export function slowestResetMs(readings: readonly Reading[]): number | undefined {
  const waits = readings.filter(isSpent).flatMap(({ resetMs }) => resetMs ?? []);
  return waits.length > 0 ? Math.max(...waits) : undefined;
}

/** Whether the budget has no room for another such request. */
export function isSpent({ remaining, cost = 1 }: Reading): boolean {
  return remaining < cost;
}

/** `"burst";r=42;t=17` up to draft 11, `burst;a=42;w=17;c=2` in draft 12. */
function readNamed(headers: Headers, policies: List): Reading[] {
  const policyByName = new Map(policies.map(([name, policy]) => [nameOf(name)?.toLowerCase(), policy]));
  return (parseField(headers.get('ratelimit'), parseList) ?? []).flatMap(([item, parameters]) => {
    const name = nameOf(item);
    const remaining = count(parameters.get('r') ?? parameters.get('a'));
    if (name === undefined || remaining === undefined) return [];

    const policy = policyByName.get(name.toLowerCase());
    // How many bytes or open requests are left says nothing about how many calls are.
    if ((policy?.get('qu') ?? 'requests') !== 'requests') return [];

    const limit = count(policy?.get('q'));
    const windowMs = toMs(policy?.get('w')) || undefined;
    const partition = serializeBareItem(parameters.get('pk') ?? '');
    return {
      id: JSON.stringify([name.toLowerCase(), limit, windowMs, partition]),
      name,
      limit,
      remaining,
      windowMs,
      resetMs: toMs(parameters.get('t') ?? parameters.get('w')),
      cost: count(parameters.get('c')),
    };
  });
}

type Counts = Partial<Pick<Reading, 'limit' | 'remaining' | 'resetMs'>>;

/** `limit=100, remaining=42, reset=17`, from draft 7. */
function readDictionary(headers: Headers): Counts {
  const members = parseField(headers.get('ratelimit'), parseDictionary);
  return {
    limit: count(members?.get('limit')?.[0]),
    remaining: count(members?.get('remaining')?.[0]),
    resetMs: toMs(members?.get('reset')?.[0]),
  };
}

/** One field for each number: `X-RateLimit-*`, and `RateLimit-*` up to draft 6. */
function readSeparate(headers: Headers, prefix: string): Counts {
  return {
    limit: wholeNumber(headers.get(`${prefix}-limit`)),
    remaining: wholeNumber(headers.get(`${prefix}-remaining`)),
    resetMs: readResetMs(headers, `${prefix}-reset`),
  };
}

function parseField<T>(field: string | null, parse: (field: string) => T): T | undefined {
  try {
    return field === null ? undefined : parse(field);
  } catch {
    return undefined;
  }
}

function nameOf(item: unknown): string | undefined {
  return typeof item === 'string' || item instanceof Token ? item.toString() : undefined;
}

function count(value: unknown): number | undefined {
  return typeof value === 'number' && Number.isInteger(value) && value >= 0 ? value : undefined;
}

function toMs(value: unknown): number | undefined {
  const seconds = count(value);
  return seconds === undefined ? undefined : seconds * 1000;
}
