import type { IncomingMessage } from 'node:http';
import { laravelContract, type RateLimitOptions } from 'nestjs-scoped-rate-limit';

const PUBLIC_API = [
  '/api/:userId/establishment/:establishmentId/clients',
  '/api/:userId/business/:uuid/integrations/*',
  '/api/:userId/business/:uuid/exports/*',
  '/api/:userId/business/:uuid/reports/financial',
];
const HEAVY = /export|resume|extract/;
const CASHFLOW = '/api/financial/cashflow/by';

/** `by: 'bearer'` passes over a request with no bearer value. All of those share this one key. */
const missingBearer = ({ headers }: IncomingMessage): string | undefined =>
  /^bearer\s+[^\s,]/i.test(headers.authorization ?? '') ? undefined : 'missing';

export const laravelLimits = (windowMs: number): RateLimitOptions => ({
  contract: laravelContract(),
  routes: { include: ['/api/*'], exclude: ['/api/users/login', '/api/user/login'] },
  policies: {
    bearer: { by: 'bearer', limit: 120, windowMs, routes: { include: PUBLIC_API } },
    anonymous: {
      by: { stage: 'before-auth', key: missingBearer },
      limit: 120,
      windowMs,
      routes: { include: PUBLIC_API },
    },
    session: {
      by: 'ip',
      per: 'url',
      limit: 30,
      windowMs,
      routes: { exclude: [...PUBLIC_API, HEAVY, CASHFLOW] },
    },
    heavy: { by: 'ip', per: 'url', limit: 20, windowMs, routes: { include: [HEAVY], exclude: PUBLIC_API } },
    cashflow: { by: 'ip', limit: 10, windowMs, routes: { include: [CASHFLOW] } },
    // Against rotating junk tokens. It is above 120, or an honest caller's headers would show this budget.
    unauthorized: { by: 'ip', limit: 200, windowMs, countIf: (status) => status === 401 },
  },
});
