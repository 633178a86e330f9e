// What the handlers of a workload do, on any `clock` with `now` and `burn(ms)`.
import { BadRequestException } from '@nestjs/common';
import { strengthOf } from './requests.js';

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export class World {
  /** For each resource, how many of its connections are in use and who waits for one. */
  #pools = {};
  #isOver = false;

  constructor(workload, clock) {
    Object.assign(this, { workload, clock });
    for (const name in workload.resources) this.#pools[name] = { used: 0, waiting: [], next: 0 };
  }

  /** Starts the background jobs, and the stalls of the whole process. */
  start() {
    const { clock } = this;
    for (const { chunkMs, fromMs, toMs } of [...this.#all('job'), ...this.#all('stall', 'cpu')]) {
      const work = () => {
        clock.burn(chunkMs ?? toMs - fromMs);
        if (clock.now < toMs && !this.#isOver) setImmediate(work);
      };
      setTimeout(work, fromMs - clock.now);
    }
  }

  stop() {
    this.#isOver = true;
  }

  /** Does a request's work, and notes in `result.ownMs` how long that would have taken with nobody else around. */
  async serve({ route, workMs }, result) {
    const { clock, workload } = this;
    const { resource, cpuMs = 0, rejectsHits } = workload.routes[route];
    if (rejectsHits && workMs === 0) throw new BadRequestException();
    const slowed = () =>
      this.#all('slowdown', resource).reduce(
        (ms, it) => ms * (1 + (it.factor - 1) * strengthOf(it, clock.now)),
        workMs,
      );
    if (resource === 'cpu' || workMs === 0) return clock.burn((result.ownMs = slowed()));

    const pool = this.#pools[resource];
    if (pool.used < workload.resources[resource].size) pool.used++;
    else await new Promise((resolve) => pool.waiting.push(resolve));
    const stalls = this.#all('stall', resource).filter((stall) => strengthOf(stall, clock.now) > 0);
    const stalledMs = Math.max(0, ...stalls.map(({ toMs }) => toMs - clock.now));
    result.ownMs = slowed() + cpuMs;
    await sleep(stalledMs + slowed());
    if (pool.next < pool.waiting.length && !this.#isOver) pool.waiting[pool.next++]();
    else pool.used--;
    clock.burn(cpuMs);
  }

  #all(type, resource) {
    return (this.workload.disturbances ?? []).filter((it) => it.type === type && it.resource === resource);
  }
}
