import { isObservable, Observable } from 'rxjs';
import { cameFromArguments } from '../adapters/nest/arguments.js';
import type { HandlerWatch } from '../adapters/nest/handlers.js';
import { andThen } from '../core/maybe-promise.js';
import type { Call } from '../pipeline/call.js';
import type { Handled } from '../pipeline/ending.js';
import type { Route } from '../routes/route.js';
import { statusOf } from '../pipeline/error-status.js';
import { enforce } from './guard-context.js';

/** How some work has ended. Work that is cut off has no status. */
interface Finish {
  readonly status: number | undefined;
  /** Its value, or the last that its Observable has given. */
  readonly result?: unknown;
  readonly error?: unknown;
}

const failedWith = (error: unknown): Finish => ({ status: statusOf(error), error });

/**
 * Runs some work and reports its end once. That is when its promise settles or, if that gives an Observable, when
 * the subscription to it ends.
 */
async function untilFinished(run: () => unknown, finished: (finish: Finish) => void): Promise<unknown> {
  let isFinished = false;
  const finish = (how: Finish): void => {
    if (!isFinished) finished(how);
    isFinished = true;
  };
  let returned: unknown;
  try {
    returned = await run();
  } catch (error) {
    finish(failedWith(error));
    throw error;
  }
  if (!isObservable(returned)) {
    finish({ status: 200, result: returned });
    return returned;
  }

  // Nest subscribes at once, or never if nobody waits for the answer any more.
  const unwanted = setImmediate(finish, { status: undefined });
  return new Observable((subscriber) => {
    clearImmediate(unwanted);
    let result: unknown;
    const subscription = returned.subscribe({
      next: (value) => subscriber.next((result = value)),
      error(error: unknown) {
        finish(failedWith(error));
        subscriber.error(error);
      },
      complete() {
        finish({ status: 200, result });
        subscriber.complete();
      },
    });
    subscription.add(() => finish({ status: undefined, result }));
    return subscription;
  });
}

/** Tells a request's ending when its work starts and finishes, and a message's when it has been answered. */
export class WorkWatch implements HandlerWatch {
  private readonly route: Route;
  /**
   * Once the handler has started, the interceptors around it are work too: those of ts-rest and oRPC run what it
   * returns. Before that, one may be waiting for a body that never comes.
   */
  private outer: 'none' | 'waiting' | 'working' = 'none';

  constructor(private readonly call: Call) {
    this.route = call.route;
  }

  interceptors(run: () => Promise<unknown>, count: number): Promise<unknown> {
    const isMessage = this.route.handler?.kind === 'message';
    if (count === 0 && !isMessage) return run();
    this.outer = 'waiting';
    return untilFinished(run, ({ status }) => {
      if (isMessage) this.call.ending.responseOver(status);
      if (this.outer === 'working') this.workFinished(undefined);
      this.outer = 'none';
    });
  }

  handler(run: () => Promise<unknown>): Promise<unknown> {
    const { call, route } = this;
    if (this.outer === 'waiting') {
      this.outer = 'working';
      this.workStarted();
    }
    this.workStarted();
    return untilFinished(
      () => andThen(enforce(call, call.reach('handler', route, call.params)), run),
      (finish) => this.handlerFinished(finish),
    );
  }

  private handlerFinished({ status, result, error }: Finish): void {
    const { call } = this;
    const { handler } = this.route;
    const hasRun = call.isGuarded && !cameFromArguments(error);
    if (handler?.kind === 'request' && !handler.takesResponse) call.ending.answered(status);
    this.workFinished(hasRun ? { status, result } : undefined);
  }

  /** A field's work is its request's too. */
  private workStarted(): void {
    this.call.ending.workStarted(this.route);
    this.call.parent?.ending.workStarted(this.route);
  }

  private workFinished(handled: Handled | undefined): void {
    this.call.ending.workFinished(this.route, handled);
    this.call.parent?.ending.workFinished(this.route, handled);
  }
}
