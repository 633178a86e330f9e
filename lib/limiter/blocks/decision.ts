import { minutes } from '../../core/durations.js';
import type { Policy } from '../../policy/policy.js';
import type { Decision } from '../decision.js';
import type { StoredBlock } from '../store.js';

/** The `Retry-After` of a block that never expires. */
const WINDOW_MS = minutes(1);

/** The refusal of a blocked subject, in the name of `policy`. */
export function blockedDecision(
  policy: Policy,
  subject: string,
  { untilMs }: StoredBlock,
  nowMs: number,
): Decision {
  const waitMs = untilMs === undefined ? WINDOW_MS : Math.max(1, Math.ceil(untilMs - nowMs));
  return {
    policy: policy.name,
    by: policy.by,
    subject,
    allowed: false,
    banned: true,
    blocked: true,
    limit: 0,
    windowMs: WINDOW_MS,
    cost: 1,
    remaining: 0,
    retryAfterMs: waitMs,
    resetMs: waitMs,
    neverFits: untilMs === undefined,
  };
}
