import { runAt } from '../timers.js';
import { readLimits, slowestResetMs } from '../wire/readings.js';
import { isCached, readRetryAfterMs } from '../wire/time.js';
import { readyAt } from './advice.js';
import { Routes, type Answer } from './routes.js';

/** Leave to send one request. */
export interface Turn {
  readonly waitedMs: number;
  /** Must be called once, with the response if one came. */
  end(response: Response | undefined): void;
}

/** Why a call gets no turn. */
export interface Denial {
  readonly reason: 'max-wait' | 'queue-full';
  readonly kind: 'quota' | 'outage';
  readonly retryAfterMs: number | undefined;
}

interface Waiter {
  readonly key: string;
  readonly since: number;
  readonly deadline: number;
  settle(result: Turn | Denial): void;
}

/** The calls to one origin under one credential. A call that must wait holds up none that need not. */
export class Queue {
  private readonly routes: Routes;
  /** The nearest deadline first, which puts a retry ahead of newer calls. */
  private waiters: Waiter[] = [];
  private cancelTimer: (() => void) | undefined;

  constructor(
    private readonly origin: string,
    maxWaitMs: number,
    private readonly maxQueued: number,
  ) {
    this.routes = new Routes(maxWaitMs);
  }

  /** Resolves within `waitLeftMs`, or rejects as soon as the signal aborts. */
  waitForTurn(key: string, waitLeftMs: number, signal: AbortSignal | undefined): Promise<Turn | Denial> {
    signal?.throwIfAborted();
    const since = performance.now();
    this.routes.refresh(key, since);

    return new Promise((resolve, reject) => {
      const abort = (): void => {
        this.remove(waiter);
        reject(signal?.reason as Error);
      };
      const settle = (result: Turn | Denial): void => {
        signal?.removeEventListener('abort', abort);
        resolve(result);
      };
      const waiter = { key, since, deadline: since + waitLeftMs, settle };
      signal?.addEventListener('abort', abort);

      const place = this.waiters.findLastIndex(({ deadline }) => deadline <= waiter.deadline) + 1;
      this.waiters.splice(place, 0, waiter);
      this.serve(since);
      if (this.waiters.length > this.maxQueued) {
        this.remove(waiter);
        settle(this.deny('queue-full', key, this.routes.adviser(since)(key).refusedUntil - since));
      }
    });
  }

  /** Settles every waiter that can be, and sets the one timer for the rest. */
  private serve(now = performance.now()): void {
    let advise = this.routes.adviser(now);
    let wakeAt = Infinity;

    this.waiters = this.waiters.filter((waiter) => {
      const { key, deadline } = waiter;
      const advice = advise(key);
      const hasRoom = Math.max(advice.refusedUntil, advice.busyUntil) <= now;
      const isDue = deadline <= now;
      if (hasRoom && (advice.spreadUntil <= now || isDue)) {
        waiter.settle(this.grant(waiter, now));
        advise = this.routes.adviser(now);
        return false;
      }
      if (isDue || advice.refusedUntil > deadline) {
        waiter.settle(this.deny('max-wait', key, advice.refusedUntil - now));
        return false;
      }
      wakeAt = Math.min(wakeAt, readyAt(advice), deadline);
      return true;
    });

    this.cancelTimer?.();
    this.cancelTimer = this.waiters.length > 0 ? runAt(wakeAt, () => this.serve()) : undefined;
  }

  private remove(waiter: Waiter): void {
    this.waiters = this.waiters.filter((other) => other !== waiter);
    if (this.waiters.length === 0) this.cancelTimer?.();
  }

  private grant({ key, since }: Waiter, now: number): Turn {
    const flight = this.routes.depart(key, now);
    return {
      waitedMs: now - since,
      end: (response) => {
        this.routes.land(flight, response && this.answerOf(response), performance.now());
        this.serve();
      },
    };
  }

  private deny(reason: Denial['reason'], key: string, waitMs: number): Denial {
    const kind = this.routes.isDown(key) ? 'outage' : 'quota';
    return { reason, kind, retryAfterMs: waitMs > 0 ? Math.ceil(waitMs) : undefined };
  }

  private answerOf({ status, headers, redirected, url }: Response): Answer {
    if (isCached(headers) || (redirected && new URL(url).origin !== this.origin)) {
      return { status: undefined, readings: [], waitMs: undefined };
    }
    const readings = readLimits(headers);
    return { status, readings, waitMs: readRetryAfterMs(headers) ?? slowestResetMs(readings) };
  }
}
