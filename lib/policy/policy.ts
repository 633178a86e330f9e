import { LONGEST_TIMER_MS, minutes } from '../core/durations.js';
import type { AnyRequest } from '../core/http.js';
import {
  configError,
  invalid,
  optional,
  quoteAll,
  readChoice,
  readDuration,
  readFlag,
  readFunction,
  readOptions,
  readUnits,
  readWhole,
  type Whole,
} from '../core/validation.js';
import { readAmountOption, type LimitFunction } from '../meters/amount.js';
import { UNLIMITED, type Ban, type Stage } from '../meters/hit.js';
import type { Metering, MeterOptions } from '../meters/meter.js';
import { meterOf, readMetering } from '../meters/meters.js';
import { inheritedBan } from './inherited-block.js';
import { readNotifyAt } from './notify-at.js';
import { readRouteSelector, type RouteOptions, type RouteSelector } from './route-pattern.js';

export type OnStoreFailure = 'local' | 'allow' | 'reject';

/** Identifies the client that is counted (the subject). `undefined`, `null` and `''` mean that there is none. */
export type SubjectId = string | number | bigint | { toString(): string } | null | undefined;

/** The second argument of a `key` function. */
export interface CallerInfo {
  /** The client's IP address, normalized. For IPv6, it is the subnet. */
  readonly address: string;
  /** The arguments of a GraphQL field. */
  readonly args?: AnyRequest;
}

/** Returns the key that a request is counted by. */
export type KeyFunction = (request: AnyRequest, caller: CallerInfo) => SubjectId;

/** @internal A registered symbol, so that the ESM and CommonJS builds of this package read each other's policies. */
export const ORIGIN = Symbol.for('nestjs-scoped-rate-limit:origin');

/** The feature that created a policy for the app. The feature may store its own data on this object. */
export interface PolicyOrigin {
  readonly feature: string;
  /** What messages call the policy. */
  readonly label: string;
  /** Whether it is meant for every method of a handler, even if its pattern names one. */
  readonly coversAllMethods: boolean;
  /** Turns an id that the app passes to `RateLimiter` into the key under which requests are counted. */
  readonly spell?: ((id: string) => string) | undefined;
}

/** The second argument of `countIf`: how a request ended. */
export interface CallEnd {
  readonly request: AnyRequest;
  /** The adapter's response. There is none on a socket. */
  readonly response: AnyRequest;
  /** What the handler or the resolver returned; undefined if it threw or never ran. */
  readonly result: AnyRequest;
  /** @internal The status before any exception filter or interceptor ran; undefined if a guard rejected the request. */
  readonly ownStatus: number | undefined;
  /** @internal The request's `Call`, for the `countIf` of a feature. */
  readonly call: object;
}

export type CountIf = (status: number, end: CallEnd) => boolean;

export interface PolicyOptions extends MeterOptions {
  /**
   * What requests are counted by. `'ip'` and `'bearer'` (the bearer token as sent) run before authentication, `'token'`
   * (the authenticated user) after it. A request without the key is not counted by this policy.
   */
  by: 'ip' | 'bearer' | 'token' | { stage: Stage; key: KeyFunction };
  /**
   * Units per window; 0 refuses everything. A function may also return a plan's `windowMs` and `burst`, except for a
   * quota or a concurrency limit. If the function fails, the highest limit that it has returned applies, or else 120.
   */
  limit: Whole | LimitFunction;
  /** What it counts, such as `'tokens'`, for messages, OpenAPI and `usage`. Default: requests. */
  unit?: string;
  /** How long a handler keeps its concurrency slot after the response ends or the client disconnects. Default: ten minutes. */
  maxHoldMs?: Whole;
  /**
   * One budget over all covered routes (the default), one per route, or one per route and parameter values.
   * `'url'` ignores letter case and the query string.
   */
  per?: 'subject' | 'route' | 'url';
  /** Narrows the module's routes. With `include: []` the policy applies only where a decorator names it. */
  routes?: RouteOptions;
  /** The request is counted up front, and refunded if this returns false for the response's status. */
  countIf?: CountIf;
  /** Bans a client for `forMs` once it is refused `afterRefusals` times within one window, on all routes that share the budget. */
  ban?: { afterRefusals: Whole; forMs: Whole };
  /**
   * Blocks a client that exceeds the limit for this long, and then resets its count. A route or a plan that inherits
   * it with a longer window blocks for at least that window. It cannot be combined with `ban`.
   */
  blockMs?: Whole;
  /** Fractions of a quota, such as `[0.8, 1]`. One `threshold-reached` is emitted for each, in each period. */
  notifyAt?: readonly (number | string)[];
  /** A dry run: the policy counts and emits events, but refuses nothing and sets no headers. */
  shadow?: boolean;
  /** While the store is down: count in memory, fail open (`'allow'`) or fail closed (`'reject'`). Default: the module's. */
  onStoreFailure?: OnStoreFailure;
  /** @internal */
  [ORIGIN]?: PolicyOrigin;
}

/** A validated policy, or the separate budget that a decorator or a plan derives from one. */
export interface Policy extends Metering {
  readonly name: string;
  /** The name under `policies`. It differs for the second and later budgets that decorators stack on one policy. */
  readonly declaredName: string;
  /** Names the budget in a store: letters, digits and `-_.!~*'()%@`. */
  readonly id: string;
  readonly by: 'ip' | 'bearer' | 'token' | 'key';
  readonly key: KeyFunction | undefined;
  readonly stage: Stage;
  readonly limit: number | LimitFunction;
  readonly unit: string | undefined;
  /** Keeps the buckets of a plan with a window of its own apart. It is empty for the policy's window. */
  readonly planTag: string;
  readonly per: 'subject' | 'route' | 'url';
  readonly routes: RouteSelector;
  readonly countIf: CountIf | undefined;
  /** Whether its hit may be refunded or released when the request ends. */
  readonly awaitsEnd: boolean;
  readonly maxHoldMs: number | undefined;
  readonly ban: Ban | undefined;
  readonly notifyAt: readonly number[] | undefined;
  readonly shadow: boolean;
  readonly onStoreFailure: OnStoreFailure;
  readonly origin: PolicyOrigin | undefined;
  /** As in `Budget`. */
  readonly isHistory?: boolean;
}

export const readLimit = (value: unknown, name: string): number => readWhole(value, name, 0);

/** A limit that is given for one subject, where `Infinity` means none. */
export const readComputedLimit = (value: unknown, name: string): number =>
  value === Infinity ? UNLIMITED : readLimit(value, name);

/** A cost of 0 is free. */
export const readCost = (value: unknown, name: string): number => readUnits(value, name, 0);

/** The limit of the two default policies. */
export const DEFAULT_LIMIT = 120;

export const DEFAULT_MAX_HOLD_MS = minutes(10);

export const readOnStoreFailure = (value: unknown, name: string): OnStoreFailure =>
  readChoice(value, name, ['local', 'allow', 'reject']);

function readBy(by: PolicyOptions['by'], name: string): Pick<Policy, 'by' | 'key' | 'stage'> {
  if (typeof by !== 'object') {
    const kind = readChoice(by, `${name} (unless it is { stage, key })`, ['ip', 'bearer', 'token']);
    return { by: kind, key: undefined, stage: kind === 'token' ? 'after-auth' : 'before-auth' };
  }
  const { stage, key } = readOptions(by, name, ['stage', 'key']);
  return {
    by: 'key',
    key: readFunction(key, `${name}.key`),
    stage: readChoice(stage, `${name}.stage`, ['before-auth', 'after-auth']),
  };
}

function readBan(ban: NonNullable<PolicyOptions['ban']>, name: string): Ban {
  const { afterRefusals, forMs } = readOptions(ban, name, ['afterRefusals', 'forMs']);
  return {
    afterRefusals: readWhole(afterRefusals, `${name}.afterRefusals`, 1),
    forMs: readDuration(forMs, `${name}.forMs`),
  };
}

const readBlock = (forMs: Whole, name: string): Ban => ({
  afterRefusals: 1,
  forMs: readDuration(forMs, name),
  perBucket: true,
});

/** A unit is sent in headers, so it must be ASCII. */
function readUnit(value: string, name: string): string {
  const unit = typeof value === 'string' ? value.trim() : '';
  if (/^[ -~]{1,32}$/.test(unit)) return unit;
  throw invalid(name, "a word such as 'tokens', of up to 32 printable ASCII characters", value);
}

const readPer = (value: unknown, name: string): Policy['per'] =>
  readChoice(value, name, ['subject', 'route', 'url']);

/** Each list has options that exclude one another. */
const RIVALS = [
  ['ban', 'blockMs'],
  ['period', 'windowMs'],
  ['concurrent', 'windowMs'],
  ['concurrent', 'countIf'],
  ['period', 'burst', 'concurrent', 'blockMs'],
] as const;

function checkRivals(options: Partial<PolicyOptions>, at: string): void {
  for (const rivals of RIVALS) {
    const [one, other] = rivals.filter((name) => (options[name] ?? false) !== false);
    if (other !== undefined)
      throw configError('RL_INVALID_OPTION', `${at} has both ${one} and ${other}. Keep one.`);
  }
}

function readMaxHold({ maxHoldMs }: PolicyOptions, metering: Metering, at: string): number | undefined {
  if (maxHoldMs === undefined) return undefined;
  if (meterOf(metering).isSlot) return readWhole(maxHoldMs, `${at}.maxHoldMs`, 1, LONGEST_TIMER_MS);
  throw configError(
    'RL_INVALID_OPTION',
    `${at} has maxHoldMs, which only applies to a concurrency limit. Add concurrent: true, or remove it.`,
  );
}

export function readPolicy(name: string, options: PolicyOptions, onStoreFailure: OnStoreFailure): Policy {
  // Names go into headers, and `@RateLimit('120')` has to mean a limit.
  if (!/^(?!\d+$)[!-~]([ -~]{0,62}[!-~])?$/.test(name)) {
    throw invalid('A name in policies', 'up to 64 printable ASCII characters, and not only digits', name);
  }
  const at = `policies.${name}`;
  readOptions(options, at, [
    'by',
    'limit',
    'unit',
    'windowMs',
    'burst',
    'period',
    'concurrent',
    'maxHoldMs',
    'per',
    'routes',
    'countIf',
    'ban',
    'blockMs',
    'notifyAt',
    'shadow',
    'onStoreFailure',
  ]);
  checkRivals(options, at);
  const metering = readMetering(options, at);
  return {
    name,
    declaredName: name,
    id: encodeURIComponent(name),
    ...readBy(options.by, `${at}.by`),
    limit: readAmountOption(options.limit, `${at}.limit`, readLimit),
    unit: optional(options.unit, `${at}.unit`, readUnit),
    planTag: '',
    ...metering,
    maxHoldMs: readMaxHold(options, metering, at),
    per: readPer(options.per ?? 'subject', `${at}.per`),
    routes: readRouteSelector(options.routes, `${at}.routes`),
    countIf: optional(options.countIf, `${at}.countIf`, readFunction),
    awaitsEnd: options.countIf !== undefined || meterOf(metering).isSlot,
    ban: optional(options.ban, `${at}.ban`, readBan) ?? optional(options.blockMs, `${at}.blockMs`, readBlock),
    notifyAt: readNotifyAt(options.notifyAt, metering, at),
    shadow: readFlag(options.shadow ?? false, `${at}.shadow`),
    onStoreFailure: readOnStoreFailure(options.onStoreFailure ?? onStoreFailure, `${at}.onStoreFailure`),
    origin: options[ORIGIN],
  };
}

/** The options of a policy that a decorator may override. The route then has a separate budget. */
export type OwnBudgetOptions = Pick<PolicyOptions, 'limit' | 'windowMs' | 'burst' | 'blockMs' | 'per'>;

export const PLACE_ID_LENGTH = 8;

/** The id of a decorator's budget is `<policy>@<place>`, with `.2` and so on for those that are stacked. */
const PLACE_ID = new RegExp(`(?<=@)[\\w-]{${PLACE_ID_LENGTH}}(?=(\\.\\d+)?$)`);

/** Undefined unless a decorator has made the budget. */
export const placeIdIn = (budgetId: string): string | undefined =>
  budgetId.lastIndexOf('@') > 0 ? PLACE_ID.exec(budgetId)?.[0] : undefined;

export const withPlaceId = (budgetId: string, placeId: string): string => budgetId.replace(PLACE_ID, placeId);

/** The budget that a decorator puts in place of `policy`'s. `at` names it in errors. */
export function readOwnBudget(
  policy: Policy,
  placeId: string,
  options: OwnBudgetOptions,
  at: string,
): Policy {
  const { limit, windowMs, burst, blockMs, per } = readOptions(options, at, [
    'limit',
    'windowMs',
    'burst',
    'blockMs',
    'per',
  ]);
  checkRivals(options, at);
  const ownLimit = readAmountOption(limit, `${at}.limit`, readLimit);
  // A limit alone keeps the policy's algorithm. With any other option, the decorator chooses the algorithm.
  const metering =
    (windowMs ?? burst ?? blockMs) === undefined
      ? { burst: policy.burst && (typeof ownLimit === 'number' ? ownLimit || 1 : ('limit' as const)) }
      : readMetering({ burst, windowMs: windowMs ?? (policy.calendar ? undefined : policy.windowMs) }, at);
  const budget = { ...policy, ...metering, limit: ownLimit };
  return {
    ...budget,
    id: `${policy.id}@${placeId}`,
    awaitsEnd: policy.countIf !== undefined || meterOf(budget).isSlot,
    ban: optional(blockMs, `${at}.blockMs`, readBlock) ?? inheritedBan(policy, budget),
    per: readPer(per ?? 'subject', `${at}.per`),
  };
}

/** The policy called `name`; `user` says who asked, for the error. */
export function namedPolicy(policies: ReadonlyMap<string, Policy>, name: string, user: string): Policy {
  const policy = policies.get(name);
  if (policy !== undefined) return policy;
  throw configError(
    'RL_UNKNOWN_POLICY',
    `${user} needs a policy named '${name}', but the policies are ${quoteAll(policies.keys()) || 'none'}. ` +
      'Name one of those, or declare it under `policies`.',
  );
}
