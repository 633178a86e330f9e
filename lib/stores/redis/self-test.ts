import { randomUUID } from 'node:crypto';
import type { Cluster, Redis } from 'ioredis';
import { InternalError } from '../../core/codes.js';
import type { Keys } from './keys.js';
import { TEST_ARITHMETIC, TEST_WRITES } from './scripts.generated.js';

/** The server works, but not as the script needs. */
export class UnfitServerError extends InternalError {}

const WHOLES = [0xfe, 0xf102, 0xa0b0c0, 0xf1f2f3f4, 2 ** 39 + 1, 1_800_000_000_000, Number.MAX_SAFE_INTEGER];
const [DOUBLE, DOUBLE_HEX] = [-3, 'c008000000000000'];
const NUMBERS = [...WHOLES, DOUBLE];
const PACKED =
  WHOLES.map((number, index) => number.toString(16).padStart(2 * index + 2, '0')).join('') + DOUBLE_HEX;
const FOR_METERS = `${Math.floor(NUMBERS[6]! / NUMBERS[1]!)} ${NUMBERS[0]! + 1} ${JSON.stringify({ a: '"' })}`;

/** Two shards hold this many keys together by chance once in eight million times. */
const KEY_COUNT = 24;

export const isRedirect = (error: unknown): boolean =>
  /^(MOVED|ASK|TRYAGAIN) /.test((error as Error).message);

/** Checks the packing and the types of replies on the server that holds `key`. Returns its time. */
export async function testArithmetic(client: Redis | Cluster, key: string): Promise<number> {
  const [now, hex, digits, meters, ...numbers] = (await client.eval(
    TEST_ARITHMETIC,
    1,
    key,
    JSON.stringify(NUMBERS),
  )) as unknown[];
  if (hex !== PACKED || digits !== String(NUMBERS[5])) {
    throw new UnfitServerError(
      "this server's Lua does not pack numbers as Redis does, so it would count wrongly",
    );
  }
  if (typeof now !== 'number' || [256 ** 2, ...NUMBERS].some((number, at) => numbers[at] !== number)) {
    throw new UnfitServerError(
      "this server's scripts do not reply with integers as Redis's do, so it would count wrongly",
    );
  }
  if (meters !== FOR_METERS) {
    throw new UnfitServerError(
      "this server's Lua does not divide or write JSON as Redis's does, so it would count wrongly",
    );
  }
  return now;
}

/** Whether what one script call writes to these keys is then found under each of them by itself. */
async function reachesAll(client: Redis, keys: string[]): Promise<boolean> {
  const steps = [client.eval(TEST_WRITES, keys.length, ...keys), ...keys.map((key) => client.mget(key))];
  client.del(keys).catch(() => undefined);
  const results = await Promise.allSettled(steps);
  const errors = results.flatMap((result) => (result.status === 'rejected' ? [result.reason as Error] : []));
  if (errors.length > 0) throw errors.find(isRedirect) ?? errors[0]!;
  return results.slice(1).every((result) => (result as PromiseFulfilledResult<string[]>).value[0] === '1');
}

/**
 * Checks that one call to this address reaches all keys of a subject. Returns whether it reaches those of several
 * subjects too: a server that enforces slots refuses that, and a proxy may run it on the wrong shard.
 */
export async function testPlacement(client: Redis, keys: Keys): Promise<boolean> {
  const randomKeys = (subject?: string): string[] =>
    Array.from({ length: KEY_COUNT }, () => keys.probe(subject ?? randomUUID(), randomUUID()));
  const [ofOne, ofMany] = await Promise.all([
    reachesAll(client, randomKeys(randomUUID())),
    reachesAll(client, randomKeys()).catch((error: Error) => {
      if (isRedirect(error) || error.name !== 'ReplyError') throw error;
      return false;
    }),
  ]);
  if (ofOne) return ofMany;
  throw new UnfitServerError(
    'this proxy spreads the keys of one subject over its shards, so it would count wrongly; ' +
      'make it hash only what is in braces, as hash_tag: "{}" does in twemproxy',
  );
}
