import { PRIORITIES } from '../../policy/priority.js';
import { HEAVY, Lane, type Ticket, type WaitEnd, type Waiter } from './lane.js';
import type { Overload } from './overload.js';
import type { RouteLoad } from './route-load.js';
import { Weights } from './weights.js';

/** Clients that have gone are looked for this often. None of their requests starts in between. */
const GONE_CHECK_MS = 100;
/** Many answers at once would hold up the requests that are being served. */
const SHED_PER_ARRIVAL = 2;
const SHED_PER_TICK = 16;

/** Whether the first waiter of `one` goes ahead of that of `other`. */
function goesAhead(one: Lane, other: Lane, now: number): boolean {
  if (one.level !== other.level) return one.level < other.level;
  const [own, others] = [one.first(now), other.first(now)];
  const heaviness = own.weight.all / others.weight.all;
  if (heaviness > HEAVY || heaviness < 1 / HEAVY) return heaviness < 1;
  if (one.hasHadTurn !== other.hasHadTurn) return one.hasHadTurn;
  return one.urgencyOf(own, now) > other.urgencyOf(others, now);
}

/** The requests that wait for a place, in a lane for each route and priority. */
export class Queue {
  size = 0;
  maxSize = 10_000;
  private readonly lanes = new Map<RouteLoad, Lane[]>();
  /** The lanes that have waiters. */
  private readonly waiting = new Set<Lane>();
  private readonly weights = new Weights();
  private checkedAt = 0;

  constructor(
    private readonly maxWaitMs: number,
    private readonly overload: Overload,
  ) {}

  add(route: RouteLoad, ticket: Ticket, now: number): void {
    const { priority, address, bearer, hasHadTurn } = ticket;
    const { weights } = this;
    if (weights.age(now)) for (const lane of this.waiting) lane.reweigh();
    const weight = hasHadTurn
      ? weights.addAgain(address, bearer)
      : weights.add(address, bearer, priority === 'critical');
    // A client whose critical requests alone are more than the process serves has them treated as normal.
    const isDemoted =
      priority === 'critical' && !this.overload.isQuiet && weight.critical > weights.served + HEAVY;
    const lane = this.laneOf(route, PRIORITIES.indexOf(isDemoted ? 'normal' : priority), hasHadTurn);
    lane.add({ ticket, joinedAt: now, weight });
    this.waiting.add(lane);
    if (++this.size > this.maxSize) this.shedOldest(this.lastLane(), now);
    else if (lane.isOverfull) this.shedOldest(lane, now);
    this.shedLate(lane, SHED_PER_ARRIVAL, now);
  }

  some(test: (route: RouteLoad) => boolean): boolean {
    for (const { route } of this.waiting) if (test(route)) return true;
    return false;
  }

  /** The lane whose turn it is, among those of the routes that `mayStart`. */
  next(mayStart: (route: RouteLoad) => boolean, now: number): Lane | undefined {
    let next: Lane | undefined;
    for (const lane of this.waiting)
      if (mayStart(lane.route) && (next === undefined || goesAhead(lane, next, now))) next = lane;
    return next;
  }

  /** Takes a lane's first waiter out. Returns whether it has started, and was neither gone nor late. */
  start(lane: Lane, now: number): boolean {
    const waiter = lane.first(now);
    if (lane.isLate(waiter, now)) {
      this.shedOldest(lane, now);
      return false;
    }
    lane.remove(waiter, now);
    const hasStarted = this.end(lane, waiter, 'started', now);
    if (hasStarted) this.weights.served++;
    return hasStarted;
  }

  /** Drops the requests whose clients have gone, and sheds those that have waited too long. */
  expire(now: number): void {
    const checksClients = now - this.checkedAt >= GONE_CHECK_MS;
    if (checksClients) this.checkedAt = now;
    for (const lane of this.waiting) {
      if (checksClients) for (const waiter of lane.removeGone(now)) this.end(lane, waiter, 'gone', now);
      this.shedLate(lane, SHED_PER_TICK, now);
    }
  }

  endAll(how: WaitEnd, now: number): void {
    for (const lane of this.waiting)
      for (const waiter of lane.waiters.splice(0)) this.end(lane, waiter, how, now);
  }

  private laneOf(route: RouteLoad, level: number, hasHadTurn: boolean): Lane {
    if (!this.lanes.has(route)) this.lanes.set(route, []);
    const index = 2 * level + Number(hasHadTurn);
    return (this.lanes.get(route)![index] ??= new Lane(route, level, hasHadTurn, this.maxWaitMs));
  }

  /** The longest lane of the lowest priority. */
  private lastLane(): Lane {
    return [...this.waiting].reduce((last, lane) =>
      (lane.level - last.level || lane.waiters.length - last.waiters.length) > 0 ? lane : last,
    );
  }

  private shedLate(lane: Lane, most: number, now: number): void {
    for (let count = 0; count < most && lane.isLate(lane.waiters[0], now); count++)
      this.shedOldest(lane, now);
  }

  private shedOldest(lane: Lane, now: number): void {
    if (this.end(lane, lane.removeOldest(now), 'shed', now)) this.overload.countShed(now);
  }

  /** Returns false if its client had gone. */
  private end(lane: Lane, { ticket, joinedAt }: Waiter, how: WaitEnd, now: number): boolean {
    this.size--;
    if (lane.waiters.length === 0) this.waiting.delete(lane);
    const isGone = ticket.isGone();
    lane.losses.add(isGone || how === 'shed', now);
    ticket.end(isGone ? 'gone' : how, now - joinedAt, lane);
    return !isGone;
  }
}
