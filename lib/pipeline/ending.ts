import { appended } from '../core/arrays.js';
import { coded } from '../core/codes.js';
import type { Notices } from '../core/log.js';
import type { Route } from '../routes/route.js';
import type { HoldTimers } from './hold-timers.js';

/** How a handler that has run has ended. */
export interface Handled {
  /** 200, or the status of what it threw. Undefined if it was cut off. */
  readonly status: number | undefined;
  readonly result: unknown;
}

/** How far a request has come. */
export interface Progress {
  readonly isResponseOver: boolean;
  /** Undefined until there is an answer, and if the client left before that. */
  readonly status: number | undefined;
  /** Undefined until a handler has run. */
  readonly handled: Handled | undefined;
  /** The pieces of work that are running: handlers, and the interceptors around them. */
  readonly running: number;
  /** Those of them that mostly wait for news, such as long polls. */
  readonly idle: number;
}

/** Something that work may keep for only so long after its response, in case it never finishes. */
export interface Hold {
  /** The same object for as long as the same thing is held. */
  readonly key: object;
  readonly maxMs: number;
  /** For the warning, to follow "has lost". */
  readonly description: string;
  revoke(): void;
}

/** Anything that a request holds until it ends: hits still to be judged, concurrency slots, a place in flight. */
export interface Permit {
  /** Called when the request ends, and again if it goes on after all. */
  release(progress: Progress): void;
  /**
   * Called when work starts or finishes, when the request is answered or refused, and when work outlasts its
   * response.
   */
  update?(progress: Progress): void;
  holds?(): Hold[];
}

/**
 * The end of a request. It comes when the response is over and no work runs: a client that hangs up, or an
 * interceptor that gives up waiting, does not stop a handler. Nothing here throws.
 */
export class Ending implements Progress {
  isResponseOver = false;
  status: number | undefined = undefined;
  handled: Handled | undefined = undefined;
  running = 0;
  idle = 0;
  private permits: readonly Permit[];
  /** By the key of each hold. */
  private timers: Map<object, () => void> | undefined = undefined;

  constructor(
    first: Permit,
    private readonly call: { readonly routeName: string },
    private readonly holdTimers: HoldTimers,
    private readonly notices: Notices,
  ) {
    this.permits = [first];
  }

  /** Permits are released in the order in which they were first held. */
  hold(permit: Permit): void {
    if (!this.permits.includes(permit)) this.permits = appended(this.permits, permit);
    this.releaseIfDone();
  }

  workStarted({ isIdle }: Pick<Route, 'isIdle'>): void {
    this.running++;
    if (isIdle) this.idle++;
    this.update();
  }

  /** There is no `handled` for an interceptor, nor for a handler that was stopped before it ran, as by a pipe. */
  workFinished({ isIdle }: Pick<Route, 'isIdle'>, handled: Handled | undefined): void {
    this.handled = handled ?? this.handled;
    this.running--;
    if (isIdle) this.idle--;
    this.update();
    this.releaseIfDone();
  }

  /** There is an answer, which the client may take at its own pace. */
  answered(status: number | undefined): void {
    if (this.isResponseOver) return;
    this.status = status;
    this.update();
  }

  responseOver(status: number | undefined): void {
    if (this.isResponseOver) return;
    this.isResponseOver = true;
    this.status = status;
    if (this.running > 0) this.update();
    this.releaseIfDone();
  }

  update(): void {
    for (const permit of this.permits) this.tell(permit, 'update');
  }

  /** Releases whatever the request holds now, if it has ended. */
  releaseIfDone(): void {
    if (!this.isResponseOver) return;
    if (this.running > 0) {
      for (const permit of this.permits) for (const hold of permit.holds?.() ?? []) this.limit(hold);
      return;
    }
    this.timers?.forEach((stop) => stop());
    this.timers = undefined;
    for (const permit of this.permits) this.tell(permit, 'release');
  }

  private tell(permit: Permit, method: 'update' | 'release'): void {
    try {
      permit[method]?.(this);
    } catch (error) {
      this.failed(error);
    }
  }

  private limit(hold: Hold): void {
    const timers = (this.timers ??= new Map<object, () => void>());
    if (timers.has(hold.key)) return;
    const expire = (): void => {
      this.notices.warn(
        coded(
          'RL_SLOT_TIMEOUT',
          `The handler of ${this.call.routeName} is still running ${hold.maxMs} ms after its response ` +
            `ended or its client disconnected, and has lost ${hold.description}. Look for a promise that ` +
            'never settles.',
        ),
      );
      try {
        hold.revoke();
      } catch (error) {
        this.failed(error);
      }
    };
    timers.set(hold.key, this.holdTimers.start(hold.maxMs, expire));
  }

  private failed(error: unknown): void {
    this.notices.failure(
      coded('RL_UNEXPECTED_ERROR', `A request to ${this.call.routeName} could not be settled when it ended`),
      error,
    );
  }
}
