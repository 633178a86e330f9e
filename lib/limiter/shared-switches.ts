import { randomUUID } from 'node:crypto';
import { inBackground } from '../core/background.js';
import { messageOf, type Log } from '../core/log.js';
import { RateLimitConfigError } from '../core/validation.js';
import type { GuardedStore } from './store.js';
import type { Switches, SwitchValue } from './switches.js';

const POLL_MS = 1000;

/**
 * Keeps this process's switches in step with those in a shared store. A switch is applied when its value there
 * changes, so the last word in each process is whichever came later: its own call, or one for everywhere.
 */
export class SharedSwitches {
  private seen: Record<string, string> = {};
  private writes = 0;
  private timer: NodeJS.Timeout | undefined;
  private closed = false;

  /** With no `store`, this process is the only one. */
  constructor(
    private readonly switches: Switches,
    private readonly store: GuardedStore | undefined,
    private readonly log: Log,
  ) {}

  /** Reads them, and goes on doing so in the background. */
  async follow(): Promise<void> {
    if (this.store?.readSwitches === undefined || this.closed) return;
    const { writes } = this;
    try {
      const values = await this.store.readSwitches();
      // An answer that has crossed a write of ours may be from before it.
      if (writes === this.writes) this.apply(values);
    } catch {
      // They stay as they are while the store is away, and its outage is reported elsewhere.
    }
    if (!this.closed) this.timer = inBackground(() => setTimeout(() => void this.follow(), POLL_MS).unref());
  }

  /** Sets a switch here at once, and resolves when the store has it for the others. */
  set(name: string, value: SwitchValue | undefined): Promise<void> {
    const { store } = this;
    if (store !== undefined && store.writeSwitch === undefined) {
      throw new RateLimitConfigError(
        'To reach every process, the store needs readSwitches() and writeSwitch().',
      );
    }
    this.switches.apply(name, value);
    // The stamp makes it a change, even where a process has since set something else for itself.
    const text = value && JSON.stringify({ ...value, stamp: randomUUID() });
    const written = this.write(name, text);
    written.catch((error) =>
      this.log.error(`The switch '${name}' is set in this process only: ${messageOf(error)}`),
    );
    return written;
  }

  close(): void {
    this.closed = true;
    clearTimeout(this.timer);
  }

  private async write(name: string, text: string | undefined): Promise<void> {
    this.writes++;
    await this.store?.writeSwitch!(name, text);
    this.writes++;
    if (text === undefined) delete this.seen[name];
    else this.seen[name] = text;
  }

  private apply(values: Record<string, string>): void {
    const { seen } = this;
    this.seen = { ...values };
    for (const name of new Set([...Object.keys(seen), ...Object.keys(values)])) {
      const text = values[name];
      try {
        if (text !== seen[name])
          this.switches.apply(name, text === undefined ? undefined : (JSON.parse(text) as SwitchValue));
      } catch (error) {
        this.log.error(`The store's value of the switch '${name}' is ignored: ${messageOf(error)}`);
      }
    }
  }
}
