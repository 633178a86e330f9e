import { slowestViolated, type Decision, type OutageReason } from '../limiter/decision.js';
import type { Contract, HeaderValues, Refusal } from './contract.js';

export interface RefusalResponse {
  readonly refusal: Refusal;
  readonly headers: HeaderValues;
  readonly body: object;
}

/** Whole seconds, rounded up. With `random` in [0, 1), up to a fifth longer: by 2 s at least and 30 s at most. */
function retryAfter(waitMs: number, random: number): number {
  const seconds = Math.max(1, Math.ceil(waitMs / 1000));
  const spread = Math.min(30, Math.max(2, Math.ceil(seconds / 5)));
  return seconds + Math.floor(random * (spread + 1));
}

/** The `refuse` functions that give only a body, which for a 429 depends only on the wait and on the policy's terms. */
export const byTermsAlone = new WeakSet<object>();

/** The gate has the text of most such bodies already, so one is made only if it is asked for. */
class BodyOnDemand implements RefusalResponse {
  private made: object | undefined = undefined;

  constructor(
    private readonly contract: Contract,
    readonly refusal: Refusal,
    readonly headers: HeaderValues,
  ) {}

  get body(): object {
    return (this.made ??= this.contract.refuse(this.refusal).body);
  }
}

function respond(contract: Contract, refusal: Refusal): RefusalResponse {
  const always = { 'Retry-After': `${refusal.retryAfterSeconds}`, 'Cache-Control': 'no-store' };
  // eslint-disable-next-line @typescript-eslint/unbound-method -- it is not called
  if (byTermsAlone.has(contract.refuse)) return new BodyOnDemand(contract, refusal, always);
  const { body, headers } = contract.refuse(refusal);
  return { refusal, body, headers: headers === undefined ? always : Object.assign({}, headers, always) };
}

/** The 429 for `decisions`, of which at least one is violated. */
export function tooManyRequests(
  contract: Contract,
  decisions: readonly Decision[],
  nowMs: number,
  random: number,
): RefusalResponse {
  const decision = slowestViolated(decisions)!;
  const violated = decisions.length === 1 ? decisions : decisions.filter(({ allowed }) => !allowed);
  return respond(contract, {
    kind: violated.some(({ banned }) => banned) ? 'ban' : 'quota',
    status: 429,
    decision,
    violated,
    retryAfterSeconds: retryAfter(decision.retryAfterMs, contract.jitter ? random : 0),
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
