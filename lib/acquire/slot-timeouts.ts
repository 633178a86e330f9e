import { coded } from '../core/codes.js';
import type { Notices } from '../core/log.js';
import type { Reservation } from '../limiter/reservation.js';

export interface Timers {
  /** Returns the function that stops the timer. */
  start(delayMs: number, act: () => void): () => void;
}

/**
 * Frees each slot of a job after its policy's `maxHoldMs`. A job may rightly run for hours, so there is no default.
 * Returns the function that stops the timers. `caller` names the method that took the slots.
 */
export function startSlotTimeouts(
  caller: string,
  reservation: Reservation,
  timers: Timers,
  notices: Notices,
  onFreed: () => void,
): () => void {
  const stops = reservation.slots.flatMap((hit) => {
    const { name, maxHoldMs } = hit.budget;
    if (maxHoldMs === undefined) return [];
    return timers.start(maxHoldMs, () => {
      notices.warn(
        coded(
          'RL_SLOT_TIMEOUT',
          `A job has held its slot of policy '${name}' from ${caller} for ${maxHoldMs} ms (maxHoldMs), ` +
            'so the slot was released. Call settle() in a finally block when the job ends.',
        ),
      );
      reservation.freeSlots([hit]);
      onFreed();
    });
  });
  return () => stops.forEach((stop) => stop());
}
