// The app of a generated workload, on a real port and the real clock.
import { createApp } from '../../test/features/shedding/workloads/app.js';
import { workloadOf } from '../../test/features/shedding/workloads/generate.js';
import { requestsOf } from '../../test/features/shedding/workloads/requests.js';
import { World } from '../../test/features/shedding/workloads/world.js';
import { serveCalls } from '../support/processes.js';
import { spin } from './workloads.js';

let [world, results, startedAt] = [];

const clock = {
  get now() {
    return performance.now() - startedAt;
  },
  burn: spin,
};

serveCalls({
  async listen({ seed, capacity }) {
    const workload = workloadOf(seed);
    const requests = requestsOf(workload);
    results = requests.map(() => ({}));
    world = new World(workload, clock);
    const app = await createApp(workload, capacity, (index) => world.serve(requests[index], results[index]));
    await app.listen(0, '127.0.0.1');
    return app.getHttpServer().address().port;
  },

  async start() {
    startedAt = performance.now();
    world.start();
  },

  results: async () => results,
});
