import { atOnce } from '../core/maybe-promise.js';
import { slowestViolated, type Decision, type OutageReason } from '../limiter/decision.js';
import type { Contract, HeaderValues, Refusal } from './contract.js';

export interface RefusalResponse {
  readonly refusal: Refusal;
  readonly headers: HeaderValues;
  readonly body: object;
  /** Whether every refusal with the same short wait, by a policy with the same terms, has the same body. */
  readonly repeats: boolean;
}

/** `repeats` marks a `refuse` that sets no headers and whose bodies can be cached. It is on the function, so an app that replaces `refuse` drops it. */
export type RepeatingRefuse = Contract['refuse'] & { repeats?: boolean };

/** Over an hour. Some SDKs sleep through any `Retry-After`, unless they are told not to retry. */
export const isLongWait = ({ retryAfterSeconds }: Refusal): boolean => retryAfterSeconds > 3600;

/** Whole seconds, rounded up. With `random` in [0, 1), up to a fifth longer: by 2 s at least and 30 s at most. */
function retryAfter(waitMs: number, random: number): number {
  const seconds = Math.max(1, Math.ceil(waitMs / 1000));
  const spread = Math.min(30, Math.max(2, Math.ceil(seconds / 5)));
  return seconds + Math.floor(random * (spread + 1));
}

/** Builds its body on demand, because the gate usually has the JSON cached. */
class RepeatingResponse implements RefusalResponse {
  readonly repeats = true;

  constructor(
    private readonly contract: Contract,
    readonly refusal: Refusal,
    readonly headers: HeaderValues,
  ) {}

  get body(): object {
    return this.contract.refuse(this.refusal).body;
  }
}

function respond(contract: Contract, refusal: Refusal): RefusalResponse {
  const always: HeaderValues = { 'Retry-After': `${refusal.retryAfterSeconds}`, 'Cache-Control': 'no-store' };
  if (isLongWait(refusal) || (refusal.kind !== 'outage' && !refusal.waitHelps))
    always['X-Should-Retry'] = 'false';
  if ((contract.refuse as RepeatingRefuse).repeats) return new RepeatingResponse(contract, refusal, always);
  const { body, headers } = atOnce(contract.refuse(refusal), "The contract's refuse()", 'the body');
  return { refusal, body, headers: Object.assign({}, headers, always), repeats: false };
}

/** The 429 for `decisions`, of which at least one is violated. */
export function tooManyRequests(
  contract: Contract,
  decisions: readonly Decision[],
  nowMs: number,
  random: number,
): RefusalResponse {
  const slowest = slowestViolated(decisions)!;
  const violated = decisions.filter(({ allowed }) => !allowed);
  const hopeless = violated.find(({ neverFits, paused }) => neverFits && !paused);
  return respond(contract, {
    kind: violated.some(({ banned }) => banned) ? 'ban' : 'quota',
    status: 429,
    waitHelps: hopeless === undefined,
    decision: hopeless ?? slowest,
    violated,
    retryAfterSeconds: retryAfter(slowest.retryAfterMs, contract.jitter ? random : 0),
    nowMs,
  });
}

export function serviceUnavailable(
  contract: Contract,
  reason: OutageReason,
  waitMs: number,
  nowMs: number,
  random: number,
): RefusalResponse {
  const retryAfterSeconds = retryAfter(waitMs, random);
  return respond(contract, { kind: 'outage', status: 503, reason, retryAfterSeconds, nowMs });
}

/** The message of a refusal that is reported as an error. */
export const messageOfStatus = (status: number): string =>
  status === 429 ? 'Too Many Requests' : 'Service Unavailable';
