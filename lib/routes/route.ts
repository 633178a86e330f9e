import type { Priority } from '../policy/priority.js';
import type { Params } from '../core/http.js';
import type { Amount } from '../meters/amount.js';
import { meterOf } from '../meters/meters.js';
import type { Policy } from '../policy/policy.js';
import type { Place } from './places.js';

/** A method of the app's that serves HTTP requests, a GraphQL root field or a gateway's messages. */
export interface Handler {
  readonly kind: 'request' | 'field' | 'subscription' | 'message';
  readonly type: { readonly name: string };
  readonly methodName: string;
  /** The functions by which Nest may know it: the prototype's, and the instance's if it has its own. */
  readonly callbacks: readonly object[];
  /** The decorated places that affect it, furthest first. */
  readonly places: readonly Place[];
  /** The HTTP method, or `'ALL'`. */
  readonly method: string;
  /** With the global prefix, the URI version and the module's path. */
  readonly paths: readonly string[];
  /**
   * Its controller's paths and its routes as its decorators declare them. They have no name of a class, and nothing
   * that `main.ts` sets, so a worker that loads the same modules has the same.
   */
  readonly declared: { readonly groups: readonly string[]; readonly routes: readonly string[] };
  /** What it is called if not by its path: `'Query.orders'`, `'Message.say'`. */
  readonly name?: string;
  /** What a request needs besides the path to reach it, such as `'version 2'`. */
  readonly condition?: string;
  /** Whether it has a `@Res()` parameter, with which it may write to Node's response directly. */
  readonly takesResponse?: boolean;
  /** Whether it is an `@Sse()` route. */
  readonly streamsEvents?: boolean;
}

/** What limits a route. */
export interface RouteLimits {
  readonly beforeAuth: readonly Policy[];
  readonly afterAuth: readonly Policy[];
  /** One for every policy, or one for each of some by its declared name. */
  readonly cost: Amount | ReadonlyMap<string, Amount>;
  /** Why no policy applies; undefined if one does. */
  readonly exemption: string | undefined;
  readonly priority?: Priority;
  readonly isLongPoll?: boolean;
}

export interface Route extends RouteLimits {
  /** `'POST /v1/auth/login'`, or `'Mutation.login'`. */
  readonly name: string;
  readonly method: string;
  readonly path: string;
  /** What `per: 'route'` counts by. It is the same for all paths of a handler, so an alias is no new bucket. */
  readonly identity: string;
  /** Undefined where middleware or nothing serves the path, or where any of several handlers may. */
  readonly handler: Handler | undefined;
  readonly priority: Priority;
  /** Whether its handler mostly waits for news, and so is no load on the process. */
  readonly isIdle: boolean;
  /** The policies that the request line and the headers decide. */
  readonly atGate: readonly Policy[];
  /** Whether the end of a request affects any of its hits. */
  readonly needsEnd: boolean;
  /** Whether the gate decides nothing, since only the body says what is asked for, as at a GraphQL endpoint. */
  readonly isOpaque: boolean;
  /** False where middleware or nothing serves the path. */
  readonly hasGuard: boolean;
  /** Whether the gate can tell that the request is one to shed. */
  readonly shedsAtGate: boolean;
  /** Whether the path may as well be that of a static file: it is undeclared, or the route takes any name. */
  readonly mayBeFile: boolean;
}

/** A request's route, and the values of its parameters. */
export interface Match {
  readonly route: Route;
  readonly params: Params | undefined;
}

type Description = Pick<Route, 'name' | 'method' | 'path' | 'identity' | 'handler'> &
  Partial<Pick<Route, 'atGate' | 'hasGuard' | 'isOpaque' | 'shedsAtGate' | 'mayBeFile'>>;

export function costOf({ cost }: Pick<RouteLimits, 'cost'>, policy: Policy): Amount {
  if (typeof cost === 'object') return cost.get(policy.declaredName) ?? 1;
  return meterOf(policy).isSlot ? 1 : cost;
}

/** Whether the cost is an estimate of the handler's work. Before authentication it is the price of asking. */
export const isEstimate = ({ cost }: Pick<RouteLimits, 'cost'>, policy: Policy): boolean =>
  typeof cost === 'object' &&
  cost.has(policy.declaredName) &&
  policy.stage === 'after-auth' &&
  !meterOf(policy).isSlot;

/** Whether a policy's hit can be made without calling a user-supplied function. */
const isFixed = (policy: Policy, cost: RouteLimits['cost']): boolean =>
  [
    policy.key,
    policy.limit,
    policy.burst,
    policy.calendar?.anchor,
    policy.billing?.current,
    costOf({ cost }, policy),
  ].every((it) => typeof it !== 'function');

export function createRoute(described: Description, plan: RouteLimits): Route {
  const { beforeAuth, afterAuth, cost, exemption, priority = 'normal' } = plan;
  const { name, method, path, identity, handler } = described;
  const atGate = described.atGate ?? beforeAuth.filter((policy) => isFixed(policy, cost));
  return {
    name,
    method,
    path,
    identity,
    handler,
    beforeAuth,
    afterAuth,
    cost,
    exemption,
    priority,
    isIdle: plan.isLongPoll === true || handler?.streamsEvents === true,
    atGate,
    needsEnd: [...beforeAuth, ...afterAuth].some((it) => it.awaitsEnd || isEstimate({ cost }, it)),
    isOpaque: described.isOpaque ?? false,
    hasGuard: described.hasGuard ?? handler !== undefined,
    shedsAtGate: described.shedsAtGate ?? exemption === undefined,
    mayBeFile: described.mayBeFile ?? /^\/[:{]|\*/.test(path),
  };
}

/** Stands for the route of what no policy covers, such as a static file. */
export const FREE: Match = {
  route: createRoute(
    { name: 'free', method: '', path: '', identity: '', handler: undefined },
    { beforeAuth: [], afterAuth: [], cost: 1, exemption: 'it is no request to a route' },
  ),
  params: undefined,
};

/**
 * Stands for routes between which only the handlers' own filters choose, such as the versions of a path. The gate
 * takes what they have in common, and a request that reaches none of them is charged for them all.
 */
export function anyOf(routes: readonly Route[]): Route {
  const limited = routes.filter(({ exemption }) => exemption === undefined);
  const first = limited[0];
  if (routes.length === 1 || first === undefined) return routes[0]!;
  const isCommon = (policy: Policy): boolean =>
    policy.per === 'subject' &&
    routes.every((it) => it.atGate.includes(policy) && costOf(it, policy) === costOf(first, policy));
  return createRoute(
    {
      ...first,
      handler: undefined,
      atGate: first.atGate.filter(isCommon),
      shedsAtGate: routes.every((it) => it.shedsAtGate && it.priority === first.priority),
    },
    {
      beforeAuth: [...new Set(limited.flatMap(({ beforeAuth }) => beforeAuth))],
      afterAuth: [],
      cost: first.cost,
      priority: first.priority,
      exemption: undefined,
    },
  );
}

export const policiesOf = ({ beforeAuth, afterAuth }: RouteLimits): Policy[] => [...beforeAuth, ...afterAuth];

/** With the version or host that tells it from other routes on its path. */
export const fullNameOf = ({ name, handler }: Route): string =>
  handler?.condition === undefined ? name : `${name} (${handler.condition})`;
