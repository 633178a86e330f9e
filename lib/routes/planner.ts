import { PRIORITIES, type Priority } from '../policy/priority.js';
import { minutes } from '../core/durations.js';
import { configError, readChoice, readRecord, type Whole } from '../core/validation.js';
import { readAmountOption, type Amount } from '../meters/amount.js';
import { meterOf } from '../meters/meters.js';
import { namedPolicy, readCost, readOwnBudget, type Policy } from '../policy/policy.js';
import { includes, selects, type Endpoint, type RouteSelector } from '../policy/route-pattern.js';
import type { PlaceId } from './place-ids.js';
import { isPolicyName, type CostOption, type OwnBudgets, type Place } from './places.js';
import { costOf, type RouteLimits } from './route.js';

/** The policies, and the routes that are limited at all. */
export interface Coverage {
  readonly policies: ReadonlyMap<string, Policy>;
  readonly routes: RouteSelector;
}

/** A place's decorators, checked against the policies. */
interface Effect {
  skipsAll: boolean;
  restoresDefaults: boolean;
  /** By the policy's name. Where several decorators name one policy, all of their budgets hold. */
  readonly applied: Map<string, Policy[]>;
  readonly skipped: string[];
  cost?: RouteLimits['cost'];
  priority?: Priority;
  isLongPoll?: boolean;
}

/** Works out which policies cover a route: patterns first, then each decorator from the furthest to the nearest. */
export class RoutePlanner {
  private readonly effects = new Map<Place, Effect>();
  /** For each policy that decorators name, whether each of those places changes anything by that. */
  private readonly namings = new Map<Policy, Map<Place, boolean>>();

  constructor(
    private readonly settings: Coverage,
    private readonly placeIds: ReadonlyMap<Place, PlaceId>,
  ) {}

  /** The places that name a policy only on routes where it applies anyway. */
  redundantNamingsOf(policy: Policy): Place[] {
    return [...(this.namings.get(policy) ?? [])].flatMap(([place, matters]) => (matters ? [] : [place]));
  }

  /** No guard runs where no handler does, so nothing there comes after authentication. */
  planUnguarded(endpoint: Endpoint): RouteLimits {
    const { beforeAuth, exemption } = this.plan(endpoint, [], true);
    const whyNone = exemption ?? 'no guard runs there, and its policies come after authentication';
    return { beforeAuth, afterAuth: [], cost: 1, exemption: beforeAuth.length > 0 ? undefined : whyNone };
  }

  /** Unless `byPatterns` is set, only decorators limit the route. */
  plan(endpoint: Endpoint, places: readonly Place[], byPatterns: boolean): RouteLimits {
    const declared = [...this.settings.policies.values()];
    const active = new Map<string, readonly Policy[]>();
    const apply = (policies: readonly Policy[]): void => policies.forEach((it) => active.set(it.name, [it]));

    const isLimited = byPatterns && selects(this.settings.routes, endpoint);
    let exemption = isLimited ? "no policy's routes cover it" : 'outside the limited routes';
    if (!byPatterns) exemption = 'on a socket, only @RateLimit limits';
    let cost: RouteLimits['cost'] = 1;
    let priority: Priority | undefined;
    if (isLimited) apply(declared.filter((policy) => selects(policy.routes, endpoint)));

    // On a socket, a pattern has to name the subscription itself.
    const namesIt = ({ routes }: Policy): boolean =>
      selects({ ...routes, include: routes.include?.filter(({ namesField }) => namesField) ?? [] }, endpoint);
    if (!byPatterns) apply(declared.filter(namesIt));

    for (const place of places) {
      const effect = this.effectOf(place);
      if (effect.skipsAll) active.clear();
      if (effect.restoresDefaults) apply(declared.filter((policy) => includes(policy.routes, endpoint)));
      // A policy that applies only where it is named is named by its cost too.
      const costed = declared.filter(({ name }) => typeof effect.cost === 'object' && effect.cost.has(name));
      apply(costed.filter(({ name, routes }) => routes.include?.length === 0 && !active.has(name)));
      for (const [name, budgets] of effect.applied) {
        this.noteNaming(place, budgets, active.get(name));
        active.set(name, budgets);
      }
      effect.skipped.forEach((name) => active.delete(name));
      if (effect.skipsAll || effect.skipped.length > 0) exemption = `@SkipRateLimit on ${place.name}`;
      cost = effect.cost ?? cost;
      priority = effect.priority ?? priority;
    }

    const policies = declared.flatMap(({ name }) => active.get(name) ?? []);
    for (const policy of policies) checkCost(costOf({ cost }, policy), policy, endpoint);
    // Nothing tells us when a guard rejects a gateway's message, so its slots are taken behind the guards.
    const isEarly = (policy: Policy): boolean =>
      policy.stage === 'before-auth' && !(meterOf(policy).isSlot && endpoint.method === 'MESSAGE');
    return {
      beforeAuth: policies.filter(isEarly),
      afterAuth: policies.filter((policy) => !isEarly(policy)),
      cost,
      priority,
      isLongPoll: places.some((place) => this.effectOf(place).isLongPoll),
      exemption: policies.length === 0 ? exemption : undefined,
    };
  }

  private noteNaming(place: Place, budgets: readonly Policy[], before: readonly Policy[] | undefined): void {
    const policy = budgets[0]!;
    if (budgets.length > 1 || this.settings.policies.get(policy.name) !== policy) return;
    const places = this.namings.get(policy) ?? new Map<Place, boolean>();
    const matters = places.get(place) === true || before?.length !== 1 || before[0] !== policy;
    this.namings.set(policy, places.set(place, matters));
  }

  /** Each place is read once, so that all routes under it share its budgets. */
  private effectOf(place: Place): Effect {
    let effect = this.effects.get(place);
    if (effect !== undefined) return effect;
    effect = { skipsAll: false, restoresDefaults: false, applied: new Map(), skipped: [] };
    this.effects.set(place, effect);

    const budgets: Policy[] = [];
    for (const rule of place.rules) {
      const where = `@${rule.decorator} on ${place.name}`;
      if (rule.decorator === 'RateLimitCost') {
        effect.cost = combined(effect.cost, this.readCosts(rule.cost, where));
      } else if (rule.decorator === 'RateLimitPriority') {
        effect.priority = readChoice(rule.priority, `The argument of ${where}`, PRIORITIES);
      } else if (rule.decorator === 'RateLimitLongPoll') {
        effect.isLongPoll = true;
      } else if (rule.decorator === 'SkipRateLimit') {
        effect.skipsAll ||= rule.names.length === 0;
        effect.skipped.push(
          ...rule.names.map((name) => namedPolicy(this.settings.policies, name, where).name),
        );
      } else {
        effect.restoresDefaults ||= rule.targets.length === 0;
        budgets.push(...rule.targets.flatMap((target) => this.readTarget(target, place, where)));
      }
    }
    for (const budget of new Set(budgets.reverse())) {
      const others = effect.applied.get(budget.name) ?? [];
      effect.applied.set(budget.name, [
        ...others,
        others.length === 0 ? budget : stacked(budget, others.length + 1),
      ]);
    }
    return effect;
  }

  private readCosts(cost: CostOption, where: string): RouteLimits['cost'] {
    if (typeof cost !== 'object') return readAmountOption(cost, `The cost of ${where}`, readCost);
    return new Map(
      Object.entries(readRecord(cost, `The cost of ${where}`)).map(([name, amount]) => [
        namedPolicy(this.settings.policies, name, where).name,
        readAmountOption(amount, `${where}: ${name}`, readCost),
      ]),
    );
  }

  private readTarget(target: Whole | OwnBudgets, place: Place, where: string): Policy[] {
    const { policies } = this.settings;
    if (isPolicyName(target)) return [namedPolicy(policies, target, where)];
    const budgets = typeof target === 'object' ? target : { ip: { limit: target, windowMs: minutes(1) } };

    return Object.entries(readRecord(budgets, `The argument of ${where}`)).map(([name, budget]) => {
      const options = typeof budget === 'object' ? budget : { limit: budget };
      return readOwnBudget(
        namedPolicy(policies, name, where),
        this.placeIds.get(place)!.id,
        options,
        `${where}: ${name}`,
      );
    });
  }
}

/** A further budget of one policy at one place. Its name and its place in a store are its own. */
function stacked(budget: Policy, position: number): Policy {
  const id = budget.id.includes('@') ? `${budget.id}.${position}` : budget.id;
  return { ...budget, name: `${budget.name}.${position}`, id };
}

/** Costs for different policies add up to one list. Otherwise the lower decorator counts. */
function combined(upper: RouteLimits['cost'] | undefined, lower: RouteLimits['cost']): RouteLimits['cost'] {
  return typeof upper === 'object' && typeof lower === 'object' ? new Map([...upper, ...lower]) : lower;
}

function checkCost(cost: Amount, policy: Policy, { method, path }: Endpoint): void {
  const { name, burst: limit = policy.limit } = policy;
  if (typeof cost !== 'number' || typeof limit !== 'number' || cost <= Math.max(1, limit)) return;
  throw configError(
    'RL_COST_EXCEEDS_LIMIT',
    `@RateLimitCost(${cost}) on ${method} ${path} is above the limit of policy '${name}' (${limit}), so no ` +
      `request could pass. Lower the cost, raise the limit, or add @SkipRateLimit('${name}').`,
  );
}
