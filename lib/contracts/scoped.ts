import type { Language } from '../core/duration-words.js';
import { atOnce } from '../core/maybe-promise.js';
import { invalid, quoteAll, readChoice, readFlag, readOptions } from '../core/validation.js';
import type { Decision } from '../limiter/decision.js';
import { meterOf } from '../meters/meters.js';
import { PERIOD_NAMES } from '../meters/quota/rules.js';
import type { Contract, Refusal } from './contract.js';
import { endOfWaitIn, largestCostIn, limitIn } from './phrases.js';
import { isLongWait, type RepeatingRefuse } from './respond.js';
import { describeXRateLimit, xRateLimitHeaders, type RankOf } from './x-rate-limit.js';

export interface ScopedContractOptions {
  /** The language of `detail.message`, or a function that writes it. Default: `'pt'`. */
  message?: 'pt' | 'en' | ((refusal: Refusal) => string);
  /** The policy whose budget the headers show wherever it applies. Default: the IP limit. */
  shows?: string;
  /** Adds a random delay to the `Retry-After` of a 429. Default: false. */
  jitter?: boolean;
}

const scopeOf = ({ by, policy }: Decision): string => (by === 'key' ? policy : by === 'ip' ? 'ip' : 'token');

const nameCaller = ({ by, policy }: Decision, origin: string): string =>
  by === 'key' ? policy : by === 'ip' ? origin : 'Token';

const WORDS = {
  pt: {
    origin: 'Origem',
    outage: 'Servico temporariamente indisponivel.',
    wait: (seconds: number) => `Aguarde ${seconds}s antes de retentar.`,
    blocked: 'esta sob bloqueio.',
    hopeless: 'Esperar nao resolve.',
    exceeded: (limit: string) => `excedeu o limite de ${limit}.`,
    tooLarge: (cost: string, most: string) => `pediu ${cost}, acima do limite de ${most}.`,
  },
  en: {
    origin: 'Origin',
    outage: 'Service temporarily unavailable.',
    wait: (seconds: number) => `Wait ${seconds}s before retrying.`,
    blocked: 'is blocked.',
    hopeless: 'Waiting will not help.',
    exceeded: (limit: string) => `exceeded the limit of ${limit}.`,
    tooLarge: (cost: string, most: string) => `asked for ${cost}, above the limit of ${most}.`,
  },
};

function adviceIn(language: Language, refusal: Refusal): string {
  if (refusal.kind !== 'outage' && !refusal.waitHelps) return WORDS[language].hopeless;
  return isLongWait(refusal)
    ? endOfWaitIn(language, refusal)
    : WORDS[language].wait(refusal.retryAfterSeconds);
}

function causeIn(language: Language, refusal: Refusal): string {
  const words = WORDS[language];
  if (refusal.kind === 'outage') return words.outage;
  const { decision } = refusal;
  const caller = nameCaller(decision, words.origin);
  if (decision.blocked) return `${caller} ${words.blocked}`;
  if (refusal.waitHelps) return `${caller} ${words.exceeded(limitIn(language, decision))}`;
  return `${caller} ${words.tooLarge(`${decision.cost}`, largestCostIn(language, decision))}`;
}

const messageIn = (language: Language, refusal: Refusal): string =>
  `${causeIn(language, refusal)} ${adviceIn(language, refusal)}`;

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
  return Object.assign(
    detail,
    meter.details(decision),
    decision.unit && { unit: decision.unit },
    refusal.waitHelps || { cost: decision.cost, retryable: false },
  );
}

/** The budget of the policy that the contract `shows`, or else the IP limit, even when the token has less left. */
const rankFor =
  (shows: string | undefined): RankOf =>
  ({ policy, by }) =>
    policy === shows ? 2 : by === 'ip' ? 1 : 0;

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
        unit: { type: 'string', description: 'What the limit counts, if not requests.' },
        retryable: { type: 'boolean', description: 'False if no wait will help.' },
        cost: { type: 'integer', description: 'What the request asked for, if no wait will help.' },
        burst: { type: 'integer', description: 'The capacity of a token bucket.' },
        period: {
          type: 'string',
          enum: Object.keys(PERIOD_NAMES),
          description: 'The period of a calendar quota.',
        },
        concurrent: { type: 'boolean', description: 'True if `limit` is a concurrency limit.' },
        window_seconds: { type: 'number', description: 'The window, if it is not a minute.' },
      },
    },
  },
};

/** The default contract: `X-RateLimit` headers for the IP limit, and a `detail` that says which limit was exceeded. */
export function scopedContract(options: ScopedContractOptions = {}): Contract {
  const {
    message = 'pt',
    shows,
    jitter = false,
  } = readOptions(options, 'scopedContract()', ['message', 'shows', 'jitter']);
  const language =
    typeof message === 'function'
      ? undefined
      : readChoice(message, 'scopedContract(): message (unless it is a function)', ['pt', 'en']);
  const write = typeof message === 'function' ? message : (refusal: Refusal) => messageIn(language!, refusal);
  const refuse: RepeatingRefuse = (refusal) => ({
    body: { detail: detailOf(refusal, atOnce(write(refusal), 'message', 'a text')) },
  });
  refuse.repeats = typeof message !== 'function';
  return {
    jitter: readFlag(jitter, 'scopedContract(): jitter'),
    headers: xRateLimitHeaders(rankFor(shows)),
    checkPolicies(names) {
      if (shows !== undefined && !names.includes(shows))
        throw invalid('scopedContract(): shows', `one of the policies ${quoteAll(names)}`, shows);
    },
    refuse,
    openApi: {
      headers: describeXRateLimit(shows ? `policy \`${shows}\`` : "the IP address's budget"),
      body: BODY_SCHEMA,
    },
  };
}
