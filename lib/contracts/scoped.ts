import { atOnce } from '../core/maybe-promise.js';
import { readChoice, readFlag, readOptions } from '../core/validation.js';
import type { Decision } from '../limiter/decision.js';
import { meterOf } from '../meters/meters.js';
import { PERIOD_NAMES } from '../meters/quota/rules.js';
import type { Contract, Refusal } from './contract.js';
import type { RepeatingRefuse } from './respond.js';
import { describeXRateLimit, hasLessLeft, xRateLimitHeaders, type IsBetter } from './x-rate-limit.js';

export interface ScopedContractOptions {
  /** The language of `detail.message`, or a function that writes it. Default: `'pt'`. */
  message?: 'pt' | 'en' | ((refusal: Refusal) => string);
  /** Lengthen a 429's wait at random. Default: false. */
  jitter?: boolean;
}

const scopeOf = ({ by, policy }: Decision): string => (by === 'key' ? policy : by === 'ip' ? 'ip' : 'token');

const nameCaller = ({ by, policy }: Decision, origin: string): string =>
  by === 'key' ? policy : by === 'ip' ? origin : 'Token';

const MESSAGES = {
  pt: (refusal: Refusal): string => {
    const wait = `Aguarde ${refusal.retryAfterSeconds}s antes de retentar.`;
    if (refusal.kind === 'outage') return `Servico temporariamente indisponivel. ${wait}`;
    const { limit } = refusal.decision;
    const span = meterOf(refusal.decision).span(refusal.decision, 'pt');
    return `${nameCaller(refusal.decision, 'Origem')} excedeu o limite de ${limit} requisicoes ${span}. ${wait}`;
  },
  en: (refusal: Refusal): string => {
    const wait = `Wait ${refusal.retryAfterSeconds}s before retrying.`;
    if (refusal.kind === 'outage') return `Service temporarily unavailable. ${wait}`;
    const { limit } = refusal.decision;
    const span = meterOf(refusal.decision).span(refusal.decision, 'en');
    return `${nameCaller(refusal.decision, 'Origin')} exceeded the limit of ${limit} requests ${span}. ${wait}`;
  },
};

function detailOf(refusal: Refusal, message: string): object {
  const wait = refusal.retryAfterSeconds;
  if (refusal.kind === 'outage') {
    return {
      code: 'service_unavailable',
      scope: 'service',
      limit_rpm: 0,
      retry_after_seconds: wait,
      message,
    };
  }
  const { decision } = refusal;
  const meter = meterOf(decision);
  const detail = {
    code: 'rate_limit_exceeded',
    scope: scopeOf(decision),
    limit_rpm: meter.isSlot ? 0 : (decision.limit * 60_000) / decision.windowMs,
    retry_after_seconds: wait,
    message,
  };
  return Object.assign(detail, meter.details(decision));
}

/** The address's budget is the one to show, even when the token has less left. */
const isBetter: IsBetter = (candidate, shown) =>
  (candidate.by === 'ip') === (shown.by === 'ip') ? hasLessLeft(candidate, shown) : candidate.by === 'ip';

const BODY_SCHEMA = {
  type: 'object',
  required: ['detail'],
  properties: {
    detail: {
      type: 'object',
      required: ['code', 'scope', 'limit_rpm', 'retry_after_seconds', 'message'],
      properties: {
        code: { type: 'string', enum: ['rate_limit_exceeded', 'service_unavailable'] },
        scope: { type: 'string', description: '`ip`, `token` or the name of a policy; `service` on a 503.' },
        limit_rpm: { type: 'number', description: 'The limit per minute; 0 on a 503 and for concurrency.' },
        retry_after_seconds: { type: 'integer', description: 'The same as `Retry-After`.' },
        message: { type: 'string' },
        limit: { type: 'integer', description: 'The limit per window, if the window is not a minute.' },
        burst: { type: 'integer', description: 'What a token bucket holds.' },
        period: {
          type: 'string',
          enum: Object.keys(PERIOD_NAMES),
          description: 'The period of a calendar quota.',
        },
        concurrent: { type: 'boolean', description: 'True if `limit` is of requests under way at once.' },
        window_seconds: { type: 'number', description: 'The window, if it is not a minute.' },
      },
    },
  },
};

/** The default contract: `X-RateLimit` headers for the address, and a `detail` that says who refused. */
export function scopedContract(options: ScopedContractOptions = {}): Contract {
  const { message = 'pt', jitter = false } = readOptions(options, 'scopedContract()', ['message', 'jitter']);
  const write =
    typeof message === 'function'
      ? message
      : MESSAGES[readChoice(message, 'scopedContract(): message (unless it is a function)', ['pt', 'en'])];
  const refuse: RepeatingRefuse = (refusal) => ({
    body: { detail: detailOf(refusal, atOnce(write(refusal), 'message', 'a text')) },
  });
  refuse.repeats = typeof message !== 'function';
  return {
    jitter: readFlag(jitter, 'scopedContract(): jitter'),
    headers: xRateLimitHeaders(isBetter),
    refuse,
    openApi: { headers: describeXRateLimit("the address's budget"), body: BODY_SCHEMA },
  };
}
