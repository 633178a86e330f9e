import { performance } from 'node:perf_hooks';
import type { Cluster, Redis } from 'ioredis';
import { coded } from '../../core/codes.js';
import type { StoreHost } from '../../limiter/store.js';
import { DESCRIBE_SERVER } from './scripts.generated.js';
import { isRedirect } from './self-test.js';

const WARNING_INTERVAL_MS = 60_000;

const ON_EVICTION =
  'when it is full it can evict quotas, bans and overrides. Only a quota that a running process ' +
  'remembers is restored.';

/** The server's run and its eviction policy. Each is empty if a script may not ask for it. */
async function describe(client: Redis | Cluster, key: string): Promise<[run: string, policy: string]> {
  try {
    return (await client.eval(DESCRIBE_SERVER, 1, key)) as [string, string];
  } catch (error) {
    if ((error as Error).name !== 'ReplyError' || isRedirect(error)) throw error;
    return ['', ''];
  }
}

/** Keeps what each shard's server says of itself, and reports what puts counts at risk. */
export class ServerWatch {
  /** What tells each shard's server from another, and from itself after a restart. */
  private readonly identities = new Map<string, string>();
  private hasAskedDirectly = false;
  private hasWarned = false;
  private warnedOfLossAt = -Infinity;

  constructor(
    private readonly shardOf: (subject: string) => string,
    private readonly host: StoreHost,
  ) {}

  /** Asks the server of a subject's `key` over a new connection. `address` is that of a Sentinel's primary. */
  async meet(client: Redis | Cluster, subject: string, key: string, address = ''): Promise<void> {
    const [run, policy] = await describe(client, key);
    const [shard, identity] = [this.shardOf(subject), `${address} ${run}`];
    const before = this.identities.get(shard) ?? identity;
    this.identities.set(shard, identity);
    if (before !== identity) {
      const cause =
        address === ''
          ? `${shard || 'the server'} has been restarted or replaced, and`
          : `the primary is now ${address}, which`;
      this.host.countsAtRisk?.(`${cause} may lack the last hits of the one before`);
    }
    if (policy !== '') this.checkEviction(policy);
    else if (!this.hasAskedDirectly) this.checkEviction(await this.askDirectly(client));
  }

  /** Reports each restored count as an event, and now and then in the log. */
  reportRestored(policy: string): void {
    const cause = `Redis had lost a count of policy '${policy}', which is restored as this process last saw it`;
    this.host.countsAtRisk?.(cause);
    if (performance.now() - this.warnedOfLossAt < WARNING_INTERVAL_MS) return;
    this.warnedOfLossAt = performance.now();
    this.host.logWarning?.(
      coded(
        'RL_REDIS_DATA_LOST',
        `${cause}. Counts that no running process remembers have been reset. Check Redis for restarts, ` +
          'failovers and evictions.',
      ),
    );
  }

  /** Redis Enterprise keeps INFO from scripts only. This is tried once, since some proxies hang up on it. */
  private async askDirectly(client: Redis | Cluster): Promise<string | undefined> {
    this.hasAskedDirectly = true;
    const text = await client.info('memory').catch(() => '');
    return /^maxmemory_policy:([\w-]+)/m.exec(text)?.[1];
  }

  private checkEviction(policy: string | undefined): void {
    if (this.hasWarned || policy === 'noeviction') return;
    this.hasWarned = true;
    this.host.logWarning?.(
      policy === undefined
        ? coded(
            'RL_REDIS_EVICTION',
            `The maxmemory-policy of Redis could not be read with INFO. Unless it is 'noeviction', ${ON_EVICTION} ` +
              'Check the policy, or allow INFO so that the limiter can.',
          )
        : coded(
            'RL_REDIS_EVICTION',
            `Redis has the maxmemory-policy '${policy}', so ${ON_EVICTION} ` +
              "Set the policy to 'noeviction', or give the limiter a Redis of its own.",
          ),
    );
  }
}
