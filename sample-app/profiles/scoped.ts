import type { RateLimitOptions } from 'nestjs-scoped-rate-limit';
import { TOKEN_ROUTES, V1_ROUTES } from './v1-routes.js';

/** The login and token routes have budgets of their own: see `LoginController`. */
export const scopedLimits = (windowMs: number): RateLimitOptions => ({
  routes: V1_ROUTES,
  policies: {
    ip: { by: 'ip', limit: 120, windowMs },
    token: { by: 'token', limit: 120, windowMs, routes: TOKEN_ROUTES },
  },
});
