import type { Hit, Outcome } from '../../core/store.js';
import type { Keys } from './keys.js';
import { VERDICTS } from './script.lua.js';

/** One step of the script, in the layout that `SCRIPT` describes, and whoever waits for it. */
export interface Operation {
  /** Appends its keys to `keys`, and returns its numbers, each after a comma. */
  encode(keys: string[]): string;
  /** Reads its part of the reply, and returns where the next part starts. */
  receive(reply: readonly number[], at: number): number;
  reject(error: unknown): void;
}

/** A take or a peek. */
export class Decide implements Operation {
  constructor(
    private readonly opcode: number,
    private readonly hits: readonly Hit[],
    private readonly names: Keys,
    private readonly resolve: (outcomes: Outcome[]) => void,
    readonly reject: (error: unknown) => void,
  ) {}

  encode(keys: string[]): string {
    let numbers = `,${this.opcode},${this.hits.length}`;
    for (const hit of this.hits) {
      const { budget, subject } = hit;
      const { ban } = budget;
      keys.push(this.names.counter(hit), this.names.override(budget, subject));
      if (ban !== undefined) keys.push(this.names.ban(budget, subject));
      numbers += `,${hit.limit},${hit.cost},${budget.windowMs},${hit.shadow ? 1 : 0}`;
      numbers += ban === undefined ? ',0,0' : `,${ban.afterRefusals},${ban.forMs}`;
    }
    return numbers;
  }

  receive(reply: readonly number[], at: number): number {
    const outcomes: Outcome[] = [];
    for (; outcomes.length < this.hits.length; at += 6) {
      outcomes.push({
        verdict: VERDICTS[reply[at]!]!,
        limit: reply[at + 1]!,
        remaining: reply[at + 2]!,
        retryAfterMs: reply[at + 3]!,
        resetMs: reply[at + 4]!,
        receipt: reply[at + 5] || undefined,
      });
    }
    this.resolve(outcomes);
    return at;
  }
}

/** A change to one key, which replies nothing. */
export class Change implements Operation {
  constructor(
    private readonly key: string,
    private readonly numbers: readonly number[],
    private readonly resolve: () => void,
    readonly reject: (error: unknown) => void,
  ) {}

  encode(keys: string[]): string {
    keys.push(this.key);
    return `,${this.numbers.join()}`;
  }

  receive(_reply: readonly number[], at: number): number {
    this.resolve();
    return at;
  }
}
