import type { ApplicationConfig } from '@nestjs/core';
import type { Method } from '../adapters/nest/methods.js';
import {
  hasThrottlerGuard,
  throttlerDecoratorsOn,
  type ThrottlerDecorator,
} from '../adapters/nest/throttler.js';
import { coded, type Coded } from '../core/codes.js';

const REPLACEMENTS: Record<ThrottlerDecorator, string> = {
  Throttle: 'RateLimit',
  SkipThrottle: 'SkipRateLimit',
};

interface Leftover {
  readonly decorator: ThrottlerDecorator;
  /** The name of the decorated class or method. */
  readonly place: string;
  readonly handlers: Set<string>;
}

function warningOf({ decorator, place, handlers }: Leftover): Coded {
  const affected = handlers.has(place) ? '' : ` on ${[...handlers].join(', ')}`;
  return coded(
    'RL_THROTTLER_DECORATOR',
    `@${decorator} on ${place} has no effect${affected}, because no ThrottlerGuard is bound there and this ` +
      `package does not read the decorators of @nestjs/throttler. Replace it with @${REPLACEMENTS[decorator]}.`,
  );
}

/** Returns a warning for each `@Throttle` and `@SkipThrottle` that no guard reads. */
export function throttlerWarnings(handlers: readonly Method[], config: ApplicationConfig): Coded[] {
  const leftovers = new Map<string, Leftover>();
  for (const method of handlers) {
    const className = method.listedType.name;
    const handler = `${className}.${method.methodName}`;
    const found = [
      ...throttlerDecoratorsOn(method.type).map((decorator) => ({ decorator, place: className })),
      ...method.callbacks.flatMap(throttlerDecoratorsOn).map((decorator) => ({ decorator, place: handler })),
    ];
    if (found.length === 0 || hasThrottlerGuard(method, config)) continue;
    for (const { decorator, place } of found) {
      const key = `${decorator} ${place}`;
      const leftover = leftovers.get(key) ?? { decorator, place, handlers: new Set<string>() };
      leftovers.set(key, leftover);
      leftover.handlers.add(handler);
    }
  }
  return Array.from(leftovers.values(), warningOf);
}
