import { performance } from 'node:perf_hooks';
import type { Capacity } from './capacity.js';
import { Flight } from './flight.js';
import type { Lane } from './lane.js';
import type { RouteLoad } from './route-load.js';

/** One request's place among those in flight. Taking or freeing it twice changes nothing. */
export class InFlight extends Flight {
  /** The lane in which it has waited, until that has been told whether the wait was worth it. */
  private lane: Lane | undefined = undefined;
  /** A stream is back from a pause. Its latency says nothing of the load, so only a numeric limit counts it. */
  private phase: 'free' | 'taken' | 'paused' | 'stream' = 'free';
  private route: RouteLoad | undefined = undefined;

  constructor(readonly capacity: Capacity) {
    super();
  }

  get isTaken(): boolean {
    return this.phase === 'taken' || this.phase === 'stream';
  }

  get isAnsweredAtOnce(): boolean {
    return this.phase === 'taken' && this.route!.isAnsweredAtOnce(this, performance.now());
  }

  take(route: RouteLoad, now: number): void {
    if (this.isTaken) return;
    this.phase = 'taken';
    this.route = route;
    this.capacity.controller.inFlight++;
    this.capacity.loop.started();
    route.start(this, now);
  }

  takeAfterWait(route: RouteLoad, waitedMs: number, lane: Lane | undefined): void {
    this.lane = lane;
    this.waitedMs = waitedMs;
    this.take(route, performance.now());
  }

  /** Its client has given up, and its work goes on. */
  abandon(): void {
    if (this.phase !== 'taken' || this.isAbandoned) return;
    const now = performance.now();
    this.route!.abandon(this, now);
    this.lane?.goneAfter(this.waitedMs + now - this.startedAt);
    this.lane = undefined;
  }

  /** Frees it after its work, whose latency shows how loaded its route is. */
  finish(): void {
    if (this.phase !== 'taken') return this.free();
    const { capacity, lane, waitedMs } = this;
    const route = this.route!;
    const now = performance.now();
    const delayMs = waitedMs + now - this.startedAt - route.unloadedMs;
    if (delayMs > capacity.controller.settings.maxWaitMs) lane?.servedLate();
    this.lane = undefined;
    route.finish(this, now);
    capacity.finished(route, now);
    this.free(now);
  }

  /** Frees it while its work waits for the client to read. */
  pause(): void {
    if (!this.isTaken) return;
    this.finish();
    this.phase = 'paused';
  }

  /** Takes it back, room or not, unless it has been freed for good since. */
  resume(): void {
    const { controller } = this.capacity;
    if (this.phase !== 'paused' || controller.settings.maxInFlight === 'auto') return;
    this.phase = 'stream';
    controller.inFlight++;
  }

  free(now?: number): void {
    const { capacity, phase, isTaken } = this;
    this.phase = 'free';
    if (!isTaken) return;
    now ??= performance.now();
    if (phase === 'taken') this.route!.leave(this, now);
    capacity.controller.inFlight--;
    capacity.left(this.route!, this.startedAt, now);
  }
}
