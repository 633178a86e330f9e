import { appended } from '../../core/arrays.js';
import { digest } from '../../core/digest.js';
import { awaitsBody } from '../../core/http.js';
import { allOf, andThen, type MaybePromise } from '../../core/maybe-promise.js';
import { changed } from '../../limiter/hit.js';
import { collectHits, type HitSource } from '../../limiter/hits.js';
import { isSameBucket, type PolicyHit } from '../../limiter/store.js';
import type { Call } from '../../pipeline/call.js';
import type { Route } from '../../routes/route.js';
import { HttpCall } from '../../transports/http/http-call.js';
import { NOBODY, type Naming } from './accounts.js';
import { isBodyRejection } from './body-errors.js';
import type { FormerKeys } from './former-keys.js';
import type { KnownAddresses } from './known-addresses.js';
import { MAX_ACCOUNTS, UnreadableLogin } from './limits.js';
import { isTooEarlyToAsk, mayNameInUnreadBody, namingOf } from './named-accounts.js';
import { canPreviewBody, hasUnreadBody, previewBody } from './request-body.js';
import { loginOf, type LoginRole } from './role.js';
import type { Verdict } from './verdict.js';

/** What all attempts at one `loginPolicies` share. */
export interface Login {
  readonly role: LoginRole;
  readonly known: KnownAddresses;
  /** Undefined if the store is this process's own. */
  readonly formerKeys: FormerKeys | undefined;
  /** The controllers' routes on which middleware has answered an attempt, and so may be what checks the password. */
  readonly answeredByMiddleware: WeakSet<Route>;
  readonly httpError: (status: 400 | 413, message: string) => Error;
}

/** The partition of a known IP address's budget that holds its attempts until they reach a guard. */
const UNGUARDED = 'unguarded';

class KnownRecord {
  /** Undefined until the store has been asked. */
  exists: boolean | undefined = undefined;

  /** With no `account`, it is the record that anyone has logged in. */
  constructor(
    readonly account: string | undefined,
    readonly hit: PolicyHit,
  ) {}
}

const NO_RECORDS: readonly KnownRecord[] = [];

class Gated {
  constructor(
    readonly hits: PolicyHit[],
    readonly route: Route,
    readonly wasNamed: boolean,
  ) {}
}

const isOfPair = ({ budget }: PolicyHit): boolean => loginOf(budget)!.role === 'pair';
const isOfAddress = ({ budget }: PolicyHit): boolean => loginOf(budget)!.role === 'address';

/**
 * One request's attempt at one `loginPolicies`, from one IP address. At each point it chooses what to charge in place
 * of its policies' `own` hits, by who has logged in from where. `sources` make the hits of all its policies on the
 * route.
 */
export class Attempt {
  readonly address: string;
  readonly login: LoginRole;
  /** As of the last point. */
  naming: Naming = NOBODY;
  /** Set by the permit, when the attempt has ended. */
  verdict: Verdict | undefined = undefined;
  /** Those of the IP address that it has needed. */
  private records = NO_RECORDS;
  /** The hit of the one account that it names, whose refund shows a login. */
  private pair: PolicyHit | undefined = undefined;
  /** What the gate has charged, and whether it could see an account. */
  private gated: Gated | undefined = undefined;
  private bodyProblem: UnreadableLogin | undefined = undefined;

  constructor(
    readonly call: Call,
    private readonly shared: Login,
  ) {
    this.address = call.address;
    this.login = shared.role;
  }

  /** The gate's own hit is that of the IP address. It reads the body if no guard will see the attempt in time. */
  atGate(own: PolicyHit[], sources: readonly HitSource[]): MaybePromise<PolicyHit[]> {
    const { route } = this.call;
    const needsBody = !route.hasGuard || this.shared.answeredByMiddleware.has(route);
    const preview = needsBody ? this.preview(() => this.mayPassGate()) : undefined;
    const chosen = preview
      ? preview.then(() => this.gateHitsOf(own, sources))
      : this.gateHitsOf(own, sources);
    return andThen(chosen, (hits) => {
      this.gated = new Gated(hits, route, this.naming.accounts.length > 0);
      return hits;
    });
  }

  /** It reads a body that is parsed only after the guards, as a multipart form is. */
  atGuard(own: PolicyHit[], sources: readonly HitSource[]): MaybePromise<PolicyHit[]> {
    // An answer of middleware's may turn out not to be the last.
    this.verdict = undefined;
    const preview = this.preview(() => true);
    if (preview === undefined) return this.admit(own, namingOf(this));
    return preview.then(async () => this.admit(await collectHits(sources, this.call), namingOf(this)));
  }

  /**
   * It has reached no guard. Middleware may have checked the password, and only the gate can stop the next
   * brute-force attempt.
   */
  async atEnd(own: PolicyHit[]): Promise<PolicyHit[]> {
    const { gated, call } = this;
    if (gated?.route.hasGuard === false || call.failure !== undefined) return gated?.hits ?? own;
    const naming = (this.naming = namingOf(this));
    const isNamed = naming.accounts.length > 0;
    const late = isTooEarlyToAsk(this) && !isNamed ? own.filter(isOfAddress) : await this.hitsOf(own);
    if (gated === undefined || !(isNamed || gated.wasNamed || this.mayBeNamelessGuess)) return late;

    if (!gated.wasNamed && isNamed) this.shared.answeredByMiddleware.add(gated.route);
    // The further hits must not refuse: that would refund the gate's, and so make the attempt free.
    const further = late.filter((hit) => !gated.hits.some((it) => isSameBucket(it, hit)));
    return [...gated.hits, ...further.map((hit) => changed(hit, { shadow: true }))];
  }

  /** Whether the hit is that of the one account which the attempt names, so that its refund shows a login. */
  namesAccountIn(hit: PolicyHit): boolean {
    return this.pair !== undefined && isSameBucket(this.pair, hit);
  }

  /** Makes the IP address known for that account. */
  recordSuccess(): MaybePromise<void> {
    const [account] = this.naming.accounts;
    const { hit, exists } = this.recordOf(account);
    return this.shared.known.add([hit, this.recordOf(undefined).hit], exists ? undefined : account);
  }

  /** The gate decides an attempt whose account it can see, as in Basic authentication, and any that no guard will. */
  private gateHitsOf(own: PolicyHit[], sources: readonly HitSource[]): MaybePromise<PolicyHit[]> {
    const { call } = this;
    const { hasGuard } = call.route;
    // If no guard is to come, a function that throws has to fail the attempt here.
    const mustFail = !hasGuard && !hasUnreadBody(call.request) && own.some(({ shadow }) => !shadow);
    const naming = (this.naming = namingOf(this, mustFail ? (error) => call.fail(error) : undefined));
    if (!hasGuard || naming.accounts.length > 0 || (naming.problem ?? this.bodyProblem) !== undefined)
      return andThen(collectHits(sources, call), (hits) => this.admit(hits, naming));
    // Only the guard can tell a known user from others on the same IP address, so what they have spent there must not
    // count here.
    return andThen(this.isKnown(undefined), (isKnown) =>
      isKnown ? own.filter(isOfAddress).map((hit) => changed(hit, { partition: UNGUARDED })) : own,
    );
  }

  /** Input past a limit is rejected. No password is checked then, so it spends none of these budgets. */
  private admit(own: PolicyHit[], naming: Naming): MaybePromise<PolicyHit[]> {
    const { call, login } = this;
    this.naming = naming;
    // A body is only an upload under a broad pattern, or beside an account that is in a header.
    const isUpload = naming.isBasic === true || (login.hasOwnAccount && naming.accounts.length > 0);
    const bodyProblem =
      this.bodyProblem && !isUpload && login.namesExactly(call.route) ? this.bodyProblem : undefined;
    const problem = naming.problem ?? bodyProblem;
    if (problem === undefined || own.every(({ shadow }) => shadow)) return this.hitsOf(own);
    call.fail(this.shared.httpError(problem.status, problem.message));
    return [];
  }

  private hitsOf(own: PolicyHit[]): MaybePromise<PolicyHit[]> {
    const { accounts } = this.naming;
    const { formerKeys } = this.shared;
    this.pair = undefined;
    if (accounts.length > MAX_ACCOUNTS) return own.map((hit) => changed(hit, { limit: 0 }));
    const hits = accounts.length === 0 ? this.namelessHitsOf(own) : this.namedHitsOf(own, accounts);
    if (!formerKeys?.mayHaveCounts) return hits;
    return andThen(hits, (all) => formerKeys.carryOver(all, this.call, this.login, accounts));
  }

  private namelessHitsOf(own: PolicyHit[]): MaybePromise<PolicyHit[]> {
    return isTooEarlyToAsk(this) ? this.hitsForEach(own, ['']) : own;
  }

  /** It counts against each account that it names. From a known IP address, it spends only that pair's budget. */
  private namedHitsOf(own: PolicyHit[], accounts: readonly string[]): MaybePromise<PolicyHit[]> {
    const { call } = this;
    // Whatever the query says, a body that could not be read may name anyone.
    const mayNameAnother = call.route.hasGuard
      ? call.isGuarded && mayNameInUnreadBody(this)
      : hasUnreadBody(call.request);
    if (accounts.length > 1 || mayNameAnother)
      return this.hitsForEach(own, mayNameAnother ? [...accounts, ''] : accounts);
    this.pair = own.find(isOfPair);
    return andThen(this.isKnown(accounts[0]), (isKnown) => (isKnown ? own.filter(isOfPair) : own));
  }

  /** An empty name stands for the IP address. */
  private async hitsForEach(own: PolicyHit[], accounts: readonly string[]): Promise<PolicyHit[]> {
    const areKnown = await allOf(accounts.map((account) => account !== '' && this.isKnown(account)));
    const isOwner =
      areKnown.includes(true) && accounts.every((account, at) => account === '' || areKnown[at]);
    const strangers = isOwner ? [] : accounts.filter((_, at) => !areKnown[at]);
    return own.flatMap((hit) => {
      const { keyOf } = loginOf(hit.budget)!;
      if (keyOf === undefined) return isOwner ? [] : hit;
      const subjects = (isOfPair(hit) ? accounts : strangers).map((it) => digest(keyOf(it, this.address)));
      return Array.from(new Set(subjects), (subject) => changed(hit, { subject }));
    });
  }

  /** A client that will be refused whatever it names must not be able to have a body parsed. */
  private mayPassGate(): MaybePromise<boolean> {
    const { hits, host } = this.call;
    const fixed = hits.filter((hit) => !hit.shadow && loginOf(hit.budget)?.keyOf === undefined);
    if (fixed.length === 0) return true;
    return andThen(host.limiter.store.peek(fixed), (outcomes) => {
      const refusing = fixed.filter((_, at) => (outcomes[at]?.verdict ?? 'admitted') !== 'admitted');
      if (refusing.length === 0) return true;
      // The budget of a known IP address does not lock out the user who has logged in from it.
      return refusing.every(({ budget }) => loginOf(budget) !== undefined) && this.isKnown(undefined);
    });
  }

  /** Undefined if there is no body to wait for. */
  private preview(isWanted: () => MaybePromise<boolean>): Promise<void> | undefined {
    const { call } = this;
    if (!(call instanceof HttpCall) || this.bodyProblem || !canPreviewBody(call.request)) return undefined;
    return previewBody(call.request, call.response, isWanted()).catch((error: unknown) => {
      if (!(error instanceof UnreadableLogin)) throw error;
      this.bodyProblem = error;
    });
  }

  /** Whether the account, or with none anyone, has logged in from the IP address. The store is asked once. */
  private isKnown(account: string | undefined): MaybePromise<boolean> {
    if (this.findRecord(undefined)?.exists === false) return false;
    const record = this.recordOf(account);
    return record.exists ?? andThen(this.shared.known.has(record.hit), (exists) => (record.exists = exists));
  }

  private recordOf(account: string | undefined): KnownRecord {
    let record = this.findRecord(account);
    if (record !== undefined) return record;
    record = new KnownRecord(account, this.shared.known.recordOf(this.address, account));
    this.records = appended(this.records, record);
    return record;
  }

  private findRecord(account: string | undefined): KnownRecord | undefined {
    for (const record of this.records) if (record.account === account) return record;
    return undefined;
  }

  /**
   * Whether it may have been a password attempt whose late hits the gate would not make for the next one. The gate
   * does make those of a nameless attempt, except from a known IP address. There, a malformed body tests no password,
   * and must not use up the budget that could lock the user out.
   */
  private get mayBeNamelessGuess(): boolean {
    const { call } = this;
    const isMalformed = call instanceof HttpCall && isBodyRejection(call.unhandledError);
    const isBroken = isMalformed || (call.incoming.socket.destroyed && awaitsBody(call.incoming));
    return this.findRecord(undefined)?.exists === true && !isBroken;
  }
}
