import { expect, test } from '@jest/globals';
import { redisStore } from 'nestjs-scoped-rate-limit';
import { startApp } from '../support/app.js';
import { controllerOf } from '../support/controllers.js';
import { until } from '../support/http.js';
import { useRedis } from '../support/redis.js';

const redis = useRedis();

test('a reading of the switches that has crossed a write does not undo it', async () => {
  const delayed = [];
  let delays = false;
  const store = (host) => {
    const inner = redisStore(redis.url, { timeoutMs: 20_000 })(host);
    const read = inner.readSwitches.bind(inner);
    inner.readSwitches = async () => {
      const values = await read();
      if (delays) await new Promise((resolve) => delayed.push(resolve));
      return values;
    };
    return inner;
  };
  const { get, limiter } = await startApp({
    controllers: [controllerOf({ 'GET /a': [] })],
    options: { store },
  });
  delays = true;
  await until(async () => (await get('/a'), delayed.length === 1));
  await limiter.setMaintenance(true, { everywhere: true });
  delayed.pop()();
  expect((await get('/a')).status).toBe(503);
  delays = false;
  delayed.pop()?.();
});
