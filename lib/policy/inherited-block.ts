import type { Ban } from '../meters/hit.js';
import type { Metering } from '../meters/meter.js';
import { meterOf } from '../meters/meters.js';

/** The parts of a policy, or of a budget derived from it, that decide how long a block must last. */
interface Rate extends Metering {
  readonly limit: unknown;
}

function refillsWithin(bucket: Rate, timeMs: number): boolean {
  const { limit, burst, windowMs } = bucket;
  if (typeof limit !== 'number' || typeof burst !== 'number') return false;
  return meterOf(bucket).refillMs({ limit, burst, windowMs })! <= timeMs;
}

/**
 * The `ban` or `blockMs` of `policy`, as it applies to the budget that a decorator or a plan derives from it.
 *
 * A block resets the count, and its length was chosen for the policy's own window. On a longer window it would
 * give the client a full budget early, so there it lasts at least that window. A token bucket has no window to
 * wait out, so it keeps the block only if it is sure to refill in that time anyway.
 */
export function inheritedBan(
  { ban, windowMs }: { readonly ban: Ban | undefined; readonly windowMs: number },
  derived: Rate,
): Ban | undefined {
  if (!ban?.perBucket) return ban;
  if (derived.burst !== undefined) return refillsWithin(derived, ban.forMs) ? ban : undefined;
  return derived.windowMs > windowMs ? { ...ban, forMs: Math.max(ban.forMs, derived.windowMs) } : ban;
}
