import { digest } from '../../core/digest.js';
import { days } from '../../core/durations.js';
import { andThen, type MaybePromise } from '../../core/maybe-promise.js';
import { UNLIMITED, type Outcome } from '../../meters/hit.js';
import type { Policy } from '../../policy/policy.js';
import type { Hits } from '../../limiter/hits.js';
import type { Limiter } from '../../limiter/limiter.js';
import { Reservation } from '../../limiter/reservation.js';
import type { PolicyHit } from '../../limiter/store.js';
import { bookkeeping } from './bookkeeping.js';
import { strictSpelling } from './spelling.js';

const KNOWN_FOR_MS = days(30);
/** The most IP addresses that can become known for one account within that time. */
const MAX_NEW_ADDRESSES = 100;

const NO_REQUEST = { idOf: (): undefined => undefined };

const hasEntries = ([outcome]: readonly (Outcome | undefined)[]): boolean =>
  outcome !== undefined && outcome.remaining < UNLIMITED;

const historyOf = (name: string, kind: string, limit: number): Policy => ({
  ...bookkeeping(name, kind, { limit, windowMs: KNOWN_FOR_MS }),
  isHistory: true,
});

/** Who has passed one `loginPolicies` from where, as hits on budgets of its own. */
export class KnownAddresses {
  /** A record for each success, under the IP address and under the account with the IP address. */
  private readonly known: Policy;
  /** A record for each IP address that an account has become known from. */
  private readonly newAddresses: Policy;

  constructor(
    name: string,
    private readonly limiter: Limiter,
    private readonly hits: Hits,
  ) {
    this.known = historyOf(name, 'known', UNLIMITED);
    this.newAddresses = historyOf(name, 'addresses', MAX_NEW_ADDRESSES);
  }

  /** The record that the account, or with none anyone, has logged in from the IP address. */
  recordOf(address: string, account: string | undefined): PolicyHit {
    const key = account === undefined ? address : `${address} ${strictSpelling(account)}`;
    return this.hitOn(this.known, key, UNLIMITED);
  }

  has(record: PolicyHit): MaybePromise<boolean> {
    return andThen(this.limiter.store.peek([record]), hasEntries);
  }

  /** Adds all of the records or none. An account that the IP address is `newTo` may have only so many. */
  add(records: PolicyHit[], newTo?: string): MaybePromise<void> {
    if (newTo !== undefined)
      records.push(this.hitOn(this.newAddresses, strictSpelling(newTo), MAX_NEW_ADDRESSES));
    return new Reservation(this.limiter, NO_REQUEST).add(records);
  }

  private hitOn(budget: Policy, key: string, limit: number): PolicyHit {
    return this.hits.make(budget, digest(key), '', { limit, cost: 1, burst: undefined });
  }
}
