import type { Cluster, Redis } from 'ioredis';
import type { StoreHost } from '../../limiter/store.js';
import type { Servers } from '../../meters/quota/restorer.js';
import { DESCRIBE_SERVER } from './scripts.generated.js';

/** Keeps what each shard's server says of itself, and reports what puts counts at risk. */
export class ServerWatch implements Servers {
  private readonly histories = new Map<string, number>();
  /** What tells each shard's server from another, and from itself after a restart. */
  private readonly identities = new Map<string, string>();
  private changes = 0;
  private hasWarned = false;

  constructor(
    private readonly shardOf: (subject: string) => string,
    readonly whenConnected: Servers['whenConnected'],
    private readonly host: StoreHost,
  ) {}

  visitOf(subject: string): string {
    return `${this.shardOf(subject)}#${this.changes}`;
  }

  historyOf(subject: string): number {
    return this.histories.get(this.shardOf(subject)) ?? 0;
  }

  noteHistory(subject: string, history: number): void {
    this.histories.set(this.shardOf(subject), history);
  }

  /** Called when calls may reach a server before `meet` has asked it. */
  doubt(): void {
    this.changes++;
  }

  /** Asks the server of a subject's `key` over a new connection. `address` is that of a Sentinel's primary. */
  async meet(client: Redis | Cluster, subject: string, key: string, address = ''): Promise<void> {
    const [history, run, policy] = (await client.eval(DESCRIBE_SERVER, 1, key)) as [number, number, string];
    const [shard, identity] = [this.shardOf(subject), `${address} ${run}`];
    const before = this.identities.get(shard) ?? identity;
    this.identities.set(shard, identity);
    this.histories.set(shard, history);
    if (before !== identity || run === 0) this.doubt();
    if (before !== identity) {
      const cause =
        address === ''
          ? `${shard || 'the server'} has been restarted or replaced, and`
          : `the primary is now ${address}, which`;
      this.host.countsAtRisk?.(`${cause} may lack the last hits of the one before`);
    }
    if (policy !== '' && policy !== 'noeviction') this.warnOfEviction(policy);
  }

  private warnOfEviction(policy: string): void {
    if (this.hasWarned) return;
    this.hasWarned = true;
    this.host.logWarning?.(
      `Redis has the maxmemory-policy '${policy}', so when it is full it can evict quotas, bans and overrides. ` +
        "Only a quota that a running process remembers is put back. Set the policy to 'noeviction', " +
        'or give the limiter a Redis of its own.',
    );
  }
}
