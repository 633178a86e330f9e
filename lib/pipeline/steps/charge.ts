import { wallMsOf } from '../../core/clock.js';
import type { MaybePromise } from '../../core/maybe-promise.js';
import type { Call } from '../call.js';

/** Charges those of `call.hits` that the request does not have yet, all or none, and refunds what they replace. */
export function charge(call: Call): MaybePromise<void> {
  const { reservation, hits, chargedHits } = call;
  // The first guard has kept the gate's list.
  if (hits === chargedHits && hits.length > 0) return undefined;
  call.chargedHits = hits;
  if (call.isProvisional) reservation.keepOnly(hits);
  if (hits.length === 0) return undefined;
  if (call.phase !== 'guarded') call.provisionalSinceMs ??= wallMsOf(call.host.limiter.clock);
  return reservation.add(hits);
}

/** A client that hangs up frees its concurrency slots, but its handler may start all the same. */
export function retakeSlots(call: Call): void {
  call.hits = call.reservation.forgetFreedSlots();
}
