import { fork } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll } from '@jest/globals';

/** A process that runs the built package on a virtual clock, for the tests of one file. */
export function useSimulator() {
  let worker;
  beforeAll(() => {
    const script = fileURLToPath(new URL('../workloads/worker.js', import.meta.url));
    worker = fork(script, { serialization: 'advanced', execArgv: [] });
  });
  afterAll(() => void worker.kill());

  async function call(...message) {
    worker.send(message);
    return (await once(worker, 'message'))[0];
  }
  return {
    judge: (seed) => call('judge', seed),
    run: (workload, capacity) => call('run', workload, capacity),
  };
}

/** The figures of the requests that came in a span of time, and match `filter`. `perSecond` counts its answers. */
export function figuresOf(results, [fromMs, toMs], filter = {}) {
  const matches = (result) => Object.entries(filter).every(([name, value]) => result[name] === value);
  const isWithin = (at) => at >= fromMs && at < toMs;
  const own = results.filter((result) => isWithin(result.at) && matches(result));
  const served = own.filter(({ isInTime }) => isInTime);
  const answered = results.filter((it) => it.isInTime && matches(it) && isWithin(it.at + it.latencyMs));
  return {
    shed: own.filter(({ status }) => status === 503).length,
    inTime: served.length / own.length,
    perSecond: (1000 * answered.length) / (toMs - fromMs),
    longestMs: Math.max(...served.map(({ latencyMs }) => latencyMs)),
  };
}
