import { concurrencyOnRedis } from '../concurrency/redis.js';
import type { Hit, Meter } from '../hit.js';
import type { MeterName } from '../meter.js';
import { meterOf } from '../meters.js';
import { QuotaOnRedis } from '../quota/redis.js';
import { tokenBucketOnRedis } from '../token-bucket/redis.js';
import { windowOnRedis } from '../window/redis.js';
import type { Link, RedisMeter } from './meter.js';

/** The algorithms of one Redis store. */
export class RedisMeters {
  /** As `Store.meters` lists them. */
  readonly names: readonly Meter[];
  readonly all: readonly RedisMeter[];
  private readonly byName: Record<MeterName, RedisMeter>;

  constructor(link: Link) {
    const named: Record<Meter, RedisMeter> = {
      quota: new QuotaOnRedis(link),
      bucket: tokenBucketOnRedis(link),
      concurrency: concurrencyOnRedis(link),
    };
    this.names = Object.keys(named) as Meter[];
    this.byName = { window: windowOnRedis(link), ...named };
    this.all = Object.values(this.byName);
  }

  of({ budget }: Hit): RedisMeter {
    return this.byName[meterOf(budget).name];
  }
}
