/** Keeps one value on each of Node's requests. A WeakMap would make every request outlive a collection. */
export class RequestSlot<T> {
  /** An app of Nest's may be mounted inside another, so each has a key of its own. */
  private readonly key = Symbol('rate limit');

  get(request: object): T | undefined {
    return (request as Record<symbol, T>)[this.key];
  }

  set(request: object, value: T): void {
    (request as Record<symbol, T>)[this.key] = value;
  }
}
