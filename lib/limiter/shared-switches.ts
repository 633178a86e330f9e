import { randomUUID } from 'node:crypto';
import { inBackground } from '../core/background.js';
import type { Clock } from '../core/clock.js';
import { messageOf, type Log } from '../core/log.js';
import type { MaybePromise } from '../core/maybe-promise.js';
import { RateLimitConfigError } from '../core/validation.js';
import type { GuardedStore } from './store.js';
import type { Switches, SwitchValue } from './switches.js';

/** From this age, the next decision has the switches read in the background. */
const AGEING_MS = 1000;
/** From this age, it waits for them. A switch has to hold two seconds after it was set. */
const STALE_MS = 1800;

/**
 * Keeps this process's switches in step with those in a shared store, which it asks only when there is something to
 * decide. A switch is applied when its value there changes, so the last word in each process is whichever came later:
 * its own call, or one for everywhere.
 */
export class SharedSwitches {
  private readonly seen = new Map<string, string>();
  /** The switches that this process has written since the last reading began, which may show them as they were. */
  private readonly crossed = new Set<string>();
  private readAtMs = -Infinity;
  private reading: { readonly askedAtMs: number; readonly done: Promise<void> } | undefined;
  private closed = false;

  /** With no `store`, this process is the only one. */
  constructor(
    private readonly switches: Switches,
    private readonly store: GuardedStore | undefined,
    private readonly clock: Clock,
    private readonly log: Log,
  ) {}

  /** Undefined if the switches are fresh enough to decide by. A promise settles within the store's deadline, and never rejects. */
  whenCurrent(): MaybePromise<void> {
    if (this.store?.readSwitches === undefined || this.closed) return undefined;
    const nowMs = this.clock.runningMs();
    if (nowMs - this.readAtMs < AGEING_MS) return undefined;
    const { askedAtMs, done } = (this.reading ??= {
      askedAtMs: nowMs,
      done: inBackground(() => this.read(nowMs).finally(() => (this.reading = undefined))),
    });
    if (nowMs - this.readAtMs < STALE_MS) return undefined;
    // A serverless process may have been frozen in the middle of that reading.
    return nowMs - askedAtMs < STALE_MS ? done : done.then(() => this.whenCurrent());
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
  }

  private async read(askedAtMs: number): Promise<void> {
    this.crossed.clear();
    try {
      this.apply(await this.store!.readSwitches!());
      this.readAtMs = askedAtMs;
    } catch {
      // They stay as they are while the store is away, and its outage is reported elsewhere.
      this.readAtMs = this.clock.runningMs();
    }
  }

  private async write(name: string, text: string | undefined): Promise<void> {
    this.crossed.add(name);
    await this.store?.writeSwitch!(name, text);
    this.crossed.add(name);
    this.note(name, text);
  }

  private note(name: string, text: string | undefined): void {
    if (text === undefined) this.seen.delete(name);
    else this.seen.set(name, text);
  }

  private apply(values: Record<string, string>): void {
    for (const name of new Set([...this.seen.keys(), ...Object.keys(values)])) {
      const text = values[name];
      if (text === this.seen.get(name) || this.crossed.has(name)) continue;
      this.note(name, text);
      try {
        this.switches.apply(name, text === undefined ? undefined : (JSON.parse(text) as SwitchValue));
      } catch (error) {
        this.log.error(`The store's value of the switch '${name}' is ignored: ${messageOf(error)}`);
      }
    }
  }
}
