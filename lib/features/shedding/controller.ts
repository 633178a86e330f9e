import type { Route } from '../../routes/route.js';
import type { Ticket } from './lane.js';
import type { CapacitySettings } from './options.js';
import { Overload } from './overload.js';
import { Queue } from './queue.js';
import { RouteLoad } from './route-load.js';
import { SharedLimit } from './shared-limit.js';

/** Decides who starts, who waits and who is shed. It has no clock or timer: it is told the time. */
export class Controller {
  readonly overload = new Overload();
  readonly queue: Queue;
  inFlight = 0;
  private readonly limit: SharedLimit;
  private readonly routes = new Map<string, RouteLoad>();

  constructor(readonly settings: CapacitySettings) {
    this.limit = new SharedLimit(settings.maxWaitMs);
    this.queue = new Queue(settings.maxWaitMs, this.overload);
  }

  get queued(): number {
    return this.queue.size;
  }

  /** Under `'auto'`, that is the limit for the routes that have a backlog, and `Infinity` if none has. */
  maxInFlight(now: number): number {
    const { maxInFlight } = this.settings;
    if (maxInFlight !== 'auto') return maxInFlight;
    this.limit.update(now);
    return Math.ceil(this.limit.value) || Infinity;
  }

  loadOf({ identity }: Pick<Route, 'identity'>): RouteLoad {
    let load = this.routes.get(identity);
    if (load === undefined)
      this.routes.set(identity, (load = new RouteLoad(this.limit, this.settings.maxWaitMs)));
    return load;
  }

  hasRoom(route: RouteLoad, now: number): boolean {
    const { maxInFlight } = this.settings;
    return maxInFlight === 'auto' ? route.hasRoom(now) : this.inFlight < maxInFlight;
  }

  /** Whether a place that a request of `one` has freed is of use to `other`. */
  sharesLimit(one: RouteLoad, other: RouteLoad): boolean {
    const areLimited = one.limit !== undefined && other.limit !== undefined;
    return one === other || areLimited || this.settings.maxInFlight !== 'auto';
  }

  /** Whether a request that waits has room. */
  canStart(now: number): boolean {
    return this.queued > 0 && this.queue.some((route) => this.hasRoom(route, now));
  }

  join(route: RouteLoad, ticket: Ticket, now: number): void {
    route.noteQueued();
    this.queue.add(route, ticket, now);
  }

  /** Starts the first in order of those that `mayStart`, if there is one, and returns its route. */
  startFirst(now: number, mayStart: (route: RouteLoad) => boolean): RouteLoad | undefined {
    for (let lane; (lane = this.queue.next(mayStart, now));)
      if (this.queue.start(lane, now)) return lane.route;
    return undefined;
  }
}
