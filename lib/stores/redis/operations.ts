import type { Clock } from '../../core/clock.js';
import type { Budget, Hit, Outcome } from '../../meters/hit.js';
import { LOG_HIT_ARGS, METER_CODES, METER_HIT_ARGS, OPCODES, SHAPES, VERDICTS } from './codes.js';
import type { Keys } from './keys.js';
import type { Lease, Leases } from './leases.js';

/** Where and when a hit was counted, and for how much. */
export interface Receipt {
  readonly date: number;
  readonly stamp: number;
  units: number;
}

/** A token bucket's also has the time, and the units in use, refilled and returned, just after the hit. */
export interface BucketReceipt extends Receipt {
  readonly marks: readonly number[];
}

/** Units that an operation may add to a quota. */
export interface QuotaClaim {
  readonly hit: Hit;
  readonly units: number;
}

/** An operation's opcode and arguments, and their text. */
export interface Numbers {
  readonly list: readonly number[];
  readonly text: string;
  /** Their text in a call that has no other operation, with the call's shape. */
  readonly alone: string;
}

function spell(list: readonly number[], lone?: readonly number[]): Numbers {
  const text = list.join();
  return { list, text, alone: lone?.join() ?? `${SHAPES.distinct},${text}` };
}

function isSame(one: readonly number[], other: readonly number[]): boolean {
  for (let at = 0; at < one.length; at++) if (one[at] !== other[at]) return false;
  return one.length === other.length;
}

/** What the operations of one store share. */
export interface Context {
  readonly keys: Keys;
  readonly clock: Clock;
  readonly leases: Leases;
  /** Those of the last decision that began with each budget. Most decisions have the same. */
  readonly lastNumbers: WeakMap<Budget, Numbers>;
}

/** The rest of a quota's period. */
export const leftMsOf = ({ period }: Hit, clock: Clock): number =>
  Math.max(1, Math.ceil(period!.endMs - clock.now()));

export const meterCodeOf = ({ budget: { meter } }: Hit): number =>
  meter === undefined ? 0 : METER_CODES[meter];

/** V8 boxes each number that it reads from a list of doubles, and then that field of every object of the kind. */
const unboxed = Math.trunc;

const isMetered = (hit: Hit): boolean => hit.budget.meter !== undefined;
const isQuota = (hit: Hit): boolean => hit.budget.meter === 'quota';

/** One step of the script, in the layout that `SCRIPT` describes, and whoever waits for it. */
export interface Operation {
  /** Whose keys it names. */
  readonly hits: readonly Pick<Hit, 'subject'>[];
  /** Whether it has `quotaClaims`. */
  readonly claimsQuota?: boolean;
  /** In the order in which the script notes them. */
  quotaClaims?(): QuotaClaim[];
  addKeys(keys: string[]): void;
  /** Operations that return the same object are spelt out once in a call. */
  numbers(): Numbers;
  /** Reads its part of the reply, and returns where the next part starts. */
  receive(reply: readonly number[], at: number, stamp: number): number;
  reject(error: unknown): void;
}

function sharesSubject(batch: readonly Operation[]): boolean {
  const users = new Map<string, Operation>();
  for (const operation of batch) {
    for (const { subject } of operation.hits) {
      if ((users.get(subject) ?? operation) !== operation) return true;
      users.set(subject, operation);
    }
  }
  return false;
}

/** The script's keys, and its list of numbers after the first two. */
export function encode(batch: readonly Operation[], keys: string[]): string {
  for (const operation of batch) operation.addKeys(keys);
  if (batch.length === 1) return batch[0]!.numbers().alone;
  const texts: (string | number)[] = [sharesSubject(batch) ? SHAPES.repeating : SHAPES.distinct];
  const places = new Map<Numbers, number>();
  let next = 4;
  for (const operation of batch) {
    const numbers = operation.numbers();
    const place = places.get(numbers);
    if (place === undefined) places.set(numbers, next);
    texts.push(place === undefined ? numbers.text : -place);
    next += place === undefined ? numbers.list.length : 1;
  }
  return texts.join();
}

/** A take or a peek. */
export class Decide implements Operation {
  readonly claimsQuota: boolean = false;
  private readonly hasMeter: boolean;
  /** For each hit that asks for slots. */
  private readonly leases: (Lease | undefined)[] | undefined = undefined;

  constructor(
    private readonly opcode: number,
    readonly hits: readonly Hit[],
    private readonly context: Context,
    private readonly resolve: (outcomes: Outcome[]) => void,
    private readonly fail: (error: unknown) => void,
  ) {
    this.hasMeter = hits.some(isMetered);
    if (!this.hasMeter || opcode !== OPCODES.take) return;
    this.claimsQuota = hits.some(isQuota);
    this.leases = hits.map((hit) =>
      hit.budget.meter === 'concurrency'
        ? context.leases.ask(hit.subject, context.keys.counter(hit), hit.cost)
        : undefined,
    );
  }

  quotaClaims(): QuotaClaim[] {
    return this.claimsQuota ? this.hits.filter(isQuota).map((hit) => ({ hit, units: hit.cost })) : [];
  }

  addKeys(keys: string[]): void {
    const names = this.context.keys;
    for (const hit of this.hits) {
      const { budget, subject } = hit;
      keys.push(names.counter(hit), names.override(budget, subject));
      if (budget.ban === undefined) continue;
      keys.push(names.ban(hit));
      if (budget.ban.perBucket) keys.push(names.reset(hit));
    }
  }

  numbers(): Numbers {
    const list = [this.opcode, this.hits.length, this.hasMeter ? METER_HIT_ARGS : LOG_HIT_ARGS];
    for (const hit of this.hits) {
      const { budget, limit, cost, shadow } = hit;
      const { windowMs, ban } = budget;
      const keyCount = ban === undefined ? 2 : ban.perBucket ? 4 : 3;
      list.push(limit, cost, windowMs, shadow ? 1 : 0, ban?.afterRefusals ?? 0, ban?.forMs ?? 0, keyCount);
      if (this.hasMeter) list.push(meterCodeOf(hit), this.termOf(hit));
    }
    const { lastNumbers } = this.context;
    const { budget } = this.hits[0]!;
    let numbers = lastNumbers.get(budget);
    if (numbers === undefined || !isSame(numbers.list, list))
      lastNumbers.set(budget, (numbers = spell(list, this.loneNumbers(list))));
    return numbers;
  }

  receive(reply: readonly number[], at: number, stamp: number): number {
    const outcomes = new Array<Outcome>(this.hits.length);
    for (let index = 0; index < outcomes.length; index++) {
      const hit = this.hits[index]!;
      const isPlain = reply[at]! >= 0;
      const start = at;
      at += isPlain ? 3 : 6;
      const remaining = unboxed(reply[at - 3]!);
      const resetMs = unboxed(reply[at - 2]!);
      const date = reply[at - 1]!;
      const units = hit.cost;
      const lease = this.leases?.[index];
      let receipt: unknown;
      if (lease !== undefined) receipt = this.context.leases.answer(lease, units, date);
      else if (date !== 0 && hit.budget.meter === 'bucket') {
        const marks = [reply[at++]!, hit.burst! - remaining, reply[at++]!, reply[at++]!];
        receipt = { date, stamp, units, marks } satisfies BucketReceipt;
      } else if (date !== 0) receipt = { date, stamp, units } satisfies Receipt;
      outcomes[index] = {
        verdict: isPlain ? 'admitted' : VERDICTS[-1 - reply[start]!]!,
        limit: isPlain ? hit.limit : unboxed(reply[start + 1]!),
        remaining,
        retryAfterMs: isPlain ? 0 : unboxed(reply[start + 2]!),
        resetMs,
        receipt,
      };
    }
    this.resolve(outcomes);
    return at;
  }

  reject(error: unknown): void {
    this.leases?.forEach((lease, index) => lease && this.context.leases.fail(lease, this.hits[index]!.cost));
    this.fail(error);
  }

  /** The script has a short way for the take of one hit with no ban, on a sliding log or a quota. */
  private loneNumbers(list: readonly number[]): number[] | undefined {
    const { budget, limit, cost } = this.hits[0]!;
    if (this.opcode !== OPCODES.take || this.hits.length > 1 || budget.ban !== undefined) return undefined;
    if (budget.meter === undefined) return [SHAPES.loneLog, limit, cost, budget.windowMs];
    return budget.meter === 'quota' ? [SHAPES.loneQuota, limit, cost, list.at(-1)!] : undefined;
  }

  private termOf(hit: Hit): number {
    if (isQuota(hit)) return leftMsOf(hit, this.context.clock);
    return hit.budget.meter === 'concurrency' ? this.context.leases.holder : (hit.burst ?? 0);
  }
}

/** The changes that reply a number. The others reply nothing. */
const ANSWERED: readonly number[] = [OPCODES.renew, OPCODES.addUsage];

/** Any operation but a take or a peek. */
export class Change implements Operation {
  constructor(
    readonly hits: Operation['hits'],
    private readonly keys: readonly string[],
    private readonly args: number[],
    private readonly resolve: (answer: number) => void,
    readonly reject: (error: unknown) => void,
    private readonly claim?: QuotaClaim,
  ) {}

  get claimsQuota(): boolean {
    return this.claim !== undefined;
  }

  quotaClaims(): QuotaClaim[] {
    return this.claim === undefined ? [] : [this.claim];
  }

  addKeys(keys: string[]): void {
    keys.push(...this.keys);
  }

  numbers(): Numbers {
    return spell(this.args);
  }

  receive(reply: readonly number[], at: number): number {
    this.resolve(ANSWERED.includes(this.args[0]!) ? reply[at++]! : 0);
    return at;
  }
}
