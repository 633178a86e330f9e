import { appended } from '../../core/arrays.js';
import type { Coded } from '../../core/codes.js';
import { digest } from '../../core/digest.js';
import { andThen, type MaybePromise } from '../../core/maybe-promise.js';
import { configError, invalid, quoteAll } from '../../core/validation.js';
import type { Hits } from '../../limiter/hits.js';
import type { Limiter } from '../../limiter/limiter.js';
import type { PolicyHit } from '../../limiter/store.js';
import { NO_HITS, type Call } from '../../pipeline/call.js';
import type { Feature, PipelineBuilder, Step } from '../../pipeline/pipeline.js';
import type { Policy } from '../../policy/policy.js';
import type { RouteTable } from '../../routes/route-table.js';
import type { Route } from '../../routes/route.js';
import type { Attempt, Login } from './attempt.js';
import { checkExternalLogin } from './checks.js';
import { FormerKeys, formerSubjectOf } from './former-keys.js';
import { KnownAddresses } from './known-addresses.js';
import { MAX_ACCOUNT_LENGTH } from './limits.js';
import { LoginPermit, permitOf } from './login-permit.js';
import { loginOf } from './role.js';
import type { CredentialOf } from './sign-in.js';
import { AttemptsUnderWay } from './under-way.js';
import { LoginWarnings } from './warnings.js';

interface LoginSettings {
  readonly policies: ReadonlyMap<string, Policy>;
  readonly credential?: CredentialOf;
}

interface LoginHost extends Pick<Login, 'httpError'> {
  /** Whether the store outlives the process. */
  readonly isShared: boolean;
}

/** Brute-force protection: on the routes of `loginPolicies`, each attempt's hits depend on who has logged in from where. */
export class Logins implements Feature {
  /** By name. */
  private readonly logins = new Map<string, Login>();
  private readonly underWay: AttemptsUnderWay;
  private readonly warnings: LoginWarnings;
  /** Of each login, the policy for an account and an IP address together. */
  private readonly pairs: readonly Policy[];

  constructor(
    private readonly limiter: Limiter,
    private readonly hits: Hits,
    private readonly settings: LoginSettings,
    { isShared, httpError }: LoginHost,
  ) {
    const policies = [...settings.policies.values()].filter(loginOf);
    this.pairs = policies.filter((policy) => loginOf(policy)!.role === 'pair');
    const longestWindowMs = Math.max(...policies.map(({ windowMs }) => windowMs));
    for (const role of policies.map((policy) => loginOf(policy)!)) {
      this.logins.set(role.name, {
        role,
        known: new KnownAddresses(role.name, limiter, hits),
        formerKeys: isShared ? new FormerKeys(limiter, longestWindowMs) : undefined,
        answeredByMiddleware: new WeakSet(),
        httpError,
      });
    }
    this.underWay = new AttemptsUnderWay(limiter.store, hits);
    this.warnings = new LoginWarnings(limiter.notices, this.logins.keys());
  }

  attach(route: Route, pipeline: PipelineBuilder): void {
    if (route.isOpaque) return;
    const { withSlots } = this.underWay;
    for (const [name, login] of this.logins) {
      const policies = route.beforeAuth.filter((policy) => loginOf(policy)?.name === name);
      if (policies.length === 0) continue;
      const sources = policies.map((policy) => this.hits.sourceOf(policy, route));
      const atGate = this.replacing(login, (it, own) => andThen(it.atGate(own, sources), withSlots));
      const atGuard = this.replacing(login, (it, own) => andThen(it.atGuard(own, sources), withSlots));
      const atEnd = this.replacing(login, (it, own) => it.atEnd(own));
      pipeline.add('gate', 'hits', atGate);
      pipeline.add('beforeAuth', 'hits', atGuard);
      pipeline.add('unguarded', 'hits', atEnd);
      for (const point of ['gate', 'beforeAuth', 'unguarded'] as const)
        pipeline.add(point, 'charged', holdPermit);
    }
  }

  check(table: RouteTable): Coded[] {
    return this.pairs.flatMap((policy) => checkExternalLogin(policy, table));
  }

  /** Lets an account log in from an IP address, whatever has failed before. */
  async unlock(name: string, account: string, address: string): Promise<void> {
    const pair = this.pairs.find((policy) => loginOf(policy)!.name === name);
    if (pair === undefined) {
      throw configError(
        'RL_UNKNOWN_POLICY',
        `unlockLogin() needs loginPolicies() with the name '${name}', but the app has ${quoteAll(this.logins.keys()) || 'none'}.`,
      );
    }
    if (account.length > MAX_ACCOUNT_LENGTH)
      throw invalid('unlockLogin(): the length of account', `at most ${MAX_ACCOUNT_LENGTH}`, account.length);
    const role = loginOf(pair)!;
    const { known, formerKeys } = this.logins.get(name)!;
    const formers = formerKeys?.mayHaveCounts
      ? [account, ''].map((it) => formerSubjectOf(role, it, address))
      : [];
    for (const subject of new Set([digest(role.keyOf!(account, address)), ...formers]))
      await this.limiter.store.reset(
        this.hits.make(pair, subject, '', { limit: 0, cost: 1, burst: undefined }),
      );
    await known.add([known.recordOf(address, account), known.recordOf(address, undefined)]);
  }

  /** The step in which `choose` replaces a request's hits on the policies of one login. */
  private replacing(
    login: Login,
    choose: (attempt: Attempt, own: PolicyHit[]) => MaybePromise<PolicyHit[]>,
  ): Step {
    const { name } = login.role;
    return (call) => {
      if (!call.isLimited || this.limiter.switches.enforcement === 'off') return undefined;
      let own: PolicyHit[] = [];
      let others = NO_HITS;
      for (const hit of call.hits) {
        if (loginOf(hit.budget)?.name === name) own = appended(own, hit);
        else others = appended(others, hit);
      }
      const permit = permitOf(call) ?? new LoginPermit(call, this.warnings, this.settings.credential);
      return andThen(choose(permit.attemptAt(login), own), (chosen) => {
        call.hits = others.concat(chosen);
      });
    };
  }
}

function holdPermit(call: Call): void {
  if (call.reservation.refusal === undefined) permitOf(call)?.hold();
}
