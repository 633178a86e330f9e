import { serializeItem } from 'structured-headers';
import { digest } from '../core/digest.js';
import { memoize } from '../core/memoize.js';
import { configError, quoteAll, readChoice, readFlag, readOptions } from '../core/validation.js';
import type { Decision } from '../limiter/decision.js';
import { sizeOf } from '../meters/hit.js';
import { meterOf } from '../meters/meters.js';
import type { Contract } from './contract.js';

export interface IetfFieldsOptions {
  /** The version of draft-ietf-httpapi-ratelimit-headers. Default: 11. */
  draft?: 11 | 12 | `${11 | 12}`;
  /** Adds `pk`, an opaque partition key: a hash of the policy and the client. Default: false. */
  pk?: boolean;
}

/** RFC 9651 integers have at most fifteen digits. */
const integer = (value: number): number => Math.min(value, 999_999_999_999_999);

const wholeSeconds = (ms: number): number => Math.ceil(ms / 1000);

/** The units in the draft's registry that apply to a window. `qu` allows only registered units. */
const REGISTERED_UNITS = ['requests', 'content-bytes'];

/** Any other unit goes in a parameter with a vendor prefix, as the draft allows. */
function unitParameter(unit: string): string {
  const registered = REGISTERED_UNITS.find((name) => name === unit.toLowerCase());
  return `;${registered ? 'qu' : 'nsrl-unit'}=${serializeItem(registered ?? unit)}`;
}

/** Adds the `RateLimit-Policy` and `RateLimit` fields to any contract. */
export function withIetfFields(contract: Contract, options: IetfFieldsOptions = {}): Contract {
  const { draft = 11, pk = false } = readOptions(options, 'withIetfFields()', ['draft', 'pk']);
  const isDraft12 = readChoice(draft, 'The IETF draft', ['11', '12']) === '12';
  const hasPk = readFlag(pk, 'The IETF option pk');
  const [available, window] = isDraft12 ? ['a', 'w'] : ['r', 't'];

  /** Names and units come from the configuration, so there are few. Integers are written as they are. */
  const quoted = memoize((text) => serializeItem(text));
  const parameterOf = memoize(unitParameter);

  function itemsOf(decision: Decision): [policy: string, state: string] {
    const { unit, cost } = decision;
    const name = quoted(decision.policy);
    const refillMs = meterOf(decision).refillMs(decision);
    let policy = `${name};q=${integer(sizeOf(decision.limit, decision.burst))}`;
    let state = `${name};${available}=${integer(decision.remaining)}`;
    if (refillMs === undefined) policy += ';qu="concurrent-requests"';
    else {
      if (unit !== undefined) policy += parameterOf(unit);
      policy += `;w=${integer(wholeSeconds(refillMs))}`;
      state += `;${window}=${integer(wholeSeconds(decision.resetMs))}`;
    }
    if (hasPk) {
      const key = serializeItem(
        Buffer.from(digest(`${decision.policy} ${decision.subject}`, 16), 'base64url'),
      );
      policy += `;pk=${key}`;
      state += `;pk=${key}`;
    }
    if (isDraft12 && cost !== 1) state += `;c=${integer(cost)}`;
    return [policy, state];
  }

  return {
    jitter: contract.jitter,
    checkPolicies(names) {
      contract.checkPolicies?.(names);
      const same = (one: string, other: string): boolean =>
        one !== other && one.toLowerCase() === other.toLowerCase();
      const twins = isDraft12 ? names.filter((name) => names.some((other) => same(name, other))) : [];
      if (twins.length === 0) return;
      throw configError(
        'RL_INVALID_OPTION',
        `The policies ${quoteAll(twins)} have one name to IETF draft 12, which ignores letter case. Rename one.`,
      );
    },
    refuse: (refusal) => contract.refuse(refusal),
    headers(decisions) {
      let policies = '';
      let states = '';
      for (const decision of decisions) {
        const [policy, state] = itemsOf(decision);
        policies += policies === '' ? policy : `, ${policy}`;
        states += states === '' ? state : `, ${state}`;
      }
      return Object.assign({}, contract.headers(decisions), {
        'RateLimit-Policy': policies,
        RateLimit: states,
      });
    },
    openApi: {
      body: contract.openApi?.body ?? { type: 'object' },
      headers: {
        ...contract.openApi?.headers,
        'RateLimit-Policy': {
          type: 'string',
          description: 'Each policy that applied, with its quota `q` and its window `w` in seconds.',
        },
        RateLimit: {
          type: 'string',
          description: `For each policy, what is available (\`${available}\`) for the next \`${window}\` seconds.`,
        },
      },
    },
  };
}
