import { NOBODY } from '../../limiter/store.js';
import type { Budget, Hit } from '../../meters/hit.js';
import { periodName } from '../bucket-names.js';

const FORMAT_VERSION = 1;
const KINDS = ['c', 'o', 'b', 'r', 'q', 't', 'l', 'n', 's'] as const;
type Kind = (typeof KINDS)[number];
const METER_KINDS = { quota: 'q', bucket: 't', concurrency: 'l' } as const;

/**
 * The names of our keys: `<prefix>:<version>:<kind>:{<subject>}:<budget>[:<partition>][:<period>]`.
 * The braces put all keys of a subject in one Cluster slot, and spread subjects over all slots.
 */
export class Keys {
  private readonly root: string;
  /** What comes before the subject. Each piece that a name is joined from costs time when it is sent. */
  private readonly heads: Record<Kind, string>;

  constructor(prefix: string) {
    this.root = `${prefix}:${FORMAT_VERSION}:`;
    const heads = KINDS.map((kind) => [kind, [this.root, kind, ':{'].join('')]);
    this.heads = Object.fromEntries(heads) as Record<Kind, string>;
  }

  counter(hit: Hit): string {
    const { meter } = hit.budget;
    if (meter === undefined) return this.ofBucket('c', hit);
    const key = this.ofBucket(METER_KINDS[meter], hit);
    return meter === 'quota' ? `${key}:${periodName(hit.period!)}` : key;
  }

  /** Holds what one call of a process did to quotas. */
  note(subject: string, writer: string, lane: number): string {
    return `${this.heads.n}${subject}}:@${writer}:${lane}`;
  }

  get switches(): string {
    return `${this.heads.s}${NOBODY}}:@switches`;
  }

  /** Holds when the bucket was last emptied. */
  reset(hit: Hit): string {
    return this.ofBucket('r', hit);
  }

  override(budget: Budget, subject: string): string {
    return `${this.heads.o}${subject}}:${budget.id}`;
  }

  ban(hit: Hit): string {
    return this.ofBucket('b', hit, hit.budget.ban?.perBucket ? hit.partition : '');
  }

  /** A key for a self-test to use. */
  probe(subject: string, partition = ''): string {
    return `${this.heads.c}${subject}}:@probe:${partition}`;
  }

  /** The policy that a key of a counter, a page or a ban belongs to. */
  policyOf(key: string): string {
    return decodeURIComponent(/}:([^:@#]*)[^}]*$/.exec(key)?.[1] ?? '');
  }

  /** A SCAN pattern for all of our keys, behind the `keyPrefix` that ioredis puts on keys but not on patterns. */
  pattern(keyPrefix: string): string {
    return `${(keyPrefix + this.root).replace(/[*?[\]\\]/g, '\\$&')}[${KINDS.join('')}]:{*`;
  }

  private ofBucket(kind: Kind, hit: Hit, partition = hit.partition): string {
    const key = `${this.heads[kind]}${hit.subject}}:${hit.budget.id}`;
    return partition === '' ? key : `${key}:${partition}`;
  }
}
