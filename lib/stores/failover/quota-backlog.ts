export { MAX_SHORTFALLS as MAX_DEBTS, UsageBacklog as QuotaBacklog } from './usage-backlog.js';
