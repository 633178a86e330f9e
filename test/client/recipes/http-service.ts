import { HttpModule } from '@nestjs/axios';
import { createRateLimitedFetch } from 'nestjs-scoped-rate-limit/client';

export const RateLimitedHttpModule = HttpModule.register({
  adapter: 'fetch',
  env: { fetch: createRateLimitedFetch({ maxAttempts: 3 }) },
});
