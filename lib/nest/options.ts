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
   * The policies by name. Default: `ip` and `token`, each 120 a minute. A policy without `routes.include` replaces
   * both. Otherwise they stay, unless you set them to `false`.
   */
  policies?: PoliciesOption;
  /** The routes that are limited. Default: every route. */
  routes?: RouteOptions;
  /**
   * Routes that middleware serves rather than a controller, such as `'POST /api/auth/sign-in/*'`, so that patterns
   * can match them.
   */
  externalRoutes?: readonly string[];
  /**
   * Where requests are limited before authentication. Default: `'auto'`, before all middleware. With `'manual'`, it
   * is where you mount `RateLimitMiddleware`, or in `IpThrottleGuard` if you never do.
   */
  gate?: 'auto' | 'manual';
  /** The maximum number of rate-limited root fields in one GraphQL document. Default: 100. */
  maxGraphqlFields?: Whole;
  /** Returns the id of the authenticated user. Default: the id in `request.user`, `request.auth` or the session. */
  credential?: (request: AnyRequest) => SubjectId;
  /**
   * The number of trusted proxies in front of the app, or their IP addresses and CIDR ranges. Default: what the
   * framework trusts, or else the proxy of a known hosting platform.
   */
  proxies?: Whole | readonly string[];
  /** Returns the client IP. It replaces `proxies` and the framework's `request.ip`. */
  clientAddress?: (request: AnyRequest) => string | undefined;
  /** The prefix length by which IPv6 addresses are grouped into one client. Default: 56. */
  ipv6Prefix?: Whole;
  /** IP addresses and CIDR ranges whose requests are exempt. */
  allowlist?: readonly string[];
  /**
   * Returns true to exempt a request. It is called before middleware and, until it returns true, again in each guard.
   */
  skip?: (request: AnyRequest) => boolean;
  /** Where counts are kept. Default: `memoryStore()`. */
  store?: StoreFactory;
  /**
   * What happens during a store outage: count in each process (`'local'`, the default), fail open (`'allow'`), or
   * fail closed with a 503 (`'reject'`).
   */
  onStoreFailure?: OnStoreFailure;
  /** The format of the rate-limit headers and error bodies. Default: `scopedContract()`. */
  contract?: Contract;
  /**
   * Load shedding: how many requests to limited routes may be in flight in this process, and how long another may
   * queue before it gets a 503. `'auto'` is short for `{ maxInFlight: 'auto', maxWaitMs: 5000 }`. With a fixed
   * number, `maxWaitMs` defaults to 0.
   */
  capacity?: CapacityOption;
  /** The mode at startup, which `RateLimiter.setEnforcement` can change. Default: `'on'`. */
  enforcement?: Enforcement;
  /** Whether to record the statistics that `RateLimiter.traffic` returns. Default: `true`. */
  traffic?: boolean;
  /**
   * Returns a display name for the request's client in `traffic`, which is stored as given. It must be synchronous,
   * and is called after authentication, only for the busiest clients. A client that is always rejected before
   * authentication has no label. An IP address gets the label of one of its latest requests.
   */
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
