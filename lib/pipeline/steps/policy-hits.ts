import { wallMsOf } from '../../core/clock.js';
import type { MaybePromise } from '../../core/maybe-promise.js';
import { collectHits, type Hits, type HitSource } from '../../limiter/hits.js';
import type { PolicyHit } from '../../limiter/store.js';
import { meterOf } from '../../meters/meters.js';
import type { Policy } from '../../policy/policy.js';
import { policiesOf, type Route } from '../../routes/route.js';
import { GateRecord, type Call } from '../call.js';
import type { Point } from '../phases.js';
import type { Step } from '../pipeline.js';

const isCounted = (call: Call): boolean => call.isLimited && call.host.limiter.switches.enforcement !== 'off';

/** Whether the gate would make the same hits again. Middleware has run since, and may have changed the request. */
const stillHolds = (record: GateRecord, { route, incoming, caller }: Call): boolean =>
  record.route === route &&
  record.address === caller.address &&
  record.url === incoming.url &&
  record.authorization === incoming.headers.authorization;

/** Adds the hits of `sources` to `call.hits`. */
function addHits(call: Call, sources: readonly HitSource[]): MaybePromise<void> {
  const made = collectHits(sources, call);
  if (made instanceof Promise) return addLater(call, made);
  call.hits = call.hits.length === 0 ? made : call.hits.concat(made);
}

async function addLater(call: Call, made: Promise<PolicyHit[]>): Promise<void> {
  call.hits = call.hits.concat(await made);
}

/** The steps that make the hits of one route's policies. */
export class PolicyHits {
  private readonly sources: ReadonlyMap<Policy, HitSource>;

  constructor(
    private readonly route: Route,
    hits: Hits,
  ) {
    this.sources = new Map(policiesOf(route).map((policy) => [policy, hits.sourceOf(policy, route)]));
  }

  stepAt(point: Point): Step | undefined {
    const { beforeAuth, afterAuth } = this.route;
    if (point === 'gate') return this.atGate();
    if (point === 'beforeAuth') return this.atFirstGuard();
    if (point === 'afterAuth') return this.ofAll(afterAuth);
    // A request that is over takes no concurrency slot.
    if (point === 'unguarded') return this.ofAll(beforeAuth.filter((policy) => !meterOf(policy).isSlot));
    return undefined;
  }

  private atGate(): Step {
    const sources = this.sourcesOf(this.route.atGate);
    return (call) => {
      if (!isCounted(call)) return;
      const { route, incoming, caller } = call;
      // The gate's policies have no user-supplied function, and so make no promise.
      const hits = (call.hits = collectHits(sources, call) as PolicyHit[]);
      call.gateRecord = new GateRecord(
        hits,
        route,
        incoming.url,
        caller.address,
        incoming.headers.authorization,
      );
    };
  }

  /** It makes only the hits that the gate could not, unless the gate's no longer apply. */
  private atFirstGuard(): Step {
    const { beforeAuth, atGate } = this.route;
    const all = this.sourcesOf(beforeAuth);
    const rest = this.sourcesOf(beforeAuth.filter((policy) => !atGate.includes(policy)));
    return (call) => {
      const record = call.gateRecord;
      call.gateRecord = undefined;
      if (!isCounted(call)) return undefined;
      if (refundExpired(call) || record === undefined || !stillHolds(record, call)) return addHits(call, all);
      call.hits = record.hits;
      return rest.length === 0 ? undefined : addHits(call, rest);
    };
  }

  private ofAll(policies: readonly Policy[]): Step {
    const sources = this.sourcesOf(policies);
    return (call) => (isCounted(call) ? addHits(call, sources) : undefined);
  }

  private sourcesOf(policies: readonly Policy[]): HitSource[] {
    return policies.map((policy) => this.sources.get(policy)!);
  }
}

/**
 * Refunds the provisional hits that have left their windows, and returns whether there were any. A client that holds
 * back its bodies could otherwise collect admitted requests, and have them all run at once.
 */
function refundExpired(call: Call): boolean {
  const sinceMs = call.provisionalSinceMs;
  if (sinceMs === undefined || !call.isProvisional) return false;
  return call.reservation.dropExpired(wallMsOf(call.host.limiter.clock) - sinceMs);
}
