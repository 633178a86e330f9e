import { readAddressList } from '../caller/address.js';
import { readProxies, type IsProxy } from '../caller/proxies.js';
import { readCapacity, type CapacityOption, type CapacitySettings } from '../features/shedding/options.js';
import type { LabelFunction } from '../features/traffic/labels.js';
import type { Contract } from '../contracts/contract.js';
import { scopedContract } from '../contracts/scoped.js';
import type { AnyRequest } from '../core/http.js';
import {
  configError,
  optional,
  readChoice,
  readFlag,
  readFunction,
  readOptions,
  readWhole,
  type Whole,
} from '../core/validation.js';
import type { StoreFactory } from '../limiter/store.js';
import { readEnforcement, type Enforcement } from '../limiter/switches.js';
import { readPolicies, type PoliciesOption } from '../policy/defaults.js';
import { readOnStoreFailure, type OnStoreFailure, type Policy, type SubjectId } from '../policy/policy.js';
import {
  readExternalRoutes,
  readRouteSelector,
  type ExternalRoute,
  type RouteOptions,
  type RouteSelector,
} from '../policy/route-pattern.js';
import { memoryStore } from '../stores/memory/memory-store.js';

export interface RateLimitOptions {
  /**
   * The defaults are `ip` and `token`, each 120 a minute. A policy without `routes.include` replaces both. Beside
   * any others they stay, unless they are set to `false`.
   */
  policies?: PoliciesOption;
  /** The routes that are limited. Default: every route. */
  routes?: RouteOptions;
  /** Routes that middleware serves, such as `'POST /api/auth/sign-in/*'`. Patterns can then name them. */
  externalRoutes?: readonly string[];
  /** With `'manual'`, the gate runs where the app mounts `RateLimitMiddleware`. Default: `'auto'`, ahead of all. */
  gate?: 'auto' | 'manual';
  /** The most limited root fields that one GraphQL document may have. Default: 100. */
  maxGraphqlFields?: Whole;
  /** Identifies the authenticated caller. Default: the id in `request.user`, `request.auth` or the session. */
  credential?: (request: AnyRequest) => SubjectId;
  /**
   * The number of proxies in front of the app, or their addresses and CIDR ranges. Default: what the framework
   * trusts, or else the proxy of a known hosting platform.
   */
  proxies?: Whole | readonly string[];
  /** Reads the caller's address, in place of `proxies` and the framework's `request.ip`. */
  clientAddress?: (request: AnyRequest) => string | undefined;
  /** How many leading bits of an IPv6 address make one subject. Default: 56. */
  ipv6Prefix?: Whole;
  /** Addresses and CIDR ranges whose requests are exempt. */
  allowlist?: readonly string[];
  /** Exempts a request. It is asked at the gate and, while it is false, again in each guard. */
  skip?: (request: AnyRequest) => boolean;
  /** Default: `memoryStore()`. */
  store?: StoreFactory;
  /** What happens while the store fails: count in each process (the default), let pass, or answer 503. */
  onStoreFailure?: OnStoreFailure;
  /** Default: `scopedContract()`. */
  contract?: Contract;
  /**
   * How many requests to limited routes this process takes at once, and how long a further one may queue before it
   * gets a 503. `'auto'` is short for `{ maxInFlight: 'auto', maxWaitMs: 5000 }`. Beside a number, `maxWaitMs` is 0.
   */
  capacity?: CapacityOption;
  /** How the app starts; `RateLimiter.setEnforcement` changes it. Default: `'on'`. */
  enforcement?: Enforcement;
  /** Whether to record what `RateLimiter.traffic` shows. Default: true. */
  traffic?: boolean;
  /** A name for `traffic` to show for the request's client. It is called after authentication, and stored as given. */
  label?: LabelFunction;
}

/** The options, validated and with their defaults. */
export interface Settings extends Pick<RateLimitOptions, 'credential' | 'clientAddress' | 'skip'> {
  readonly policies: ReadonlyMap<string, Policy>;
  readonly routes: RouteSelector;
  readonly externalRoutes: readonly ExternalRoute[];
  readonly gate: 'auto' | 'manual';
  readonly maxGraphqlFields: number;
  readonly isProxy: IsProxy | undefined;
  readonly ipv6Prefix: number;
  readonly isAllowlisted: ((address: string) => boolean) | undefined;
  readonly store: StoreFactory;
  readonly contract: Contract;
  readonly capacity: CapacitySettings | undefined;
  readonly enforcement: Enforcement;
  readonly traffic: boolean;
  readonly label: LabelFunction | undefined;
}

function readStore(store: StoreFactory): StoreFactory {
  if (typeof store === 'function') return store;
  // The value may be a URL with a password, so it is not shown.
  throw configError(
    'RL_INVALID_OPTION',
    'store must be memoryStore(), redisStore(urlOrClient) or a StoreFactory.',
  );
}

function readContract(contract: Contract): Contract {
  if (typeof contract.headers === 'function' && typeof contract.refuse === 'function') return contract;
  throw configError(
    'RL_INVALID_OPTION',
    'contract must be scopedContract(), laravelContract(), ietfContract(), throttlerContract() or an object with headers() and refuse().',
  );
}

export function readSettings(options: RateLimitOptions): Settings {
  readOptions(options, 'The configuration of RateLimitModule', [
    'policies',
    'routes',
    'externalRoutes',
    'gate',
    'maxGraphqlFields',
    'credential',
    'proxies',
    'clientAddress',
    'ipv6Prefix',
    'allowlist',
    'skip',
    'store',
    'onStoreFailure',
    'contract',
    'capacity',
    'enforcement',
    'traffic',
    'label',
  ]);
  const onStoreFailure = readOnStoreFailure(options.onStoreFailure ?? 'local', 'onStoreFailure');
  const policies = readPolicies(options.policies ?? {}, onStoreFailure);
  const contract = readContract(options.contract ?? scopedContract());
  contract.checkPolicies?.([...policies.keys()]);
  return {
    policies,
    routes: readRouteSelector(options.routes, 'routes'),
    externalRoutes: readExternalRoutes(options.externalRoutes ?? [], 'externalRoutes'),
    gate: readChoice(options.gate ?? 'auto', 'gate', ['auto', 'manual']),
    maxGraphqlFields: readWhole(options.maxGraphqlFields ?? 100, 'maxGraphqlFields', 1),
    credential: optional(options.credential, 'credential', readFunction),
    isProxy: optional(options.proxies, 'proxies', readProxies),
    clientAddress: optional(options.clientAddress, 'clientAddress', readFunction),
    ipv6Prefix: readWhole(options.ipv6Prefix ?? 56, 'ipv6Prefix', 1, 128),
    isAllowlisted: optional(options.allowlist, 'allowlist', readAddressList),
    skip: optional(options.skip, 'skip', readFunction),
    store: readStore(options.store ?? memoryStore()),
    contract,
    capacity: optional(options.capacity, 'capacity', readCapacity),
    enforcement: readEnforcement(options.enforcement ?? 'on', 'enforcement'),
    traffic: readFlag(options.traffic ?? true, 'traffic'),
    label: optional(options.label, 'label', readFunction),
  };
}
