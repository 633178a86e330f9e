import type { Call } from './call.js';

/**
 * A value that one feature keeps for each request. It is stored on the `Call`, since a WeakMap slows garbage
 * collection.
 */
export class CallState<T> {
  private readonly key = Symbol('call state');

  get(call: Call): T | undefined {
    return (call as unknown as Record<symbol, T | undefined>)[this.key];
  }

  set(call: Call, value: T): T {
    return ((call as unknown as Record<symbol, T>)[this.key] = value);
  }
}
