import { setTimeout } from 'node:timers/promises';
import type { HttpRequest } from '../../core/http.js';
import { HitDecision, type Decision } from '../../limiter/decision.js';
import { changed } from '../../limiter/hit.js';
import type { Hits } from '../../limiter/hits.js';
import type { Limiter } from '../../limiter/limiter.js';
import type { PolicyHit } from '../../limiter/store.js';
import type { Call } from '../../pipeline/call.js';
import { readPolicy, type Policy } from '../../policy/policy.js';
import { ADMIN_AUTH } from '../../routes/admin.js';

const { name, limit, windowMs } = ADMIN_AUTH;

/** Any page that an operator visits can make their browser send requests that fail. Those may use only half of the limit. */
function limitFor({ headers }: HttpRequest): number {
  const site = headers['sec-fetch-site'];
  return site === 'cross-site' || site === 'same-site' ? limit / 2 : limit;
}

/** `countIf` tells the store that its hits may be refunded. The `@` keeps its id apart from those of the app's policies. */
const POLICY: Policy = {
  ...readPolicy(name, { by: 'ip', limit, windowMs, countIf: () => true }, 'local'),
  id: 'admin@auth',
};

/** How long a request waits for attempts in flight, which may yet succeed and make room for it. */
const MAX_WAIT_MS = 5000;

/** An attempt to authenticate. It counts as a failure until it succeeds, so parallel attempts cannot exceed the limit. */
export class Attempt {
  hasPassedGuards = false;
  readonly ended: Promise<void>;
  /** Only its first call counts. */
  readonly end: (result: 'counted' | 'refunded') => void;

  constructor(
    readonly address: string,
    refund: () => void,
  ) {
    let resolve: (() => void) | undefined;
    this.ended = new Promise((it) => (resolve = it));
    this.end = (result) => {
      if (resolve !== undefined && result === 'refunded') refund();
      resolve?.();
      resolve = undefined;
    };
  }
}

/**
 * Each IP address's budget of failed attempts. It calls the store directly and not through a reservation, because it
 * has to apply in every enforcement mode.
 */
export class Attempts {
  private readonly inFlight = new Map<string, Set<Attempt>>();

  constructor(
    private readonly limiter: Limiter,
    private readonly hits: Hits,
  ) {}

  /** Resolves to the attempt, or to the decision that refuses it. */
  async begin(call: Call): Promise<Attempt | Decision> {
    const { store, signals } = this.limiter;
    const { address } = call;
    const terms = { limit: limitFor(call.incoming), cost: 1, burst: undefined };
    const hit = changed(this.hits.make(POLICY, address, '', terms), { shadow: false });
    let deadline: Promise<'late'> | undefined;
    for (;;) {
      const earlier = [...(this.inFlight.get(address) ?? [])];
      // Under `onStoreFailure: 'local'` there is always an outcome.
      const outcome = (await store.take([hit]))[0]!;
      if (outcome.verdict === 'admitted') return this.track(hit, outcome.receipt);

      const others = [...earlier, ...(this.inFlight.get(address) ?? [])];
      if (others.length > 0) {
        deadline ??= setTimeout(MAX_WAIT_MS, 'late', { ref: false });
        if ((await Promise.race([deadline, Promise.all(others.map(({ ended }) => ended))])) !== 'late')
          continue;
      }
      const decision = new HitDecision(hit, outcome);
      signals.report(hit, outcome, decision, call);
      return decision;
    }
  }

  private track(hit: PolicyHit, receipt: unknown): Attempt {
    const address = hit.subject;
    const attempt = new Attempt(address, () => {
      if (receipt !== undefined) void this.limiter.store.refund(hit, receipt);
    });
    const all = this.inFlight.get(address) ?? new Set();
    this.inFlight.set(address, all.add(attempt));
    void attempt.ended.then(() => {
      all.delete(attempt);
      if (all.size === 0) this.inFlight.delete(address);
    });
    return attempt;
  }
}
