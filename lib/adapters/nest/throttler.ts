// What @nestjs/throttler leaves on an app's classes. It is read without importing that package, which may be absent.
import type { ApplicationConfig } from '@nestjs/core';
import { keys, readMetadata } from './internals.js';
import type { Method } from './methods.js';

/** Each metadata key is one of these prefixes, followed by the name of a throttler. */
const KEY_PREFIXES = { Throttle: 'THROTTLER:LIMIT', SkipThrottle: 'THROTTLER:SKIP' };

export type ThrottlerDecorator = keyof typeof KEY_PREFIXES;

/** Throttler's decorators on a class, its base classes included, or on a method's function. */
export function throttlerDecoratorsOn(target: object): ThrottlerDecorator[] {
  const found = Reflect.getMetadataKeys(target).filter((key): key is string => typeof key === 'string');
  return (Object.keys(KEY_PREFIXES) as ThrottlerDecorator[]).filter((decorator) =>
    found.some((key) => key.startsWith(KEY_PREFIXES[decorator])),
  );
}

/** Takes a class or an instance. It goes by a method's name, because subclasses and minifiers change the class's. */
const isThrottlerGuard = (guard: unknown): boolean =>
  'throwThrottlingException' in Object(typeof guard === 'function' ? guard.prototype : guard);

/** Whether a `ThrottlerGuard` is bound globally, to the method's class or to the method. */
export function hasThrottlerGuard({ type, callbacks }: Method, config: ApplicationConfig): boolean {
  return [
    ...config.getGlobalGuards(),
    ...config.getGlobalRequestGuards().map(({ metatype }) => metatype),
    ...[type, ...callbacks].flatMap((it) => readMetadata<unknown[]>(keys.GUARDS_METADATA, it) ?? []),
  ].some(isThrottlerGuard);
}
