import type { Subjects } from '../../caller/subjects.js';
import type { RefusalResponse } from '../../contracts/respond.js';
import { andThen, type MaybePromise } from '../../core/maybe-promise.js';
import { lastToEnd, type Block, type BlockList } from '../../limiter/blocks/block-list.js';
import { blockedDecision } from '../../limiter/blocks/decision.js';
import type { Limiter } from '../../limiter/limiter.js';
import type { Call } from '../../pipeline/call.js';
import type { Point } from '../../pipeline/phases.js';
import type { Feature, PipelineBuilder } from '../../pipeline/pipeline.js';
import type { Refusals } from '../../pipeline/refusals.js';
import { readPolicy, type Policy } from '../../policy/policy.js';
import { FREE, policiesOf, type Route } from '../../routes/route.js';
import type { HttpCall } from '../../transports/http/http-call.js';

interface BlocksHost {
  readonly limiter: Limiter;
  readonly subjects: Subjects;
  readonly settings: { readonly policies: ReadonlyMap<string, Policy> };
}

/** The policy that a refusal names when a blocked IP address requests a route with no IP policy. */
const ANY_IP = readPolicy('ip', { by: 'ip', limit: 0 }, 'local');

/** False where only the first guard can tell a limited route from an exempt one on the same path. */
const isLimitedAtGate = (route: Route): boolean =>
  route.exemption === undefined && (route.shedsAtGate || route.isOpaque);

/** Whether the subject of a policy is known at this point of a route. */
function isKnownAt(point: Point, route: Route, policy: Policy): boolean {
  // The key of a feature's policy, such as the account of a login, names a client only on that policy's routes.
  if (policy.origin !== undefined && !policiesOf(route).some(({ name }) => name === policy.name))
    return false;
  if ((point === 'afterAuth') !== (policy.stage === 'after-auth')) return false;
  // A key may need what middleware sets. Where no guard follows, the gate is the last chance to ask for it.
  return point !== 'gate' || policy.by !== 'key' || !route.hasGuard || policy.origin !== undefined;
}

/** Refuses blocked IP addresses and subjects on every limited route, whichever policies it has. Their requests are not counted. */
export class Blocks implements Feature {
  constructor(
    private readonly list: BlockList,
    private readonly host: BlocksHost,
    private readonly refusals: Refusals,
  ) {}

  attach(route: Route, pipeline: PipelineBuilder): void {
    if (route === FREE.route) pipeline.add('gate', 'hits', this.checkPossibleFile);
    if (route.exemption !== undefined) return;
    if (isLimitedAtGate(route)) pipeline.add('gate', 'hits', this.checkClient);
    pipeline.add('beforeAuth', 'hits', this.checkClient);
    // A feature may read the key of its policy from the body, in a later step.
    if (route.beforeAuth.some(({ origin }) => origin !== undefined)) {
      if (isLimitedAtGate(route)) pipeline.add('gate', 'admission', this.checkClient);
      pipeline.add('beforeAuth', 'admission', this.checkClient);
    }
    pipeline.add('unguarded', 'hits', (call) => (call.isResponseOver ? undefined : this.checkClient(call)));
    const policies = [...this.host.settings.policies.values()];
    if (policies.some((policy) => isKnownAt('afterAuth', route, policy)))
      pipeline.add('afterAuth', 'hits', this.checkClient);
  }

  private readonly checkClient = (call: Call): RefusalResponse | undefined =>
    this.list.isEmpty || !call.isLimited ? undefined : this.decide(call, call.route);

  /** The gate charges nothing for what may be a static file, but middleware may also serve an API there. */
  private readonly checkPossibleFile = (call: Call): MaybePromise<RefusalResponse | undefined> => {
    const { freeKind, match } = call as HttpCall;
    if (freeKind !== 'file' || !isLimitedAtGate(match.route)) return undefined;
    return andThen(this.host.limiter.whenSwitchesAreCurrent(), () =>
      this.list.isEmpty || !call.caller.mayBeHeldAtGate() ? undefined : this.decide(call, match.route),
    );
  };

  private decide(call: Call, route: Route): RefusalResponse | undefined {
    const { list } = this;
    const { caller, point } = call;
    let block = point === 'afterAuth' ? undefined : list.ofAddress(caller.address, caller.reported);
    for (const policy of list.policies) {
      const found = isKnownAt(point, route, policy) ? this.blockUnder(policy, call) : undefined;
      if (found !== undefined) block = lastToEnd(block ?? found, found);
    }
    if (block === undefined || this.host.limiter.switches.enforcement === 'off') return undefined;
    return this.refuse(call, route, block);
  }

  private blockUnder(policy: Policy, call: Call): Block | undefined {
    try {
      const subject = this.host.subjects.ofRequest(policy, call);
      return subject === undefined ? undefined : this.list.ofSubject(policy, subject);
    } catch {
      // Only requests to other routes have the key.
      return undefined;
    }
  }

  private refuse(call: Call, route: Route, block: Block): RefusalResponse | undefined {
    const { target } = block;
    const { policy, subject } =
      'ip' in target
        ? { policy: route.beforeAuth.find(({ by }) => by === 'ip') ?? ANY_IP, subject: call.address }
        : target;
    const { reservation } = call;
    call.route = route;
    if (call.isProvisional) reservation.keepOnly([]);
    reservation.refuse(policy, blockedDecision(policy, subject, block, this.host.limiter.clock.now()));
    return this.refusals.answer(call);
  }
}
