import type { Reservation } from '../limiter/reservation.js';
import { DEFAULT_MAX_HOLD_MS } from '../policy/policy.js';
import type { Hold, Permit, Progress } from './ending.js';
import type { Point } from './phases.js';

interface Holder {
  readonly request: unknown;
  readonly response: unknown;
  readonly reservation: Reservation;
  readonly point: Point;
}

/** The status that a request had come to before any exception filter or interceptor, or none if a guard stopped it. */
export const ownStatusOf = (point: Point, { handled, status }: Progress): number | undefined =>
  handled?.status ?? (point === 'beforeAuth' ? undefined : status);

/** The hits that depend on how a request ends: those with `countIf`, estimated costs, and concurrency slots. */
export class HeldHits implements Permit {
  constructor(private readonly call: Holder) {}

  /** The request may have ended before its handler starts, if its client has left. */
  update({ running }: Progress): void {
    if (running > 0) this.call.reservation.countEstimates('in full');
  }

  release(progress: Progress): void {
    const { reservation, point } = this.call;
    if (!reservation.awaitsEnd) return;
    const { status, handled } = progress;
    try {
      const { call } = this;
      const { request, response } = call;
      const ownStatus = ownStatusOf(point, progress);
      const end = { request, response, result: handled?.result, ownStatus, call };
      if (status !== undefined) reservation.judge(status, end);
      if (handled === undefined) reservation.countEstimates('as one');
    } finally {
      reservation.finishJudging();
      reservation.freeSlots();
    }
  }

  holds(): Hold[] {
    const { reservation } = this.call;
    return reservation.slots.map((hit) => ({
      key: hit,
      maxMs: hit.budget.maxHoldMs ?? DEFAULT_MAX_HOLD_MS,
      description: `its slot of policy '${hit.budget.name}' (maxHoldMs)`,
      revoke: () => reservation.freeSlots([hit]),
    }));
  }
}
