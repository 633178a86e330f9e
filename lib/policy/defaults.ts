import { configError, quoteAll, readRecord } from '../core/validation.js';
import { DEFAULT_LIMIT, readPolicy, type OnStoreFailure, type Policy, type PolicyOptions } from './policy.js';

/** The policies by name. `false` drops the default `ip` or `token`. */
export type PoliciesOption = Readonly<Record<string, PolicyOptions | false>>;

const DEFAULT_POLICIES = new Map<string, PolicyOptions>([
  ['ip', { by: 'ip', limit: DEFAULT_LIMIT }],
  ['token', { by: 'token', limit: DEFAULT_LIMIT }],
]);

function checkDropped(name: string): void {
  if (DEFAULT_POLICIES.has(name)) return;
  throw configError(
    'RL_UNKNOWN_POLICY',
    `policies.${name} is false, which only removes a default policy: ` +
      `${quoteAll(DEFAULT_POLICIES.keys())}. Correct the name, or leave the policy out.`,
  );
}

/** Only a policy for every route replaces the defaults, so that limiting some routes never frees the others. */
export function readPolicies(option: PoliciesOption, onStoreFailure: OnStoreFailure): Map<string, Policy> {
  const declared: Policy[] = [];
  for (const [name, options] of Object.entries(readRecord(option, 'policies'))) {
    if (options === false) checkDropped(name);
    else declared.push(readPolicy(name, options, onStoreFailure));
  }
  const replacesDefaults = declared.some(({ routes }) => routes.include === undefined);
  const defaults = [...DEFAULT_POLICIES]
    .filter(([name]) => !replacesDefaults && !Object.hasOwn(option, name))
    .map(([name, options]) => readPolicy(name, options, onStoreFailure));
  return new Map([...defaults, ...declared].map((policy) => [policy.name, policy]));
}
