import { isSpent, slowestResetMs, type Reading } from '../wire/readings.js';
import { GO, PROBE_PATIENCE_MS, readyAt, strictest, type Advice } from './advice.js';
import { Budget, type Exchange } from './budget.js';
import { Hold } from './hold.js';
import { RecentMap } from './recent-map.js';
import { commonDirectory } from './route-key.js';

const MAX_ROUTES = 256;
const MAX_BUDGETS_PER_ROUTE = 8;
/** A route that has not answered for this long is forgotten, so an absurd wait cannot close it for good. */
const FORGET_AFTER_MS = 600_000;
/** Nothing tells us when a hidden limit is raised, so it is tried again after this many windows. */
const HIDDEN_BUDGET_WINDOWS = 10;

/** What a response says about limits. */
export interface Answer {
  /** `undefined` if a cache or another origin answered, which tells nothing about this one. */
  readonly status: number | undefined;
  readonly readings: readonly Reading[];
  readonly waitMs: number | undefined;
}

/** A call that has been sent and not answered. */
export interface Flight {
  readonly key: string;
  readonly sentAt: number;
}

interface Route {
  readonly hold: Hold;
  budgets: Budget[];
  cost: number;
  admitted: number;
  answeredAt: number;
  outage: boolean;
}

/** What is known about one origin under one credential: which routes spend from which budgets. */
export class Routes {
  private readonly routes = new RecentMap<Route>(MAX_ROUTES);
  private readonly flights = new Set<Flight>();
  /** The budgets that several routes share, the most specific first. */
  private shared: Budget[] = [];
  /** From a refusal that named no budget, and so may concern routes that we have not seen. */
  private readonly unknownRoutesHold = new Hold();

  constructor(private readonly horizonMs: number) {}

  /** Advises on any route as of `now`. It holds until the next call is sent or answered. */
  adviser(now: number): (key: string) => Advice {
    const inFlight = once((budget: Budget) => this.unitsInFlight(budget));
    const combine = (hold: Hold, budgets: readonly Budget[], cost: number): Advice =>
      strictest([hold.advise(now), ...budgets.map((budget) => budget.advise(cost, inFlight(budget), now))]);
    const forKnown = once(({ hold, budgets, cost }: Route) => combine(hold, budgets, cost));

    // For a route that has never answered there is only a guess, which is no ground for giving up.
    const guessAt = once((directory: string | undefined) => {
      const advice = combine(this.unknownRoutesHold, this.sharedIn(directory), 1);
      return advice.refusedUntil - now > this.horizonMs ? -Infinity : readyAt(advice);
    });
    let probes: Flight[] | undefined;

    return (key) => {
      const route = this.routes.get(key);
      if (route) return forKnown(route);
      probes ??= [...this.flights].filter((flight) => !this.routes.has(flight.key));
      return { ...GO, spreadUntil: Math.max(guessAt(this.directoryOf(key)), this.probeAt(key, probes)) };
    };
  }

  /** Whether the route's last answer was a 503. */
  isDown(key: string): boolean {
    return this.routes.get(key)?.outage ?? false;
  }

  /** Drops what is out of date about a route that is about to be called. */
  refresh(key: string, now: number): void {
    const route = this.routes.get(key);
    if (!route) return;
    route.budgets = route.budgets.filter(
      ({ hidden, hold, readAt, windowMs = 0 }) =>
        !hidden || now < Math.max(hold.until, readAt) + windowMs * HIDDEN_BUDGET_WINDOWS,
    );
    if (now - route.answeredAt > Math.max(FORGET_AFTER_MS, this.horizonMs)) this.routes.delete(key);
  }

  depart(key: string, now: number): Flight {
    const route = this.routes.get(key);
    (route?.hold ?? this.unknownRoutesHold).noteSent(now);
    for (const budget of this.budgetsOf(key)) budget.noteSent(route?.cost ?? 1, now);
    const flight = { key, sentAt: now };
    this.flights.add(flight);
    return flight;
  }

  /** Ends a flight, and learns from its answer if there is one. */
  land(flight: Flight, answer: Answer | undefined, now: number): void {
    this.flights.delete(flight);
    if (!answer) return;

    const { key, sentAt } = flight;
    const { status, waitMs } = answer;
    const readings = answer.readings
      .toSorted((a, b) => a.remaining - b.remaining)
      .slice(0, MAX_BUDGETS_PER_ROUTE);
    const route = this.routes.get(key) ?? {
      hold: new Hold(),
      budgets: this.budgetsOf(key).filter(({ hidden }) => hidden),
      admitted: 0,
      cost: 1,
      answeredAt: now,
      outage: false,
    };
    this.routes.set(key, route);
    route.answeredAt = now;
    if (status === undefined) return;
    route.outage = status === 503;

    if (status === 429 || status === 503) {
      const holds = readings.some(isSpent) ? [route.hold] : [route.hold, this.unknownRoutesHold];
      for (const hold of holds) hold.impose(now + (waitMs ?? 0), sentAt, now);
      if (status === 429) this.learnFromRefusal(route, flight, { ...answer, readings }, now);
    } else {
      route.hold.lift(sentAt, now);
      if (route.admitted === 0) this.unknownRoutesHold.lift(sentAt, now);
      // An error without readings may come from a proxy, and does not show that the limits are gone.
      if (readings.length > 0 || status < 400) this.learnFromAdmission(route, flight, readings, now);
    }
  }

  private learnFromAdmission(route: Route, flight: Flight, readings: readonly Reading[], now: number): void {
    route.admitted += 1;
    route.cost = Math.max(1, ...readings.map(({ cost = 1 }) => cost));
    const isShown = (budget: Budget): boolean => readings.some(({ id }) => id === budget.id);
    route.budgets = route.budgets.filter((budget) => budget.hidden || isShown(budget));
    for (const budget of route.budgets) if (!isShown(budget)) budget.noteSpent(route.cost, now);

    for (const reading of readings) {
      const spent = reading.cost ?? 1;
      const budget = this.budgetFor(route, reading);
      budget.hidden = false;
      this.correct(route, budget, reading, { sentAt: flight.sentAt, now, spent }).noteSpent(spent, now);
    }
  }

  private learnFromRefusal(route: Route, { sentAt }: Flight, answer: Answer, now: number): void {
    const slowestMs = slowestResetMs(answer.readings) ?? 0;
    for (const reading of answer.readings.filter(isSpent)) {
      const budget = this.budgetFor(route, reading);
      if (budget.hidden) for (const other of route.budgets) budget.copyHits(other);
      // Retry-After speaks for the slowest of the budgets that refused.
      const waitMs = (reading.resetMs ?? slowestMs) < slowestMs ? reading.resetMs : answer.waitMs;
      this.correct(route, budget, reading, { sentAt, now, spent: 0, waitMs });
    }
  }

  private budgetFor(route: Route, { id }: Reading): Budget {
    const known = route.budgets.find((budget) => budget.id === id);
    if (known) return known;
    const budget = new Budget(id, this.horizonMs);
    route.budgets = [...route.budgets, budget].slice(-MAX_BUDGETS_PER_ROUTE);
    return budget;
  }

  /**
   * Applies a reading, and returns the budget that it turns out to be of. Two routes with the same limit may well
   * have a budget each: they are taken to share one only when more is spent than one route's calls explain.
   */
  private correct(route: Route, budget: Budget, reading: Reading, exchange: Exchange): Budget {
    budget.correct(reading, exchange, this.unitsInFlight(budget));
    const unexplained = budget.hasOtherSpenders || (budget.hidden && route.admitted < (reading.limit ?? 0));
    if (!unexplained) return budget;

    const isTwin = (other: Budget): boolean => other !== budget && other.id === budget.id;
    const twin = [...this.routes.values()].flatMap(({ budgets }) => budgets).findLast(isTwin);
    if (!twin) return budget;
    this.merge(budget, twin);
    twin.correct(reading, exchange, this.unitsInFlight(twin));
    return twin;
  }

  private merge(budget: Budget, into: Budget): void {
    into.absorb(budget);
    const shared = new Set<Budget>();
    for (const [key, route] of this.routes) {
      route.budgets = route.budgets.map((one) => (one === budget ? into : one));
      if (route.budgets.includes(into)) into.sharedUnder = commonDirectory(into.sharedUnder ?? key, key);
      for (const one of route.budgets) if (one.sharedUnder !== undefined) shared.add(one);
    }
    this.shared = [...shared].sort((a, b) => (b.sharedUnder?.length ?? 0) - (a.sharedUnder?.length ?? 0));
  }

  /** A route that has not answered yet is expected to spend what its nearest neighbours share. */
  private budgetsOf(key: string): readonly Budget[] {
    return this.routes.get(key)?.budgets ?? this.sharedIn(this.directoryOf(key));
  }

  private directoryOf(key: string): string | undefined {
    return this.shared.find(({ sharedUnder = '' }) => key.startsWith(sharedUnder))?.sharedUnder;
  }

  private sharedIn(directory: string | undefined): Budget[] {
    return this.shared.filter(({ sharedUnder }) => sharedUnder === directory);
  }

  /** One call finds out about a new route for the others. Each route that has answered allows one more such call. */
  private probeAt(key: string, probes: readonly Flight[]): number {
    const ahead = probes.length > this.routes.size ? probes[0] : probes.find((probe) => probe.key === key);
    return ahead ? ahead.sentAt + PROBE_PATIENCE_MS : -Infinity;
  }

  private unitsInFlight(budget: Budget): number {
    let units = 0;
    for (const { key } of this.flights) {
      if (this.budgetsOf(key).includes(budget)) units += this.routes.get(key)?.cost ?? 1;
    }
    return units;
  }
}

/** Computes each result once. */
function once<K, V>(compute: (key: K) => V): (key: K) => V {
  const results = new Map<K, V>();
  return (key) => {
    if (!results.has(key)) results.set(key, compute(key));
    return results.get(key) as V;
  };
}
