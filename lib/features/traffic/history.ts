import { wallMsOf, type Clock } from '../../core/clock.js';
import { minutes } from '../../core/durations.js';
import type { ValueStore } from '../../limiter/values.js';
import { Tally } from './tally.js';

const SLOT_MS = minutes(5);
/** The current slot, and the hour before it. */
const SLOTS = 13;
/** How many tallies are written at a time. The cap leaves the store capacity for requests. */
const ROUND = 16;
/** After this many write conflicts with other processes, a tally waits for the next publication. */
const ATTEMPTS = 8;

interface Unpublished {
  readonly name: string;
  readonly slot: number;
  readonly tally: Tally;
}

const nameOf = (budgetId: string, slot: number): string => `${budgetId}@traffic:${slot * SLOT_MS}`;

/**
 * The fleet's traffic: one value in the store for each budget and slot of time, to which every process adds its own.
 * So reading it takes the same time however many processes and counters there are.
 */
export class History {
  private readonly unpublished = new Map<string, Unpublished>();
  private publication: Promise<void> | undefined;

  constructor(
    private readonly store: ValueStore,
    private readonly clock: Clock,
  ) {}

  get currentSlot(): number {
    return Math.floor(wallMsOf(this.clock) / SLOT_MS);
  }

  get isPublished(): boolean {
    return this.unpublished.size === 0;
  }

  /** Keeps a copy of the tally for the next publication. */
  add(budgetId: string, slot: number, tally: Tally): void {
    this.keep({ name: nameOf(budgetId, slot), slot, tally });
  }

  /** Adds all that was kept to the store. */
  async publish(): Promise<void> {
    // One that is in progress may have missed the latest.
    await this.publication;
    return (this.publication ??= this.publishAll().finally(() => (this.publication = undefined)));
  }

  async read(budgetId: string): Promise<Tally> {
    const first = this.currentSlot - SLOTS + 1;
    const names = Array.from({ length: SLOTS }, (_, offset) => nameOf(budgetId, first + offset));
    const texts = await this.store.readValues(names);
    return texts.reduce((sum, text) => sum.add(Tally.fromText(text)), new Tally());
  }

  clear(): void {
    this.unpublished.clear();
  }

  private keep({ name, slot, tally }: Unpublished): void {
    const kept = this.unpublished.get(name)?.tally ?? new Tally();
    this.unpublished.set(name, { name, slot, tally: kept.add(tally).prune() });
  }

  private timeLeftMs(slot: number): number {
    return Math.ceil((slot + SLOTS) * SLOT_MS - wallMsOf(this.clock));
  }

  private async publishAll(): Promise<void> {
    const waiting = [...this.unpublished.values()].filter(({ slot }) => this.timeLeftMs(slot) > 0);
    this.unpublished.clear();
    try {
      while (waiting.length > 0) await this.publishRound(new Set(waiting.splice(0, ROUND)));
    } finally {
      for (const left of waiting) this.keep(left);
    }
  }

  /** A write that fails may have been made, so its tally is dropped: it must not count twice. */
  private async publishRound(round: Set<Unpublished>): Promise<void> {
    const write = async (it: Unpublished, stored: string | undefined): Promise<void> => {
      const text = Tally.fromText(stored).add(it.tally).prune().toText();
      round.delete(it);
      const leftMs = Math.max(1, this.timeLeftMs(it.slot));
      if (!(await this.store.replaceValue(it.name, stored, text, leftMs))) round.add(it);
    };
    try {
      for (let attempt = 0; attempt < ATTEMPTS && round.size > 0; attempt++) {
        const due = [...round];
        const texts = await this.store.readValues(due.map(({ name }) => name));
        await Promise.all(due.map((it, at) => write(it, texts[at])));
      }
    } finally {
      for (const left of round) this.keep(left);
    }
  }
}
