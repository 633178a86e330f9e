import type { INestApplicationContext } from '@nestjs/common';
import { readWhole } from '../core/validation.js';
import { Engine } from '../nest/engine.js';

export interface RateLimitTesting {
  /** Stops the limiter's clock, in memory or on Redis, and moves it forward. `advance(0)` only stops it. */
  advance(ms: number): void;
  /**
   * Deletes all counts, bans, blocks, overrides and runtime limits. On Redis, that is every key of the limiter under
   * the store's prefix.
   */
  reset(): Promise<void>;
  /** Disables the limiter: every request passes, uncounted and without headers. */
  disable(): void;
  enable(): void;
}

/**
 * Returns test controls for the limiter of an app or a testing module. Use it because `overrideGuard` cannot replace
 * global guards.
 */
export function rateLimitTesting(app: Pick<INestApplicationContext, 'get'>): RateLimitTesting {
  const { clock, store, limiter, blocks, features } = app.get(Engine, { strict: false });
  return {
    advance: (ms) => clock.advance(readWhole(ms, 'The argument of advance()', 0)),
    async reset() {
      limiter.switches.clearLimits();
      for (const feature of features) feature.clear?.();
      await store.clear();
      blocks.clear();
    },
    disable() {
      limiter.switches.isDisabledForTests = true;
      limiter.switches.apply('enforcement', { mode: 'off' });
    },
    enable() {
      limiter.switches.isDisabledForTests = false;
      limiter.switches.apply('enforcement', { mode: 'on' });
    },
  };
}
