import { hours, type BillingPeriod, type PlanTerms } from 'nestjs-scoped-rate-limit';

export interface Plan {
  /** For each key. */
  readonly perKey: PlanTerms;
  /** For all keys of an organisation together. Each plan has a window of its own. */
  readonly rate: PlanTerms;
  readonly requests: number;
  readonly tokens: number;
}

export interface Organisation {
  readonly id: string;
  readonly plan: Plan;
  /** As the billing system last reported it. Past its end, the limiter takes the next period to follow. */
  readonly subscription: BillingPeriod;
}

/** What authentication leaves in `request.user`. The limiter counts by `credentialId`. */
export interface ApiKey {
  readonly credentialId: string;
  readonly organisation: Organisation;
}

const FREE: Plan = { perKey: { limit: 1, burst: 5 }, rate: { limit: 8 }, requests: 1000, tokens: 2000 };
const PRO: Plan = {
  perKey: { limit: 10, burst: 50 },
  rate: { limit: 10_000, windowMs: hours(1) },
  requests: 100_000,
  tokens: 1_000_000,
};

const hobby: Organisation = {
  id: 'hobby',
  plan: FREE,
  subscription: { start: '2026-01-31', end: '2026-02-28' },
};
const acme: Organisation = {
  id: 'acme',
  plan: PRO,
  subscription: { start: '2026-03-15', end: '2026-04-15' },
};

/** Demo keys. A real app keeps hashes of them in its database. */
export const API_KEYS = new Map<string, ApiKey>([
  ['demo-key-hobby-1', { credentialId: 'hobby-1', organisation: hobby }],
  ['demo-key-hobby-2', { credentialId: 'hobby-2', organisation: hobby }],
  ['demo-key-acme-1', { credentialId: 'acme-1', organisation: acme }],
  ['demo-key-acme-2', { credentialId: 'acme-2', organisation: acme }],
]);
