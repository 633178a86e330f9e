import { coded, CodedError } from '../core/codes.js';
import { messageOf, type Notices } from '../core/log.js';
import { withVersion } from './versions.js';

/** Undocumented behaviour of another package that the limiter depends on. */
export interface Reliance {
  /** The package. */
  readonly on: string;
  /** What is needed, to follow "expects that". */
  readonly that: string;
  /** What happens without it, if every limit is still enforced. If this is not set, a broken reliance throws. */
  readonly lesserLoss?: string;
}

const CODE = 'RL_INCOMPATIBLE_DEPENDENCY';

const describe = ({ on, that, lesserLoss }: Reliance): string =>
  `The rate limiter expects that ${that}, which is not true of ${withVersion(on)}. ` +
  `${lesserLoss ?? 'Limits would not be enforced'}. Update nestjs-scoped-rate-limit, or go back to the ` +
  `version of ${on} that worked.`;

export const broken = (reliance: Reliance, cause?: unknown): Error =>
  cause === undefined
    ? new CodedError(CODE, describe(reliance))
    : new CodedError(CODE, `${describe(reliance)} (${messageOf(cause)})`, { cause });

/** Throws unless a reliance holds. */
export function rely(holds: unknown, reliance: Reliance): asserts holds {
  if (!holds) throw broken(reliance);
}

/** Tests a reliance. It is broken if `probe` returns false or throws. */
export function tryOut(reliance: Reliance, probe: () => boolean): void {
  let holds: boolean;
  try {
    holds = probe();
  } catch (error) {
    throw broken(reliance, error);
  }
  rely(holds, reliance);
}

/** The checks that belong to one app: those that write to its log, and those that wait for the end of startup. */
export class Reliances {
  private readonly awaited = new Set<{ readonly reliance: Reliance }>();

  constructor(private readonly notices: Notices) {}

  /** Throws unless the reliance holds, or, for a lesser loss, logs one error. */
  check(holds: unknown, reliance: Reliance): void {
    if (reliance.lesserLoss === undefined) rely(holds, reliance);
    else if (!holds) this.notices.error(coded(CODE, describe(reliance)));
  }

  /** For a function that a package must call during startup. Returns the function that records the call. */
  expectCall(reliance: Reliance): () => void {
    const call = { reliance };
    this.awaited.add(call);
    return () => this.awaited.delete(call);
  }

  /** Call it when the app has started. */
  checkCalls(): void {
    for (const { reliance } of this.awaited) this.check(false, reliance);
  }
}
