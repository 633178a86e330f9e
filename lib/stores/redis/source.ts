import type { RedisOptions } from 'ioredis';
import { configError, RateLimitConfigError } from '../../core/validation.js';

/** An ioredis 5 or 6 `Redis` or `Cluster`. Only the shape is named, so that the app's own version fits. */
export interface RedisClient {
  readonly isCluster: boolean;
  duplicate(...args: never[]): unknown;
}

/** The Redis connection: a URL, ioredis options, or an ioredis client whose settings are copied. */
export type RedisSource = string | RedisOptions | RedisClient;

export const isClient = (source: object): source is RedisClient =>
  typeof (source as RedisClient).duplicate === 'function' &&
  typeof (source as RedisClient).isCluster === 'boolean';

/** Options that people put beside `host`, where ioredis would ignore them in silence. */
const MISPLACED: Record<string, string> = {
  url: 'Pass the URL itself.',
  socket: "That is node-redis's; pass a URL, or ioredis's host and port.",
  prefix: 'It belongs in the second argument.',
  timeoutMs: 'It belongs in the second argument.',
  maxLocalBytes: 'It belongs in the second argument.',
};

/** No message shows the value, which may hold a password. */
const refuse = (given: string): RateLimitConfigError =>
  configError(
    'RL_INVALID_OPTION',
    'redisStore() needs a redis://, rediss://, valkey:// or valkeys:// URL, with any special characters of its password ' +
      `percent-encoded, or ioredis options, or an ioredis client; it was given ${given}`,
  );

function readObject(source: object): RedisSource {
  if (isClient(source)) return source;
  if ('then' in source) throw refuse('a promise. Await it first.');
  if (['duplicate', 'sendCommand', 'get'].some((method) => method in source)) {
    throw refuse("another library's client, such as node-redis's. Pass its URL instead.");
  }
  for (const [option, fix] of Object.entries(MISPLACED)) {
    if (option in source) throw refuse(`options with '${option}'. ${fix}`);
  }
  const { host, port, path, sentinels } = source as RedisOptions;
  if (host?.includes('://')) throw refuse('a URL as the host. Pass the URL itself.');
  if (host || path || sentinels || (port && !('host' in source))) return source;
  throw refuse('options with no host, path or sentinels.');
}

export function readSource(source: RedisSource): RedisSource {
  if (typeof source === 'object' && source !== null) return readObject(source);
  if (typeof source !== 'string') throw refuse(`${source === null ? 'null' : typeof source}.`);
  const url = source.trim().replace(/^\w+/, (scheme) => scheme.toLowerCase().replace('valkey', 'redis'));
  if (/^rediss?:\/\/./.test(url) && URL.canParse(url)) return url;
  throw refuse(url === '' ? 'an empty string.' : 'another kind of string.');
}
