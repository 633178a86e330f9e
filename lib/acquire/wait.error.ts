import { coded } from '../core/codes.js';
import { Shared } from '../core/shared.js';

/** Why `acquire` failed. */
export type WaitErrorReason = 'never-fits' | 'max-wait' | 'queue-full' | 'closed';

const CODES = {
  'never-fits': 'RL_COST_EXCEEDS_LIMIT',
  'max-wait': 'RL_WAIT_TIMEOUT',
  'queue-full': 'RL_WAIT_QUEUE_FULL',
  closed: 'RL_APP_CLOSING',
} as const;

/** Thrown when `acquire` stops waiting without getting a turn. Nothing has been charged. */
@Shared('RateLimitWaitError')
export class RateLimitWaitError extends Error {
  override readonly name = 'RateLimitWaitError';
  /** The error code, which `docs/troubleshooting.md` explains. The message starts with it. */
  readonly code: (typeof CODES)[WaitErrorReason];

  constructor(
    readonly reason: WaitErrorReason,
    message: string,
  ) {
    super(coded(CODES[reason], `acquire(): ${message}`));
    this.code = CODES[reason];
  }
}
