import type { Priority } from '../policy/priority.js';
import type { Whole } from '../core/validation.js';
import type { CostOption, OwnBudgets, Rule } from '../routes/places.js';
import { addRule } from './decorated-places.js';

const decorator =
  (rule: Rule): ClassDecorator & MethodDecorator =>
  (target: object, property?: string | symbol, descriptor?: PropertyDescriptor): void =>
    addRule(rule, target, property, descriptor);

/**
 * Rate-limits a method or a controller. Applied to an inherited method, it affects only that subclass.
 *
 * - `@RateLimit(10)`: 10 a minute per IP address, in a separate budget that replaces policy `ip` here.
 * - `@RateLimit({ ip: 10, token: { limit: 5, windowMs: 1000 } })`: the same for any policy, by default over its
 *   window.
 * - `@RateLimit('cashflow')`: applies a declared policy here.
 * - `@RateLimit()`: applies each policy whose own `routes.include` allows the route, even where a pattern or the
 *   controller exempts it.
 */
export const RateLimit = (...targets: (Whole | OwnBudgets)[]): ClassDecorator & MethodDecorator =>
  decorator({ decorator: 'RateLimit', targets });

/** Exempts a method or a controller from the named policies, or from all of them if none is named. */
export const SkipRateLimit = (...names: string[]): ClassDecorator & MethodDecorator =>
  decorator({ decorator: 'SkipRateLimit', names });

/**
 * Sets how many units each request costs, instead of 1.
 *
 * - `@RateLimitCost(5)`: for every policy that applies, except that it still takes one concurrency slot.
 * - `@RateLimitCost({ ai: 500 })`: for the named policies, until `RateLimiter.settle` reports the actual cost.
 */
export const RateLimitCost = (cost: CostOption): ClassDecorator & MethodDecorator =>
  decorator({ decorator: 'RateLimitCost', cost });

/**
 * Sets a route's priority under load shedding. Queued requests are served `'critical'` first, then `'normal'`, then
 * `'low'`.
 */
export const RateLimitPriority = (priority: Priority): ClassDecorator & MethodDecorator =>
  decorator({ decorator: 'RateLimitPriority', priority });

/** Marks a long-polling handler. While it runs, its request does not count as in flight for `capacity`. */
export const RateLimitLongPoll = (): ClassDecorator & MethodDecorator =>
  decorator({ decorator: 'RateLimitLongPoll' });
