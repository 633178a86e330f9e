import { addRule } from './decorated-places.js';

/**
 * Marks routes for operators. As with `@SkipRateLimit()`, no policy, block, maintenance or overload refuses them. To stop
 * brute force, an IP address may fail to authenticate there only 20 times in five minutes, even with enforcement off.
 */
export const RateLimitAdmin =
  (): ClassDecorator & MethodDecorator =>
  (target: object, property?: string | symbol, descriptor?: PropertyDescriptor): void =>
    addRule({ decorator: 'SkipRateLimit', names: [], isAdmin: true }, target, property, descriptor);
