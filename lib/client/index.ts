export type { FailureKind } from './failure.js';
export type { RateLimitedFetchOptions, RetryEvent } from './options.js';
export { createRateLimitedFetch } from './rate-limited-fetch.js';
export { RetryGaveUpError, type GiveUpReason } from './retry-gave-up.error.js';
export { parseRefusal, type Refusal, type RefusalKind } from './wire/refusal.js';
