import type { Hit, Outcome } from '../../meters/hit.js';
import type { Access, Change, RedisMeter } from '../../meters/on-redis/meter.js';
import type { RedisMeters } from '../../meters/on-redis/meters.js';
import type { KeyIndex } from './key-index.js';
import type { Keys } from './keys.js';

/** As scripts/batch.lua and decide.lua describe it. */
export type Reply = readonly (number | number[] | Buffer)[];

/** One step of the script, and whoever waits for it. */
export interface Operation {
  /** Adds the buckets that it touches under that algorithm, in the order in which the script meets them. */
  addAccesses(meter: RedisMeter, accesses: Access[]): void;
  addKeys(keys: string[]): void;
  /** As JSON. */
  step(): string;
  /** Whether the two have the same step, on whatever keys. */
  isLike(other: Operation): boolean;
  /** Reads its part of the reply, and returns where the next part starts. */
  receive(reply: Reply, at: number, stamp: number): number;
  reject(error: unknown): void;
}

/** The place of the first step in the script's list, counted from 1 as Lua does. */
const FIRST_STEP = 3;

/** Adds the batch's keys to `keys`, and returns the JSON of its steps. One that is like an earlier one is its place. */
export function encode(batch: readonly Operation[], keys: string[]): string {
  const distinct: number[] = [];
  let steps = '';
  batch.forEach((operation, place) => {
    operation.addKeys(keys);
    const known = distinct.find((earlier) => operation.isLike(batch[earlier]!));
    if (known === undefined) distinct.push(place);
    steps += `,${known === undefined ? operation.step() : FIRST_STEP + known}`;
  });
  return steps;
}

/** A hit as the Lua has it, in JSON. Each property costs Redis time, so those that are false are left out. */
export function describeHit(hit: Hit, meter: RedisMeter): string {
  const { budget, limit, cost } = hit;
  let json = `{"module":"${meter.module}","limit":${limit},"cost":${cost},"windowMs":${budget.windowMs}`;
  if (hit.shadow) json += ',"shadow":true';
  if (hit.ignoresOverride) json += ',"ignoresOverride":true';
  if (budget.ban !== undefined) json += `,"ban":${JSON.stringify(budget.ban)}`;
  if (meter.termsOf !== undefined) json += `,${JSON.stringify(meter.termsOf(hit)).slice(1, -1)}`;
  return `${json}}`;
}

const hasSameTerms = (one: Hit, other: Hit): boolean =>
  one.budget === other.budget &&
  one.limit === other.limit &&
  one.cost === other.cost &&
  one.burst === other.burst &&
  one.shadow === other.shadow &&
  one.ignoresOverride === other.ignoresOverride;

/** A take spends, if it can. */
export type Intent = 'spend' | 'peek';

const NO_MARKS: readonly number[] = [];

/** A take or a peek. */
export class Decide implements Operation {
  constructor(
    private readonly intent: Intent,
    private readonly hits: readonly Hit[],
    private readonly keys: Keys,
    private readonly meters: RedisMeters,
    private readonly index: KeyIndex,
    private readonly resolve: (outcomes: Outcome[]) => void,
    private readonly fail: (error: unknown) => void,
  ) {
    if (intent === 'spend') for (const hit of hits) meters.of(hit).asked?.(hit);
  }

  addAccesses(meter: RedisMeter, accesses: Access[]): void {
    for (const hit of this.hits) {
      if (this.meters.of(hit) !== meter) continue;
      accesses.push({ hit, units: this.intent === 'spend' ? hit.cost : undefined });
    }
  }

  addKeys(keys: string[]): void {
    const names = this.keys;
    for (const hit of this.hits) {
      const { budget, subject } = hit;
      keys.push(names.counter(this.meters.of(hit).kind, hit), names.override(budget, subject));
      if (budget.ban !== undefined) keys.push(names.ban(hit));
      if (budget.ban?.perBucket) keys.push(names.reset(hit));
    }
  }

  step(): string {
    let json = `["${this.intent}"`;
    for (const hit of this.hits) json += `,${describeHit(hit, this.meters.of(hit))}`;
    return `${json}]`;
  }

  isLike(other: Operation): boolean {
    return (
      other instanceof Decide &&
      other.intent === this.intent &&
      other.hits.length === this.hits.length &&
      other.hits.every((hit, at) => hasSameTerms(hit, this.hits[at]!))
    );
  }

  receive(reply: Reply, at: number, stamp: number): number {
    const numbers = reply as readonly number[];
    const outcomes = this.hits.map((hit): Outcome => {
      const meter = this.meters.of(hit);
      const hasVerdict = typeof reply[at] !== 'number';
      const verdict = hasVerdict ? (String(reply[at++]) as Outcome['verdict']) : 'admitted';
      const limit = hasVerdict ? numbers[at++]! : hit.limit;
      const overrideLeftMs = hasVerdict ? numbers[at++] || undefined : undefined;
      const retryAfterMs = hasVerdict ? numbers[at++]! : 0;
      const factor = typeof reply[at] === 'number' ? undefined : Number(reply[at++]);
      const remaining = numbers[at++]!;
      const resetMs = numbers[at++]!;
      const date = numbers[at++]!;
      const marks = date !== 0 && meter.markCount ? numbers.slice(at, at + meter.markCount) : NO_MARKS;
      at += marks.length;
      const receipt = this.intent === 'spend' ? meter.receiptOf(hit, date, stamp, marks) : undefined;
      if (verdict === 'newly-banned') this.index.add(this.keys.ban(hit), hit.budget.ban!.forMs);
      return { verdict, limit, overrideLeftMs, factor, remaining, retryAfterMs, resetMs, receipt };
    });
    this.resolve(outcomes);
    return at;
  }

  reject(error: unknown): void {
    if (this.intent === 'spend') for (const hit of this.hits) this.meters.of(hit).lost?.(hit);
    this.fail(error);
  }
}

/** Any other operation. */
export class Apply implements Operation {
  constructor(
    private readonly change: Change,
    private readonly meters: RedisMeters,
    private readonly waiter?: { resolve(answer: unknown): void; reject(error: unknown): void },
  ) {}

  addAccesses(meter: RedisMeter, accesses: Access[]): void {
    const { access } = this.change;
    if (access !== undefined && this.meters.of(access.hit) === meter) accesses.push(access);
  }

  addKeys(keys: string[]): void {
    keys.push(...this.change.keys);
  }

  step(): string {
    const { module, run, args, keys } = this.change;
    return JSON.stringify({ module, run, args, keyCount: keys.length });
  }

  isLike(): boolean {
    return false;
  }

  receive(reply: Reply, at: number): number {
    this.change.receive?.(reply[at]);
    this.waiter?.resolve(reply[at]);
    return at + 1;
  }

  reject(error: unknown): void {
    this.waiter?.reject(error);
  }
}
