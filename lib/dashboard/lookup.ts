import { BadRequestException } from '@nestjs/common';
import type { RateLimiter } from '../index.js';
import { addressOf, Changes } from './changes.js';
import { inBatches, Reader } from './reading.js';
import { standingOf } from './standing.js';

const HASH = /^[\w-]{22}$/;

/**
 * Where a client stands with each policy that could count it. `typed` is an IP address, an id, or a hash from a log.
 * `as` says which it is, for an id that looks like a hash.
 */
export async function lookUp(limiter: RateLimiter, typed: unknown, as?: 'id' | 'subject'): Promise<object> {
  const text = typeof typed === 'string' ? typed.trim() : '';
  if (text === '') throw new BadRequestException('Enter an IP address, an id, or a hash from a log.');
  const address = addressOf(text)?.toString();
  const isAddress = address !== undefined;
  const isHash = HASH.test(text) && as !== 'id';

  const reader = await Reader.of(limiter);
  // This comes first, because it also brings the plan windows in `policies()` up to date.
  const state = await reader.read(() => limiter.state());
  const policies = limiter.policies().filter(({ by }) => (by === 'ip') === isAddress);
  const budgets = await inBatches(policies, async (policy) => {
    const subject = isHash ? text : limiter.subjectOf(policy.name, text);
    return { policy, subject, standing: await reader.read(() => standingOf(limiter, policy, subject)) };
  });
  // The subject of an IPv6 address is its network, but the single address may be blocked too.
  const subjects = new Set([...budgets.map(({ subject }) => subject), ...(isAddress ? [address] : [])]);
  const changes = new Changes(state.value);
  return {
    kind: isAddress ? 'ip' : isHash ? 'hash' : 'id',
    budgets,
    stateError: state.error,
    changes: [...new Set([...subjects].flatMap((subject) => changes.of(subject)))],
  };
}
