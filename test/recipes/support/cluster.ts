import { Controller, Get } from '@nestjs/common';
import { ownRedis } from '../../faults/support/cleanup.js';
import { moduleOf, startApp } from '../../support/app.js';
import { repeat, send, statuses } from '../../support/http.js';
import { ItemsController, tally } from './api.js';
import { importRecipe } from './page.js';
import { startNginx } from './servers.js';

@Controller()
class HealthController {
  @Get('healthz') health() {}
}

/** Two pods with the Kubernetes recipe, their Redis, and nginx as the ingress. */
export async function startCluster(...edits) {
  const redis = await ownRedis();
  const pods = await repeat(2, async () => {
    // The deadline is long so that a busy machine causes no outage.
    const store = ["'redis://redis:6379'", `'${redis.url}', { timeoutMs: 5000 }`];
    const { rateLimit } = await importRecipe('cluster-limits.ts', store, ...edits);
    const controllers = [ItemsController, HealthController];
    return startApp({ module: moduleOf({ imports: [rateLimit], controllers }) });
  });
  const ingress = await startNginx(...pods.map(({ port }) => port));
  /** Tallies the statuses of `count` requests through the ingress. */
  const call = async (count, from, headers) =>
    tally(await statuses(count, () => send(ingress, '/items', { from, headers })));
  return { redis, pods, call };
}
