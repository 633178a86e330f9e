import { andThen, type MaybePromise } from '../core/maybe-promise.js';
import type { Reservation } from '../limiter/reservation.js';
import { rawOf, type HttpRequest, type HttpResponse } from '../core/http.js';
import { whenOver } from './response-end.js';

/**
 * Ends the reservation of an HTTP request. Its status is known when the response is over. Its slots are free
 * only when its handler has returned too: a caller who hangs up does not stop the work.
 */
export class Lifetime {
  /** Runs when the response is over, before anything is ended. */
  onOver: ((status: number | undefined) => MaybePromise<unknown>) | undefined = undefined;
  private state: 'unwatched' | 'open' | 'over' = 'unwatched';
  private handlers = 0;

  constructor(
    private readonly reservation: Reservation,
    private readonly request: HttpRequest,
    private readonly response: HttpResponse,
  ) {}

  get isOver(): boolean {
    return this.state === 'over';
  }

  /** Sees to it that what the reservation now holds is ended. */
  watch(): void {
    if (this.state === 'over') this.freeIfDone();
    if (this.state !== 'unwatched') return;
    this.state = 'open';
    whenOver(
      this.request,
      this.response,
      (status) =>
        void andThen(this.onOver?.(status), () => {
          this.state = 'over';
          if (status !== undefined) this.reservation.conclude(status);
          this.freeIfDone();
        }),
    );
  }

  /**
   * Keeps the slots taken until the promise that `handle` returns has settled. The response is written by then,
   * or `'later'` by something else, or `'by-hand'` at any time.
   */
  during<T>(handle: () => T, answers: 'on-return' | 'later' | 'by-hand'): T {
    this.handlers++;
    if (answers === 'by-hand') this.freeCapacityForEvents();
    const end = (): void => {
      // What is left is the caller's to take at its own pace, and no load on the process.
      if (--this.handlers === 0 && answers === 'on-return') this.reservation.freeCapacity();
      this.freeIfDone();
    };
    let result: T | undefined;
    try {
      return (result = handle());
    } finally {
      Promise.resolve(result).then(end, end);
    }
  }

  /** An event stream is idle for most of its life, so it does not count against the process's capacity. */
  private freeCapacityForEvents(): void {
    const raw = rawOf(this.response);
    const writeHead = raw.writeHead.bind(raw) as (...args: unknown[]) => typeof raw;
    raw.writeHead = (...args: unknown[]) => {
      const headers = JSON.stringify([raw.getHeader('content-type'), args]);
      if (headers.includes('text/event-stream')) this.reservation.freeCapacity();
      return writeHead(...args);
    };
  }

  private freeIfDone(): void {
    if (this.state === 'over' && this.handlers === 0) this.reservation.freeSlots();
  }
}
