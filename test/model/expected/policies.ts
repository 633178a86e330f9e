import { ALLOWLISTED_IP, COUNT_IF, isUndeclared, LOGIN_ROUTE, userOf } from '../vocabulary.js';

export const SUBJECTS = {
  ip: (request) => request.ip,
  bearer: (request) => request.token,
  token: (request) => userOf(request.token),
  'key before auth': (request) => request.tenant,
  'key after auth': (request) => request.tenant,
};

/** Where a policy is decided: at the gate, in the first guard, or after authentication. */
function pointOf(policy, cost) {
  if (policy.by === 'token' || policy.by === 'key after auth') return 'last guard';
  const isFixed = policy.by !== 'key before auth' && !policy.plans && cost !== 'function';
  return isFixed ? 'gate' : 'first guard';
}

/** The policy as the route's decorators leave it, or nothing if it does not apply there. */
function policyOn(route, decorators, policy) {
  const { name } = policy;
  if (decorators.skip === 'all' || decorators.skip === name) return;
  if (isUndeclared(route) && pointOf(policy) === 'last guard') return;
  const { own } = decorators;
  if (own?.policy === name)
    return {
      ...policy,
      budget: `${name} on ${route}`,
      limit: own.limit,
      burst: own.limit,
      plans: undefined,
      per: undefined,
    };
  const isNamed = decorators.apply === name || (policy.onlyWhereNamed && decorators.cost?.policy === name);
  if (isNamed || (route !== 'GET /health' && !policy.onlyWhereNamed)) return { ...policy, budget: name };
}

function costOf({ cost }, policy) {
  if (!cost || (cost.policy ?? policy.name) !== policy.name) return 1;
  return policy.algorithm === 'concurrency' ? 1 : cost.units;
}

/** All undeclared paths are one route. */
export const routeOf = ({ route }) => (isUndeclared(route) ? 'undeclared' : route);

export const mayBeStaticFile = ({ route, token }) => route === 'GET /unknown' && !token;

function partitionOf({ per }, request) {
  if (!per) return '';
  return per === 'url' ? `${routeOf(request)} ${request.item}` : routeOf(request);
}

export function policiesOn(config, route) {
  return config.policies.flatMap((policy) => policyOn(route, config.decorators[route] ?? {}, policy) ?? []);
}

/** What the request would spend under each policy that counts it. */
export function hitsOf(config, request) {
  const hits = policiesOn(config, request.route).map((policy) => {
    const cost = costOf(config.decorators[request.route] ?? {}, policy);
    return {
      ...policy,
      point: pointOf(policy, cost),
      subject: SUBJECTS[policy.by](request),
      partition: partitionOf(policy, request),
      limit: policy.limit + (policy.plans && request.isPaying ? 2 : 0),
      cost: cost === 'function' ? (request.cost ?? 1) : cost,
      counts: COUNT_IF[policy.countIf],
    };
  });
  return hits.filter(({ subject }) => subject !== undefined);
}

/** Whether `allowlist` or `skip` exempts the request. */
export const isTrusted = (config, { ip, isInternal }) =>
  config.exemptions && (ip === ALLOWLISTED_IP || isInternal);

export function isExempt(config, request) {
  const { route } = request;
  if (isTrusted(config, request)) return true;
  if (config.logins && route === LOGIN_ROUTE) return false;
  return policiesOn(config, route).length === 0;
}

export const isSameBucket = (one, other) =>
  one.budget === other.budget && one.subject === other.subject && one.partition === other.partition;

export const isSameHit = (one, other) => isSameBucket(one, other) && one.cost === other.cost;
