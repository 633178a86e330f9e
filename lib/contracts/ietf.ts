import { durationInWords } from '../core/duration-words.js';
import { minutes, seconds } from '../core/durations.js';
import { readFlag, readOptions } from '../core/validation.js';
import type { Contract, Refusal } from './contract.js';
import { withIetfFields, type IetfFieldsOptions } from './ietf-fields.js';
import { endOfWaitIn, largestCostIn, limitIn } from './phrases.js';
import { isLongWait } from './respond.js';

export interface IetfContractOptions extends IetfFieldsOptions {
  /** Adds a random delay to the `Retry-After` of a 429. Default: true. */
  jitter?: boolean;
}

const REGISTRY = 'https://iana.org/assignments/http-problem-types#';

const PROBLEMS = {
  quota: { type: `${REGISTRY}quota-exceeded`, title: 'Quota Exceeded' },
  ban: { type: `${REGISTRY}abnormal-usage-detected`, title: 'Abnormal Usage Detected' },
  outage: { type: `${REGISTRY}temporary-reduced-capacity`, title: 'Temporary Reduced Capacity' },
};

function causeOf(refusal: Refusal): string {
  if (refusal.kind === 'outage') return 'The service cannot take this request now.';
  const { decision } = refusal;
  if (decision.blocked) return 'This client is blocked.';
  if (!refusal.waitHelps)
    return `The request costs ${decision.cost}, above the limit of ${largestCostIn('en', decision)}.`;
  if (refusal.kind === 'ban') return 'This client is temporarily banned for sending too many requests.';
  return `The limit of ${limitIn('en', decision)} was exceeded.`;
}

/** A wait of more than two minutes is rounded up to whole minutes. `Retry-After` has the exact one. */
function adviceOn(refusal: Refusal): string {
  if (refusal.kind !== 'outage' && !refusal.waitHelps) return 'Waiting will not help.';
  if (isLongWait(refusal)) return endOfWaitIn('en', refusal);
  const wait = refusal.retryAfterSeconds;
  return `Retry in ${durationInWords(wait > 120 ? minutes(Math.ceil(wait / 60)) : seconds(wait), 'en')}.`;
}

function problemOf(refusal: Refusal): object {
  const { type, title } = PROBLEMS[refusal.kind];
  return {
    type,
    title,
    status: refusal.status,
    detail: `${causeOf(refusal)} ${adviceOn(refusal)}`,
    'violated-policies': refusal.kind === 'outage' ? [] : refusal.violated.map(({ policy }) => policy),
  };
}

const BODY_SCHEMA = {
  type: 'object',
  required: ['type', 'title', 'status', 'detail', 'violated-policies'],
  properties: {
    type: { type: 'string', enum: Object.values(PROBLEMS).map(({ type }) => type) },
    title: { type: 'string' },
    status: { type: 'integer', enum: [429, 503] },
    detail: { type: 'string' },
    'violated-policies': { type: 'array', items: { type: 'string' } },
  },
};

/** The `RateLimit` headers of the IETF draft, and RFC 9457 problem details. */
export function ietfContract(options: IetfContractOptions = {}): Contract {
  const { jitter = true, ...fields } = readOptions(options, 'ietfContract()', ['draft', 'pk', 'jitter']);
  const problems: Contract = {
    jitter: readFlag(jitter, 'ietfContract(): jitter'),
    headers: () => ({}),
    refuse: (refusal) => ({
      body: problemOf(refusal),
      headers: { 'Content-Type': 'application/problem+json' },
    }),
    openApi: { headers: {}, body: BODY_SCHEMA },
  };
  return withIetfFields(problems, fields);
}
