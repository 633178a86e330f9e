import { beforeEach, describe } from '@jest/globals';
import { AppModule } from '../../../sample-app/app.module.js';
import { readConfig } from '../../../sample-app/config.js';
import { serveOpenApi } from '../../../sample-app/operations/openapi.js';
import { ADAPTERS, startApp } from '../../support/app.js';
import { useRedis } from '../../support/redis.js';
import { callerOf, PATIENT } from './caller.js';

/** The sample app in this process, with its limiter's clock stopped. `options` replace those of the profile. */
export async function startSample(env = {}, { setup, options } = {}) {
  const config = readConfig({ ...PATIENT, ...env });
  const api = await startApp({
    adapter: config.adapter,
    module: AppModule.register(config, options),
    setup(app) {
      serveOpenApi(app);
      setup?.(app);
    },
  });
  api.testing.advance(0);
  return { ...api, ...callerOf(api.port) };
}

/** Declares the tests once for each adapter and store. They get a `startSample` for that pair. */
export function onEveryPlatform(title, defaults, declare) {
  const redis = useRedis();
  const platforms = ADAPTERS.flatMap((adapter) => ['memory', 'Redis'].map((store) => [adapter, store]));

  describe.each(platforms)(`${title} on %s, counting in %s`, (ADAPTER, store) => {
    if (store === 'Redis') beforeEach(() => redis.client().flushall());
    declare((env, extras) =>
      startSample({ ADAPTER, REDIS_URL: store === 'Redis' ? redis.url : '', ...defaults, ...env }, extras),
    );
  });
}
