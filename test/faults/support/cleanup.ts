import { afterEach } from '@jest/globals';
import { startRedis } from '../../support/redis.js';

const steps = [];
afterEach(async () => {
  for (const step of steps.splice(0).reverse()) await step();
});

export const onTestEnd = (step) => void steps.push(step);

/** A server for one test to ruin. */
export async function ownRedis(options) {
  const redis = await startRedis(options);
  onTestEnd(redis.stop);
  // By default, closing a client whose server is gone leaves a timer for two seconds.
  return { ...redis, client: (more) => redis.client({ disconnectTimeout: 50, ...more }) };
}
