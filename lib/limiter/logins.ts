import { digest } from '../core/digest.js';
import { days } from '../core/durations.js';
import { quoteAll, RateLimitConfigError } from '../core/validation.js';
import { UNLIMITED } from '../meters/hit.js';
import { strictSpelling } from '../policy/accounts.js';
import { readPolicy, type Policy, type PolicyOptions } from '../policy/policy.js';
import type { Match } from '../routes/route.js';
import type { Asker, Hits } from './hits.js';
import { peek, type Limiter } from './limiter.js';
import { Reservation } from './reservation.js';
import type { PolicyHit } from './store.js';

const KNOWN_FOR_MS = days(30);
/** The most addresses that can become known for one account within that time. */
const MAX_NEW_ADDRESSES = 100;

/** The budgets that remember successes. Only a password adds to them, so they rank as authenticated in a full store. */
interface Memory {
  /** A hit for each success, under the address and under the account with the address. */
  readonly known: Policy;
  /** A hit for each address that an account has become known from. */
  readonly newAddresses: Policy;
}

const internal = (name: string, kind: string, options: Omit<PolicyOptions, 'by'>): Policy => ({
  ...readPolicy('login', { by: { stage: 'after-auth', key: () => undefined }, ...options }, 'local'),
  name: `${name}-${kind}`,
  // No name of a policy has this in its id.
  id: `${encodeURIComponent(name)}@${kind}`,
});

/** A shadow policy, so that it shows in no header and holds nothing back. */
const UNDER_WAY: Policy = {
  ...internal('login', 'under-way', { limit: UNLIMITED, concurrent: true, shadow: true }),
  stage: 'before-auth',
};

/** What `loginPolicies` needs beyond counting: who has logged in from where, and which attempts are under way. */
export class Logins {
  private readonly memories = new Map<string, Memory>();
  private readonly underWay = new Map<Policy, Policy>();

  constructor(
    private readonly limiter: Limiter,
    private readonly hits: Hits,
    private readonly policies: ReadonlyMap<string, Policy>,
  ) {
    for (const policy of policies.values()) {
      if (policy.login === undefined) continue;
      const { name } = policy.login;
      this.memories.set(name, {
        known: internal(name, 'known', { limit: UNLIMITED, windowMs: KNOWN_FOR_MS }),
        newAddresses: internal(name, 'addresses', { limit: MAX_NEW_ADDRESSES, windowMs: KNOWN_FOR_MS }),
      });
    }
  }

  /**
   * An attempt whose head names its account, as in Basic authentication, is decided at the gate. Of the others, those
   * from an address where anyone has logged in are left to the guard, which can tell an owner from her neighbours.
   */
  async atGate(hits: readonly PolicyHit[], match: Match, asker: Asker): Promise<PolicyHit[]> {
    const { logins, hasGuard } = match.route;
    const kept = hits.filter(({ budget }) => budget.login === undefined);
    for (const name of new Set(logins.map(({ login }) => login!.name))) {
      const policies = logins.filter(({ login }) => login!.name === name);
      let own = hits.filter(({ budget }) => budget.login?.name === name);
      if (accountsOf(policies[0]!, asker).length > 0)
        own = await this.attemptOf(name, await this.hits.ofRequest(policies, match, asker), asker);
      else if (hasGuard && (await this.isMarked(this.markOf(name, asker.address)))) own = [];
      kept.push(...this.withSlots(own));
    }
    return kept;
  }

  /** An attempt counts against each account that it names. From a known address, it spends only that pair's budget. */
  async ofAttempt(hits: readonly PolicyHit[], asker: Asker): Promise<PolicyHit[]> {
    const kept = hits.filter(({ budget }) => budget.login === undefined);
    for (const name of new Set(hits.flatMap(({ budget }) => budget.login?.name ?? []))) {
      const own = await this.attemptOf(
        name,
        hits.filter(({ budget }) => budget.login?.name === name),
        asker,
      );
      // One that has reached no guard is over.
      kept.push(...(asker.isGuarded ? this.withSlots(own) : own));
    }
    return kept;
  }

  /** Remembers the logins among the hits that a success has given back. It never fails. */
  succeeded(hits: readonly PolicyHit[]): void {
    for (const { marks } of hits) {
      if (marks === undefined) continue;
      this.mark(marks).catch((error) =>
        this.limiter.notices.failure('A login could not be remembered', error),
      );
    }
  }

  /** Lets an account log in from an address, whatever has failed before. */
  async unlock(name: string, account: string, address: string): Promise<void> {
    const pair = [...this.policies.values()].find(
      ({ login }) => login?.name === name && login.role === 'pair',
    );
    if (pair === undefined) {
      throw new RateLimitConfigError(
        `unlockLogin() needs loginPolicies() with the name '${name}', but the app has ${quoteAll(this.memories.keys()) || 'none'}.`,
      );
    }
    await this.limiter.store.reset(this.hitOn(pair, pair.login!.keyOf!(account, address), 0));
    await this.mark([this.markOf(name, address, account), this.markOf(name, address)]);
  }

  private async attemptOf(name: string, own: PolicyHit[], asker: Asker): Promise<PolicyHit[]> {
    const { address } = asker;
    const [account, ...others] = own[0] ? accountsOf(own[0].budget, asker) : [];
    if (account === undefined) return own;
    if (others.length > 0) {
      const subjectsOf = ({ budget, subject }: PolicyHit): string[] => {
        const { keyOf } = budget.login!;
        return keyOf ? [...new Set([subject, ...others.map((it) => digest(keyOf(it, address)))])] : [subject];
      };
      return own.flatMap((hit) => subjectsOf(hit).map((subject) => ({ ...hit, subject })));
    }

    const marks = [this.markOf(name, address, account), this.markOf(name, address)];
    const isKnown = await this.isMarked(marks[0]!);
    if (!isKnown)
      marks.push(
        this.hitOn(this.memories.get(name)!.newAddresses, strictSpelling(account), MAX_NEW_ADDRESSES),
      );
    return own.flatMap((hit) => (hit.budget.login!.role === 'pair' ? { ...hit, marks } : isKnown ? [] : hit));
  }

  /** Adds to each hit a slot without a limit, which shows how much of its budget attempts under way have taken. */
  private withSlots(hits: readonly PolicyHit[]): PolicyHit[] {
    if (!this.limiter.store.meters?.includes(UNDER_WAY.meter!)) return [...hits];
    return hits.flatMap((hit) => {
      const { budget, subject, partition } = hit;
      if (!this.underWay.has(budget))
        this.underWay.set(budget, {
          ...UNDER_WAY,
          name: `${budget.name}-under-way`,
          id: `${budget.id}@under-way`,
        });
      const slot = this.hits.make(this.underWay.get(budget)!, subject, partition, {
        limit: UNLIMITED,
        cost: 1,
        burst: undefined,
      });
      return [{ ...hit, underWay: slot }, slot];
    });
  }

  private markOf(name: string, address: string, account?: string): PolicyHit {
    const key = account === undefined ? address : `${address} ${strictSpelling(account)}`;
    return this.hitOn(this.memories.get(name)!.known, key, UNLIMITED);
  }

  private hitOn(budget: Policy, key: string, limit: number): PolicyHit {
    return this.hits.make(budget, digest(key), '', { limit, cost: 1, burst: undefined });
  }

  private async isMarked(mark: PolicyHit): Promise<boolean> {
    const [decision] = await peek(this.limiter, [mark]);
    return decision !== undefined && decision.remaining < UNLIMITED;
  }

  private async mark(marks: readonly PolicyHit[]): Promise<void> {
    await new Reservation(this.limiter, { idOf: () => undefined }).add(marks);
  }
}

/** A function that fails has failed for the policy's key too, which has dealt with it. */
function accountsOf({ login }: Policy, { request, address, args }: Asker): string[] {
  try {
    return login!.accountsOf(request, { address, args });
  } catch {
    return [];
  }
}
