import type { Contract } from '../contracts/contract.js';
import { serviceUnavailable, tooManyRequests, type RefusalResponse } from '../contracts/respond.js';
import type { Decision, OutageReason } from '../limiter/decision.js';
import { peek } from '../limiter/limiter.js';
import type { PolicyHit } from '../limiter/store.js';
import { UNLIMITED } from '../meters/hit.js';
import type { Call } from './call.js';
import type { ProxyWatch } from './proxy-watch.js';
import type { RefusalSummary } from './refusal-summary.js';

const isRefusedByIp = ({ by, allowed }: Decision): boolean => by === 'ip' && !allowed;

/** The ways in which a point ends for a request. */
export class Refusals {
  constructor(
    private readonly contract: Contract,
    private readonly summary: RefusalSummary,
    private readonly proxyWatch: ProxyWatch,
  ) {}

  /**
   * The last step of each point. The error of a user-supplied function is thrown only now, so that its request is not
   * free.
   */
  readonly answer = (call: Call): RefusalResponse | undefined => {
    const { reservation } = call;
    const isRefused = reservation.refusal !== undefined;
    // A refused request was served all the same if its response is over, so it keeps its charges.
    const isTooLate = isRefused && call.point === 'unguarded' && call.isResponseOver;
    if (isRefused && call.isProvisional && !isTooLate) reservation.cancel();
    call.showBudgets?.(reservation.decisions);
    // The request may have ended already. What this point has added is then released at once.
    if (reservation.awaitsEnd) call.ending.releaseIfDone();

    if (isRefused) return isTooLate ? this.refuse(call) : this.report(call, this.refuse(call));
    if (call.failure !== undefined) throw call.failure.error;
    return undefined;
  };

  /** Refuses with a 503, which costs the client nothing. It shows `budgets`, or else reads those of this point's policies. */
  async shed(call: Call, reason: OutageReason, budgets?: readonly Decision[]): Promise<RefusalResponse> {
    call.reservation.shed(reason);
    const refusal = this.refuse(call);
    const shown = budgets
      ? [...call.reservation.decisions, ...budgets]
      : await readBudgets(call, call.gateRecord?.hits ?? call.hits);
    // No budget has refused it, whatever each would have said.
    call.showBudgets?.(shown.map((it) => (it.allowed ? it : { ...it, allowed: true, retryAfterMs: 0 })));
    return this.report(call, refusal);
  }

  /** Drops a request whose client has gone. There is nobody to count as refused. */
  abandon(call: Call): RefusalResponse {
    call.reservation.abandon();
    return this.refuse(call);
  }

  private refuse(call: Call): RefusalResponse {
    call.markRefused();
    return this.responseOf(call);
  }

  /** The contract's 429 or 503 for a request that has been refused. */
  responseOf({ reservation, caller, incoming, host }: Call): RefusalResponse {
    const { refusal, decisions } = reservation;
    if (refusal !== 'budget') {
      const waitMs = host.limiter.switches.waitMs(refusal!);
      return serviceUnavailable(this.contract, refusal!, waitMs, Date.now(), Math.random());
    }
    if (decisions.some(isRefusedByIp)) this.proxyWatch.refused(caller.reported, incoming);
    return tooManyRequests(this.contract, decisions, Date.now(), Math.random());
  }

  private report(call: Call, response: RefusalResponse): RefusalResponse {
    this.summary.add(response.refusal, call.route.name);
    return response;
  }
}

/** What the store would say of the hits that can refuse, or nothing if it cannot be asked. */
export async function readBudgets({ host }: Call, hits: readonly PolicyHit[]): Promise<Decision[]> {
  const enforced = hits.filter(({ shadow }) => !shadow);
  const decisions = await peek(host.limiter, enforced).catch(() => []);
  return decisions.filter(({ limit }) => limit !== UNLIMITED);
}
