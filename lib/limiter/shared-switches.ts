import { randomUUID } from 'node:crypto';
import { inBackground } from '../core/background.js';
import type { Clock } from '../core/clock.js';
import { coded } from '../core/codes.js';
import { messageOf, type Log } from '../core/log.js';
import { attempt, type MaybePromise } from '../core/maybe-promise.js';
import { configError } from '../core/validation.js';
import type { GuardedStore } from './store.js';
import type { Switches, SwitchValue } from './switches.js';

/** From this age, the next decision has the switches read in the background. */
const AGEING_MS = 1000;
/** From this age, it waits for them. A switch has to hold two seconds after it was set. */
const STALE_MS = 1800;

/** Is given the store's switches after each reading, which lasts until it has finished. */
type Follower = (values: Readonly<Record<string, string>>) => MaybePromise<void>;

interface Reading {
  readonly askedAtMs: number;
  readonly done: Promise<void>;
}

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
  private reading: Reading | undefined;
  /** Why the last reading failed. */
  private failure: { readonly error: unknown } | undefined;
  private readonly followers: Follower[] = [];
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
    const { askedAtMs, done } = this.startReading(nowMs);
    if (nowMs - this.readAtMs < STALE_MS) return undefined;
    // A serverless process may have been frozen in the middle of that reading.
    return nowMs - askedAtMs < STALE_MS ? done : done.then(() => this.whenCurrent());
  }

  /** Reads the switches afresh, and rejects if the store does not answer. */
  async refresh(): Promise<void> {
    if (this.store?.readSwitches === undefined) return;
    await this.reading?.done;
    await this.startReading(this.clock.runningMs()).done;
    if (this.failure !== undefined) throw this.failure.error;
  }

  follow(follower: Follower): void {
    this.followers.push(follower);
  }

  /** Gives the store a switch that is only a name, for the followers in all processes. A failure goes unreported. */
  mark(name: string): void {
    void inBackground(() => attempt(() => this.store?.writeSwitch?.(name, '{}')).catch(() => undefined));
  }

  /** Sets a switch here at once, and resolves when the store has it for the others. */
  set(name: string, value: SwitchValue | undefined): Promise<void> {
    const { store } = this;
    if (store !== undefined && store.writeSwitch === undefined) {
      throw configError(
        'RL_STORE_UNSUPPORTED',
        'To reach every process, the store needs readSwitches() and writeSwitch().',
      );
    }
    this.switches.apply(name, value);
    // The stamp makes it a change, even where a process has since set something else for itself.
    const text = value && JSON.stringify({ ...value, stamp: randomUUID() });
    const written = this.write(name, text).then(() => this.switches.share(name, value));
    written.catch((error) =>
      this.log.error(
        coded(
          'RL_STORE_UNAVAILABLE',
          `The switch '${name}' is set in this process only, because the store did not save it: ` +
            `${messageOf(error)}`,
        ),
      ),
    );
    return written;
  }

  close(): void {
    this.closed = true;
  }

  private startReading(askedAtMs: number): Reading {
    return (this.reading ??= {
      askedAtMs,
      done: inBackground(() => this.read(askedAtMs).finally(() => (this.reading = undefined))),
    });
  }

  private async read(askedAtMs: number): Promise<void> {
    this.crossed.clear();
    try {
      const values = await this.store!.readSwitches!();
      this.apply(values);
      for (const follower of this.followers) await follower(values);
      this.readAtMs = askedAtMs;
      this.failure = undefined;
    } catch (error) {
      this.failure = { error };
      // They stay as they are while the store is down, and its outage is reported elsewhere.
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
        this.switches.follow(name, text === undefined ? undefined : (JSON.parse(text) as SwitchValue));
      } catch (error) {
        this.log.error(
          coded(
            'RL_INVALID_STORED_SWITCH',
            `The stored value of the switch '${name}' is ignored until the switch is set again: ` +
              `${messageOf(error)}`,
          ),
        );
      }
    }
  }
}
