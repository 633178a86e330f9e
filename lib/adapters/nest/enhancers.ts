export type End = 'first' | 'last';

/**
 * Puts a guard, filter or interceptor at one end of those of a class or a handler. Call it before the routes are
 * mapped. All apps in a process share what is stored there, so `enhancer` must keep no app's state.
 */
export function bind(key: string, target: object, enhancer: object, end: End): void {
  const others = ((Reflect.getMetadata(key, target) ?? []) as unknown[]).filter(
    (other) => other !== enhancer,
  );
  Reflect.defineMetadata(key, end === 'first' ? [enhancer, ...others] : [...others, enhancer], target);
}

const ORIGINAL = 'nestjs-scoped-rate-limit:original';

/** Monitoring agents hand Nest a wrapper in place of a handler, and copy the handler's metadata to it. */
export function markOriginal(callback: object): void {
  Reflect.defineMetadata(ORIGINAL, callback, callback);
}

/** The handler that `callback` wraps. */
export const originalOf = (callback: object): object =>
  (Reflect.getMetadata(ORIGINAL, callback) as object | undefined) ?? callback;
