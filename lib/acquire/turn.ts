import { coded } from '../core/codes.js';
import type { Notices } from '../core/log.js';
import { configError, quoteAll, type Whole } from '../core/validation.js';
import { meterOf } from '../meters/meters.js';
import type { Decision } from '../limiter/decision.js';
import type { Reservation } from '../limiter/reservation.js';
import type { PolicyHit } from '../limiter/store.js';

/** A policy's hit, with its decision if there was one. */
export interface Grant {
  readonly hit: PolicyHit;
  readonly decision: Decision | undefined;
}

/** What a waiter has been given. */
export interface Turn {
  readonly reservation: Reservation;
  readonly grants: readonly Grant[];
}

/** The actual usage of a job: one amount, or amounts by policy name. */
export type Used = Whole | null | Readonly<Record<string, Whole | null | undefined>>;

const repeatsLeft = ({ hit, decision }: Grant): number =>
  decision === undefined || hit.shadow ? Number.MAX_VALUE : decision.remaining / (hit.cost || 1);

/** The grant of the policy that has room for the fewest more such turns. */
export const tightestOf = ({ grants }: Turn): Grant =>
  grants.reduce((tightest, grant) => (repeatsLeft(grant) < repeatsLeft(tightest) ? grant : tightest));

/** A bare amount is for the one policy that is not a concurrency limit. */
function figuresOf({ grants }: Turn, used: Used | undefined): Exclude<Used, Whole | null> {
  if (used === undefined) return {};
  const names = grants.map(({ hit }) => hit.budget.declaredName);
  const counted = names.filter((_, at) => !meterOf(grants[at]!.hit.budget).isSlot);
  const isByName = typeof used === 'object' && used !== null;
  if (isByName && Object.keys(used).every((name) => names.includes(name))) return used;
  if (!isByName && counted.length <= 1) return Object.fromEntries(counted.map((name) => [name, used]));
  throw configError(
    'RL_INVALID_OPTION',
    `It needs an amount for each policy that was acquired, by name: ${quoteAll(names)}.`,
  );
}

/** Frees the turn's slots, and makes each hit count for what was `used`. The work is done, so a mistake is only logged. */
export function settleTurn(turn: Turn, used: Used | undefined, notices: Notices): void {
  const { reservation, grants } = turn;
  reservation.freeSlots();
  try {
    const figures = figuresOf(turn, used);
    for (const { hit } of grants) {
      const name = hit.budget.declaredName;
      reservation.settle(name, Object.hasOwn(figures, name) ? figures[name] : undefined);
    }
  } catch (error) {
    notices.failure(
      coded('RL_SETTLE_FAILED', 'settle() failed, so the estimate given to acquire() stays charged'),
      error,
    );
  }
}
