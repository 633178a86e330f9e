import { Observable, Subscriber, type Observer, type OperatorFunction, type Subscription } from 'rxjs';

/**
 * An observable whose subscribers cannot end the process. RxJS rethrows a listener's error from a timer,
 * where nothing can catch it; this hands it to `onError` instead, also from behind `pipe`.
 */
export class ShieldedObservable<T> extends Observable<T> {
  constructor(
    private readonly plain: Observable<T>,
    private readonly onError: (error: unknown) => void,
  ) {
    super((subscriber) => plain.subscribe(subscriber));
  }

  override pipe(...operators: OperatorFunction<never, unknown>[]): Observable<never> {
    const piped = operators.reduce<Observable<unknown>>(
      (source, apply) => apply(source as Observable<never>),
      this.plain,
    );
    return new ShieldedObservable(piped as Observable<never>, this.onError);
  }

  override subscribe(
    listener?: Partial<Observer<T>> | ((value: T) => void) | null,
    error?: ((error: unknown) => void) | null,
    complete?: (() => void) | null,
  ): Subscription {
    // An operator's own subscriber, which passes errors on to whoever is behind it.
    if (listener instanceof Subscriber) return this.plain.subscribe(listener);
    const observer =
      typeof listener === 'object' && listener !== null ? listener : { next: listener, error, complete };
    const shield = (call: () => unknown): void =>
      void new Promise((done) => done(call())).catch(this.onError);
    return this.plain.subscribe({
      next: (value) => shield(() => observer.next?.(value)),
      error: (cause) => shield(() => (observer.error ? observer.error(cause) : this.onError(cause))),
      complete: () => shield(() => observer.complete?.()),
    });
  }
}
