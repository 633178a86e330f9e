import { coded } from '../core/codes.js';
import { Shared } from '../core/shared.js';

/** Why a call of `acquire` got no turn. */
export type WaitErrorReason = 'never-fits' | 'max-wait' | 'queue-full' | 'closed';

const CODES = {
  'never-fits': 'RL_COST_EXCEEDS_LIMIT',
  'max-wait': 'RL_WAIT_TIMEOUT',
  'queue-full': 'RL_WAIT_QUEUE_FULL',
  closed: 'RL_APP_CLOSING',
} as const;

/** A call of `acquire` has ended without its turn, and has spent nothing. */
@Shared('RateLimitWaitError')
export class RateLimitWaitError extends Error {
  override readonly name = 'RateLimitWaitError';
  /** The message starts with it, and `docs/troubleshooting.md` explains it. */
  readonly code: (typeof CODES)[WaitErrorReason];

  constructor(
    readonly reason: WaitErrorReason,
    message: string,
  ) {
    super(coded(CODES[reason], `acquire(): ${message}`));
    this.code = CODES[reason];
  }
}
