// One contender's Nest app: an IP limit, the authentication, and a token limit.
import { HttpException } from '@nestjs/common';
import { RateLimiter, RateLimitModule } from 'nestjs-scoped-rate-limit';
import {
  FLEXIBLE,
  flexibleLimiters,
  forbidFailover,
  OURS,
  ourOptions,
  THROTTLER,
} from '../support/limiters.js';
import { asGuard, auth, createApp } from '../support/nest.js';
import { serveCalls } from '../support/processes.js';
import { ThrottlerGuard, ThrottlerModule, ThrottlerStorageRedisService } from '../support/throttler.js';

/** Throttler has one guard for all of its limits, so each stage is a subclass that keeps one of them. */
const throttlerStage = (name) =>
  class extends ThrottlerGuard {
    async onModuleInit() {
      await super.onModuleInit();
      this.throttlers = this.throttlers.filter((throttler) => throttler.name === name);
    }
  };

const flexibleStage = (limiter, keyOf) => ({
  async canActivate(context) {
    const http = context.switchToHttp();
    const result = await limiter.consume(keyOf(http.getRequest())).catch((refusal) => {
      if (refusal instanceof Error) throw refusal;
      http.getResponse().header('Retry-After', Math.ceil(refusal.msBeforeNext / 1000));
      throw new HttpException('Too Many Requests', 429);
    });
    http
      .getResponse()
      .header('X-RateLimit-Limit', limiter.points)
      .header('X-RateLimit-Remaining', result.remainingPoints);
    return true;
  },
});

/** Each gives its module's metadata. `watchStore(app)` ends the run if the store fails. */
const CONTENDERS = {
  none: async () => ({ providers: [asGuard(auth)] }),
  [OURS]: async (settings) => ({
    imports: [RateLimitModule.forRoot(ourOptions(settings))],
    providers: [asGuard(auth)],
    watchStore: (app) => forbidFailover(app.get(RateLimiter)),
  }),
  [THROTTLER]: async ({ redisUrl, limit, windowMs: ttl }) => ({
    imports: [
      ThrottlerModule.forRoot({
        throttlers: [
          { name: 'default', limit, ttl },
          { name: 'token', limit, ttl, getTracker: (request) => request.user.id },
        ],
        storage: redisUrl && new ThrottlerStorageRedisService(redisUrl),
      }),
    ],
    providers: [throttlerStage('default'), auth, throttlerStage('token')].map(asGuard),
  }),
  async [FLEXIBLE](settings) {
    const { ip, token } = await flexibleLimiters(settings);
    const guards = [
      flexibleStage(ip, (request) => request.ip),
      auth,
      flexibleStage(token, (request) => request.user.id),
    ];
    return { providers: guards.map(asGuard) };
  },
};

serveCalls({
  async start({ adapter, contender, watchesStore, ...settings }) {
    const { watchStore, ...metadata } = await CONTENDERS[contender](settings);
    const { app } = await createApp(adapter, metadata);
    await app.listen(0, '127.0.0.1');
    if (watchesStore) await watchStore?.(app);
    return app.getUrl();
  },
});
