import type { PolicyDescription, RateLimiter, Traffic } from '../index.js';
import { Changes, type Change } from './changes.js';
import { inBatches, Reader } from './reading.js';

/** Each route may have a budget of its own, and each budget's traffic is a call to the store. */
const PAGE_SIZE = 20;

/** An IP block applies under every policy. */
const appliesTo = ({ name, route }: PolicyDescription, change: Change): boolean =>
  change.ip !== undefined || (change.policy === name && (change.kind === 'blocks' || change.route === route));

function withChanges({ top, histogram }: Traffic, policy: PolicyDescription, changes: Changes): object {
  const changesOf = (subject: string): Change[] => changes.of(subject).filter((it) => appliesTo(policy, it));
  return { histogram, top: top.map((client) => ({ ...client, changes: changesOf(client.subject) })) };
}

/** Everything that the page shows, with one page of the policies. */
export async function overviewOf(limiter: RateLimiter, wantedPage: number): Promise<object> {
  const reader = await Reader.of(limiter);
  const state = await reader.read(() => limiter.state());
  const changes = new Changes(state.value);
  const all = limiter.policies();
  const pages = Math.max(1, Math.ceil(all.length / PAGE_SIZE));
  const page = Math.min(wantedPage, pages - 1);
  const policies = await inBatches(all.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE), async (policy) => ({
    policy,
    traffic: await reader.read(async () =>
      withChanges(await limiter.traffic(policy.name, { route: policy.route }), policy, changes),
    ),
  }));
  return {
    nowMs: Date.now(),
    store: reader.store,
    stateError: state.error,
    enforcement: state.value?.enforcement,
    maintenance: state.value?.maintenance,
    changes: changes.listed,
    totalChanges: changes.total,
    policies,
    page,
    pages,
  };
}
