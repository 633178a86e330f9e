import type { Policy, PolicyOrigin } from '../../policy/policy.js';
import type { Endpoint } from '../../policy/route-pattern.js';
import type { AccountFinder } from './accounts.js';

/** What a policy of `loginPolicies` is to the other two. */
export interface LoginRole extends PolicyOrigin {
  readonly feature: 'logins';
  readonly name: string;
  readonly role: 'pair' | 'address' | 'account';
  readonly accountsOf: AccountFinder;
  /** Whether the app has said which attempts have failed. */
  readonly hasOwnCountIf: boolean;
  /** Whether a user-supplied function finds the account. */
  readonly hasOwnAccount: boolean;
  /** The steps of its `field`. An app that has named one does not log in by Basic authentication. */
  readonly path: readonly string[] | undefined;
  /** Whether `route` gives a route's method and its whole path, so that it is the one that checks the password. */
  namesExactly(route: Pick<Endpoint, 'method' | 'path'>): boolean;
  /** Its key for one account. Undefined for the policy that counts by the IP address. */
  readonly keyOf: ((account: string, address: string) => string) | undefined;
}

/** Undefined for a policy that `loginPolicies` has not made. */
export const loginOf = ({ origin }: Policy): LoginRole | undefined =>
  origin?.feature === 'logins' ? (origin as LoginRole) : undefined;
