import type { Decision, IsBetter } from '../limiter/decision.js';
import { readChoice, readFlag, readOptions } from '../core/validation.js';
import type { Contract, Refusal } from './contract.js';
import { byTermsAlone } from './respond.js';
import { describeXRateLimit, hasLessLeft, xRateLimitHeaders } from './x-rate-limit.js';

export interface ScopedContractOptions {
  /** The language of `detail.message`, or a function that writes it. Default: `'pt'`. */
  message?: 'pt' | 'en' | ((refusal: Refusal) => string);
  /** Lengthen a 429's wait at random. Default: false. */
  jitter?: boolean;
}

const scopeOf = ({ by, policy }: Decision): string => (by === 'key' ? policy : by === 'ip' ? 'ip' : 'token');

const UNITS_MS = [86_400_000, 3_600_000, 60_000, 1000];

/** "minute", "10 seconds": the window in the largest of the `units` that divides it. */
function nameWindow(windowMs: number, units: readonly string[]): string {
  const index = UNITS_MS.findIndex((unitMs) => windowMs % unitMs === 0 || unitMs === 1000);
  const count = windowMs / UNITS_MS[index]!;
  return count === 1 ? units[index]! : `${count} ${units[index]}s`;
}

const nameCaller = ({ by, policy }: Decision, origin: string): string =>
  by === 'key' ? policy : by === 'ip' ? origin : 'Token';

const PERIODS_PT = { hour: 'hora', day: 'dia', week: 'semana', month: 'mes' };

const MESSAGES = {
  pt: (refusal: Refusal): string => {
    const wait = `Aguarde ${refusal.retryAfterSeconds}s antes de retentar.`;
    if (refusal.kind === 'outage') return `Servico temporariamente indisponivel. ${wait}`;
    const { limit, meter, period, windowMs } = refusal.decision;
    const window = period ? PERIODS_PT[period] : nameWindow(windowMs, ['dia', 'hora', 'minuto', 'segundo']);
    const span = meter === 'concurrency' ? 'simultaneas' : `por ${window}`;
    return `${nameCaller(refusal.decision, 'Origem')} excedeu o limite de ${limit} requisicoes ${span}. ${wait}`;
  },
  en: (refusal: Refusal): string => {
    const wait = `Wait ${refusal.retryAfterSeconds}s before retrying.`;
    if (refusal.kind === 'outage') return `Service temporarily unavailable. ${wait}`;
    const { limit, meter, period, windowMs } = refusal.decision;
    const window = period ?? nameWindow(windowMs, ['day', 'hour', 'minute', 'second']);
    const span = meter === 'concurrency' ? 'at once' : `per ${window}`;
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
  const { limit, windowMs, meter, burst, period } = refusal.decision;
  const scope = scopeOf(refusal.decision);
  const limitRpm = meter === 'concurrency' ? 0 : (limit * 60_000) / windowMs;
  const detail = {
    code: 'rate_limit_exceeded',
    scope,
    limit_rpm: limitRpm,
    retry_after_seconds: wait,
    message,
  };
  if (meter === 'concurrency') return Object.assign(detail, { limit, concurrent: true });
  if (windowMs === 60_000 && meter === undefined) return detail;
  return Object.assign(
    detail,
    windowMs !== 60_000 && { limit, window_seconds: windowMs / 1000 },
    burst && { burst },
    period && { period },
  );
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
          enum: Object.keys(PERIODS_PT),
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
  const refuse: Contract['refuse'] = (refusal) => ({ body: { detail: detailOf(refusal, write(refusal)) } });
  if (typeof message !== 'function') byTermsAlone.add(refuse);
  return {
    jitter: readFlag(jitter, 'scopedContract(): jitter'),
    headers: xRateLimitHeaders(isBetter),
    refuse,
    openApi: { headers: describeXRateLimit("the address's budget"), body: BODY_SCHEMA },
  };
}
