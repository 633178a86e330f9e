import { isSpent } from '../wire/readings.js';
import { PROBE_WAIT_MS, readyAt, strictest, WARY_GAP_MS, type Advice } from './advice.js';
import type { Answer, Count } from './answer.js';
import { Budget } from './budget.js';
import { RecentMap } from './recent-map.js';
import { RefillingBudget } from './refilling-budget.js';

const MAX_ROUTES = 256;
const MAX_BUDGETS_PER_ROUTE = 16;
/** A route whose calls give up unsent is tried afresh after this long, or the wait cap: no one answer closes it. */
const RECHECK_AFTER_MS = 60_000;
/** For this long after a refusal's wait, calls return one by one. */
const RECOVERY_MS = 1000;

/** A call that has been sent and not answered, and what it is expected to spend. */
export interface Flight {
  readonly key: string;
  readonly sentAt: number;
  readonly budgets: readonly Budget[];
  readonly cost: number;
}

class Route {
  cost = 1;
  heldUntil = -Infinity;
  lastSentAt = -Infinity;
  answeredAt = -Infinity;
  isDown = false;

  constructor(
    readonly key: string,
    public budgets: readonly Budget[],
  ) {}
}

/** What is known about one origin under one credential: which routes spend from which budgets. */
export class Routes {
  private readonly routes = new RecentMap<Route>(MAX_ROUTES);
  /** Stands for every route that has not answered yet. They are expected to spend what other routes share. */
  private readonly unseen = new Route('', []);
  /** When the first call to each such route was sent, while it is in flight. */
  private readonly probes = new Map<string, number>();
  /** The first budget that was seen under each id, and its route. */
  private readonly firstSeen = new RecentMap<{ key: string; budget: Budget }>(MAX_ROUTES);

  constructor(private readonly maxWaitMs: number) {}

  /** Advises on any route as of `now`. It holds until the next call is sent or answered. */
  adviser(now: number): (key: string) => Advice {
    const given = new Map<Route, Advice>();
    return (key) => {
      const route = this.routes.get(key) ?? this.unseen;
      const advice = given.get(route) ?? this.advise(route, now);
      given.set(route, advice);
      if (route !== this.unseen) return advice;

      // A guess is no ground for giving up.
      const guessAt = advice.refusedUntil - now > this.maxWaitMs ? -Infinity : readyAt(advice);
      return {
        refusedUntil: -Infinity,
        busyUntil: -Infinity,
        spreadUntil: Math.max(guessAt, this.probeAt(key)),
      };
    };
  }

  /** Whether the route's last answer was an outage. */
  isDown(key: string): boolean {
    return this.routes.get(key)?.isDown ?? false;
  }

  /** Drops what is out of date about a route that is about to be called. */
  refresh(key: string, now: number): void {
    const route = this.routes.get(key) ?? this.unseen;
    route.budgets = route.budgets.filter((budget) => !budget.isStale(now));
    const isSilent = now - route.answeredAt > Math.max(RECHECK_AFTER_MS, this.maxWaitMs);
    if (isSilent && this.advise(route, now).refusedUntil - now > this.maxWaitMs) this.routes.delete(key);
  }

  depart(key: string, now: number): Flight {
    const route = this.routes.get(key) ?? this.unseen;
    const { budgets, cost } = route;
    if (route === this.unseen && !this.probes.has(key)) this.probes.set(key, now);
    route.lastSentAt = now;
    for (const budget of budgets) budget.noteSent(cost, now);
    return { key, sentAt: now, budgets, cost };
  }

  /** Ends a flight, and learns from its answer if there is one. */
  land(flight: Flight, answer: Answer | undefined, now: number): void {
    this.probes.delete(flight.key);
    for (const budget of flight.budgets) budget.inFlight -= flight.cost;
    if (!answer) return;

    // No answer of a new route will show the hidden budgets, so it inherits them.
    const inherited = this.unseen.budgets.filter(({ isHidden }) => isHidden);
    const route = this.routes.get(flight.key) ?? new Route(flight.key, inherited);
    this.routes.set(flight.key, route);
    route.answeredAt = now;
    route.isDown = answer.refusal === 'outage';
    if (answer.refusal) this.learnFromRefusal(route, answer, flight.sentAt, now);
    else if (answer.counts) this.learnFromAdmission(route, answer.counts, flight.sentAt, now);
  }

  private advise({ budgets, cost, heldUntil, lastSentAt }: Route, now: number): Advice {
    const hold = { refusedUntil: heldUntil, spreadUntil: lastSentAt + WARY_GAP_MS };
    const own = budgets.map((budget) => budget.advise(cost, now));
    return strictest(now < heldUntil + RECOVERY_MS ? [...own, hold] : own);
  }

  /** One call finds out about a new route for the others. Each route that has answered allows one more such call. */
  private probeAt(key: string): number {
    const [oldest] = this.probes.values();
    const aheadAt = this.probes.get(key) ?? (this.probes.size > this.routes.size ? oldest : undefined);
    return (aheadAt ?? -Infinity) + PROBE_WAIT_MS;
  }

  private learnFromAdmission(route: Route, counts: readonly Count[], sentAt: number, now: number): void {
    route.cost = Math.max(1, ...counts.map(({ cost = 1 }) => cost));
    const hidden = route.budgets.filter(
      ({ id, isHidden }) => isHidden && counts.every((count) => count.id !== id),
    );
    for (const budget of hidden) budget.noteSpent(route.cost, now);
    const shown = counts.map((count) => this.apply(route, count, count.cost ?? 1, sentAt, now));
    route.budgets = [...hidden, ...shown];
  }

  private learnFromRefusal(route: Route, answer: Answer, sentAt: number, now: number): void {
    const { refusal, counts = [], waitMs } = answer;
    const spent = refusal === 'outage' ? [] : counts.filter(isSpent);
    // A refusal that names no budget may concern routes that we have not seen.
    const isVague = spent.length === 0 && (waitMs ?? 0) <= this.maxWaitMs;
    for (const held of isVague ? [route, this.unseen] : [route]) {
      held.heldUntil = Math.max(held.heldUntil, now + (waitMs ?? 0));
    }
    for (const count of spent) {
      // A budget that is seen only in refusals cannot be modelled without its limit.
      if (count.limit === undefined && route.budgets.every(({ id }) => id !== count.id)) continue;
      // Retry-After takes precedence over a later reset.
      const resetMs = waitMs === undefined ? undefined : Math.min(waitMs, count.resetMs ?? waitMs);
      this.apply(route, { ...count, resetMs }, 0, sentAt, now);
    }
  }

  /**
   * Applies a reading, and returns the budget that it turns out to be of. Two routes with the same limit may well
   * have a budget each: they are taken to share one only when more is spent than one route's calls explain.
   */
  private apply(route: Route, count: Count, spent: number, sentAt: number, now: number): Budget {
    const rest = route.budgets.filter(({ id }) => id !== count.id);
    let budget = route.budgets.find(({ id }) => id === count.id);
    if (!budget) {
      const Model = count.fullInMs === undefined ? Budget : RefillingBudget;
      budget = new Model(count.id, this.maxWaitMs);
      // The calls that spent from the route's other budgets spent from a hidden one too.
      if (spent === 0) budget.hits = [...(rest.at(-1)?.hits ?? [])];
    }
    budget.correct(count, spent, sentAt, now);

    const first = this.firstSeen.get(count.id);
    if (!first || first.budget.isStale(now)) {
      this.firstSeen.set(count.id, { key: route.key, budget });
    } else if (first.budget !== budget && (budget.others > 0 || budget.isHidden)) {
      budget = first.budget;
      budget.isShared ||= first.key !== route.key;
      budget.correct(count, spent, sentAt, now);
    }
    budget.noteSpent(spent, now);
    route.budgets = [...rest, budget].slice(-MAX_BUDGETS_PER_ROUTE);
    if (budget.isShared) this.unseen.budgets = route.budgets.filter((one) => one.isShared || one.isHidden);
    return budget;
  }
}
