import { performance } from 'node:perf_hooks';
import { inBackground } from '../../core/background.js';
import { clearInterval, nextTick, setInterval } from '../../core/timers.js';
import { Controller } from './controller.js';
import { EventLoop } from './event-loop.js';
import type { Ticket } from './lane.js';
import type { CapacitySettings } from './options.js';
import type { RouteLoad } from './route-load.js';

/** The queue is looked through this often. */
const TICK_MS = 10;
/** Requests are started for this long before the loop reads again, or for the time that they are owed. */
const SLICE_MS = 2;
/** Reading and refusing cost less in batches, so while nothing lies unread, a slice is longer. */
const BATCH_MS = 50;

export interface CapacityHost {
  isEnforced(): boolean;
  /** An overload has begun or ended. */
  overloadChanged(controller: Controller): void;
}

/** Resolves when the promises that are pending have run as far as they can. */
const afterMicrotasks = (): Promise<void> => new Promise((resolve) => nextTick(resolve));

/** Runs the controller on the process's clock and event loop. It has a timer only while requests wait or are shed. */
export class Capacity {
  readonly controller: Controller;
  readonly loop = new EventLoop();
  /** Whether a request that finds no place waits for one. */
  hasQueue: boolean;
  private isEnforced = true;
  private timer: NodeJS.Timeout | undefined = undefined;
  private isStarting = false;
  private finishedBehind = 0;

  constructor(
    settings: CapacitySettings,
    private readonly host: CapacityHost,
  ) {
    this.controller = new Controller(settings);
    this.hasQueue = settings.maxWaitMs > 0;
  }

  /** Whether a request may start at once. */
  isOpen(route: RouteLoad, now: number): boolean {
    const { controller, loop } = this;
    if (!this.hasQueue) return controller.hasRoom(route, now);
    this.followEnforcement(now);
    loop.arrived(now);
    return controller.hasRoom(route, now) && !controller.canStart(now) && !loop.isBehind(now);
  }

  join(route: RouteLoad, ticket: Ticket): void {
    if (!this.hasQueue) return ticket.end(ticket.isGone() ? 'gone' : 'shed', 0);
    const now = performance.now();
    this.controller.join(route, ticket, now);
    this.timer ??= inBackground(() => setInterval(() => this.tick(), TICK_MS).unref());
    this.wake(now);
  }

  /** A request has done its work. In a dry run, that is the pace at which its route's queue would move. */
  finished(route: RouteLoad, now: number): void {
    if (this.isEnforced || this.controller.queued === 0) return;
    // What lies unread cannot be seen, and is taken to be as much again.
    if (!this.loop.isBehind(now) || ++this.finishedBehind % 2 === 0)
      this.controller.startFirst(now, (other) => other === route || route.limit === undefined);
  }

  /**
   * A request that has outlasted a turn of the loop hands its place on at once. Requests that start together would
   * otherwise go on finishing together, and the CPU and their dependency would take turns to be idle.
   */
  left(route: RouteLoad, startedAt: number, now: number): void {
    const { controller, loop } = this;
    const hasOutlastedTurn = startedAt < loop.turnedAt;
    if (hasOutlastedTurn) loop.finished();
    if (!this.canStart(now)) return;
    this.wake(now);
    if (hasOutlastedTurn && !loop.needsShorterTurns)
      controller.startFirst(
        now,
        (other) => controller.sharesLimit(route, other) && controller.hasRoom(other, now),
      );
  }

  /** Sheds all that wait. Later requests get a place or none. */
  close(): void {
    this.hasQueue = false;
    this.controller.queue.endAll(this.isEnforced ? 'shed' : 'started', performance.now());
    clearInterval(this.timer);
  }

  /** Starts requests, if any wait and have room. */
  private wake(now: number): void {
    if (this.isStarting || !this.canStart(now)) return;
    this.isStarting = true;
    void inBackground(() => this.startRequests());
  }

  private canStart(now: number): boolean {
    return this.controller.canStart(now) && (this.isEnforced || !this.loop.isBehind(now));
  }

  /** Reading comes first: a critical request that lies unread cannot go ahead of the others. */
  private async startRequests(): Promise<void> {
    const { controller, loop } = this;
    const { maxInFlight, maxWaitMs } = controller.settings;
    do {
      await loop.catchUp();
      const sliceMs = Math.min(loop.owedMs, maxWaitMs / 2);
      await this.startFor(Math.max(loop.hasReadAll ? BATCH_MS : SLICE_MS, sliceMs), () => true);
      if (maxInFlight === 'auto') await this.startFor(SLICE_MS, (route) => route.isHarmless);
    } while (this.canStart(performance.now()));
    this.isStarting = false;
    // The end of one more turn tells which of these requests outlast it.
    await loop.catchUp();
  }

  private async startFor(ms: number, isChosen: (route: RouteLoad) => boolean): Promise<void> {
    const { controller } = this;
    let now = performance.now();
    const mayStart = (route: RouteLoad): boolean => isChosen(route) && controller.hasRoom(route, now);
    for (const endAt = now + ms; now < endAt && this.canStart(now);) {
      const startedAt = now;
      const route = controller.startFirst(now, mayStart);
      if (route === undefined) return;
      await afterMicrotasks();
      now = performance.now();
      route.noteStart(now - startedAt);
    }
  }

  private tick(): void {
    const { controller } = this;
    const now = performance.now();
    this.followEnforcement(now);
    controller.queue.expire(now);
    this.wake(now);
    if (controller.overload.update(now)) this.host.overloadChanged(controller);
    if (controller.queued > 0 || !controller.overload.isQuiet) return;
    clearInterval(this.timer);
    this.timer = undefined;
  }

  /** The requests that wait when a dry run begins are let in, and its tickets are dropped when it ends. */
  private followEnforcement(now: number): void {
    if (this.isEnforced === this.host.isEnforced()) return;
    this.isEnforced = !this.isEnforced;
    this.controller.queue.endAll('started', now);
  }
}
