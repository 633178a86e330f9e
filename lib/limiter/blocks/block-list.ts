import { IpRanges, readIpRange } from '../../caller/ip-ranges.js';
import type { Clock } from '../../core/clock.js';
import type { Policy } from '../../policy/policy.js';
import type { StoredBlock } from '../store.js';

/** The target of a block: a range in the form that `readIpRange` returns, or a subject of a policy. */
export type Blocked = { readonly ip: string } | { readonly policy: Policy; readonly subject: string };

export interface Block extends StoredBlock {
  readonly target: Blocked;
}

/** Neither a range nor a policy's id has a space. */
export const blockNameOf = (target: Blocked): string =>
  'ip' in target ? target.ip : `${target.policy.id} ${target.subject}`;

const lengthOf = (range: string): number => Number(range.split('/')[1] ?? 32);

const endOf = ({ untilMs }: StoredBlock): number => untilMs ?? Infinity;

export const lastToEnd = <T extends StoredBlock>(one: T, other: T): T =>
  endOf(other) > endOf(one) ? other : one;

/** The blocks as this process knows them. */
export class BlockList {
  /** Expired blocks count here. */
  isEmpty = true;
  /** The policies that have blocked subjects. */
  policies: readonly Policy[] = [];
  private readonly byName = new Map<string, Block>();
  private readonly ranges = new IpRanges<Block>(lastToEnd);
  private readonly bySubject = new Map<Policy, Map<string, Block>>();

  constructor(
    private readonly declared: ReadonlyMap<string, Policy>,
    private readonly clock: Clock,
  ) {}

  get size(): number {
    return this.byName.size;
  }

  names(): Iterable<string> {
    return this.byName.keys();
  }

  /** It may have expired. */
  named(name: string): Block | undefined {
    return this.byName.get(name);
  }

  /** Whether a block of that name exists and has not expired. */
  has(name: string): boolean {
    const block = this.byName.get(name);
    return block !== undefined && this.holds(block);
  }

  /** A block that covers all of `target`. */
  covering(target: Blocked): Block | undefined {
    if ('policy' in target) return this.ofSubject(target.policy, target.subject);
    const block = this.ofAddress(target.ip.split('/')[0]!);
    return block && lengthOf(blockNameOf(block.target)) <= lengthOf(target.ip) ? block : undefined;
  }

  inForce(): Block[] {
    return [...this.byName.values()].filter((block) => this.holds(block));
  }

  /** The block of an IP address, as `IpRanges.find` takes it. */
  ofAddress(subject: string, full?: string): Block | undefined {
    const block = this.ranges.find(subject, full);
    return block !== undefined && this.holds(block) ? block : undefined;
  }

  /** The block of a policy's subject. A user or a bearer value is the same under every policy that counts by it. */
  ofSubject({ by, declaredName }: Policy, subject: string): Block | undefined {
    let found = by === 'ip' ? this.ofAddress(subject) : undefined;
    for (const policy of this.policies) {
      if (by === 'key' ? policy.name !== declaredName : policy.by !== by) continue;
      const block = this.bySubject.get(policy)!.get(subject);
      if (block !== undefined && this.holds(block)) found = lastToEnd(found ?? block, block);
    }
    return found;
  }

  /** Sets a block or removes it. A name that this app does not know, as for a removed policy, is ignored. */
  set(name: string, stored: StoredBlock | undefined): void {
    const target = this.byName.get(name)?.target ?? this.targetOf(name);
    if (target === undefined) return;
    const block = stored && { target, untilMs: stored.untilMs, note: stored.note };
    if (block === undefined) this.byName.delete(name);
    else this.byName.set(name, block);
    this.isEmpty = this.byName.size === 0;
    if ('ip' in target) this.ranges.set(target.ip, block);
    else this.setSubject(target.policy, target.subject, block);
  }

  dropExpired(): void {
    for (const [name, block] of this.byName) if (!this.holds(block)) this.set(name, undefined);
  }

  private holds(block: StoredBlock): boolean {
    return block.untilMs === undefined || block.untilMs > this.clock.now();
  }

  private setSubject(policy: Policy, subject: string, block: Block | undefined): void {
    const subjects = this.bySubject.get(policy) ?? new Map<string, Block>();
    if (block === undefined) subjects.delete(subject);
    else subjects.set(subject, block);
    if (subjects.size === 0) this.bySubject.delete(policy);
    else this.bySubject.set(policy, subjects);
    this.policies = [...this.bySubject.keys()];
  }

  private targetOf(name: string): Blocked | undefined {
    const [first, subject] = name.split(' ') as [string, string?];
    if (subject !== undefined) {
      const policy = [...this.declared.values()].find(({ id }) => id === first);
      return policy && { policy, subject };
    }
    try {
      return { ip: readIpRange(first, 'A block', 128) };
    } catch {
      return undefined;
    }
  }
}
