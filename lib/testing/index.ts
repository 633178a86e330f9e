export { rateLimitTesting, type RateLimitTesting } from './rate-limit-testing.js';
export { storeContract, type StoreCheck } from './store-contract.js';
