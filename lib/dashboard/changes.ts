import { isIP } from 'node:net';
import ipaddr from 'ipaddr.js';
import type { BlockEntry, RateLimitState } from '../index.js';

const KINDS = ['limits', 'blocks', 'overrides', 'bans'] as const;

/** An entry of any list of `state()`. */
export type Change = BlockEntry & { readonly kind: (typeof KINDS)[number]; readonly route?: string };

/** A store may hold tens of thousands. The page gets this many of each kind, and finds the rest by their client. */
const MAX_LISTED = 100;

type Range = ReturnType<typeof ipaddr.parseCIDR>;

/** ipaddr.js alone would take an id such as `42` for an IP address. */
export const addressOf = (text: string): Range[0] | undefined =>
  isIP(text) && ipaddr.isValid(text) ? ipaddr.process(text) : undefined;

/** Everything that differs from the configuration, indexed by client. */
export class Changes {
  private readonly bySubject = new Map<string, Change[]>();
  private readonly ranges: [Range, Change][] = [];
  readonly listed: Change[] = [];
  readonly total: number = 0;

  constructor(state: RateLimitState | undefined) {
    for (const kind of KINDS) {
      const changes: Change[] = (state?.[kind] ?? []).map((entry) => ({ ...entry, kind }));
      for (const change of changes) this.index(change);
      this.listed.push(...changes.slice(0, MAX_LISTED));
      this.total += changes.length;
    }
  }

  /** Those that name the subject, and the blocked ranges that contain it. */
  of(subject: string): Change[] {
    const own = this.bySubject.get(subject) ?? [];
    const address = addressOf(subject);
    if (address === undefined) return own;
    const around = this.ranges.filter(
      ([range]) => range[0].kind() === address.kind() && address.match(range),
    );
    return [...own, ...around.map(([, change]) => change)];
  }

  private index(change: Change): void {
    const name = change.ip ?? change.subject;
    if (name?.includes('/')) this.ranges.push([ipaddr.parseCIDR(name), change]);
    else if (name !== undefined) this.bySubject.set(name, [...(this.bySubject.get(name) ?? []), change]);
  }
}
