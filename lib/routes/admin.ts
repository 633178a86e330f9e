import { minutes } from '../core/durations.js';
import type { Place } from './places.js';
import type { Route } from './route.js';

/** How often one IP address may fail to authenticate, on all admin routes together. */
export const ADMIN_AUTH = { name: 'admin-auth', limit: 20, windowMs: minutes(5) } as const;

/** The class or method whose `@RateLimitAdmin` covers the route, if any. */
export const adminPlaceOf = ({ handler }: Route): Place | undefined =>
  handler?.places.findLast(({ rules }) => rules.some((rule) => 'isAdmin' in rule));
