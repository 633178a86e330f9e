import type { Clock } from '../core/clock.js';
import { optional, readChoice, readDuration, readWhole } from '../core/validation.js';
import { readFactor } from '../meters/amount.js';
import { scaled } from '../meters/hit.js';
import { readLimit, type Policy } from '../policy/policy.js';

/** `'shadow'` is a dry run, which counts and reports but rejects nothing. `'off'` disables the limiter. */
export type Enforcement = 'on' | 'shadow' | 'off';

export const readEnforcement = (value: unknown, name: string): Enforcement =>
  readChoice(value, name, ['on', 'shadow', 'off']);

/** A switch as it is set and stored: that of `'enforcement'`, of `'maintenance'`, or of a policy's limit. */
export interface SwitchValue {
  readonly mode?: Enforcement;
  readonly on?: boolean;
  readonly retryAfterMs?: number | undefined;
  readonly limit?: number | undefined;
  readonly factor?: number | undefined;
  readonly untilMs?: number | undefined;
  readonly note?: string | undefined;
}

const LIMIT = 'limit:';

export const limitSwitchOf = ({ id }: Policy): string => LIMIT + id;

/** How long clients are told to stay away, before jitter. */
const DEFAULT_WAITS_MS = { capacity: 1000, store: 2000, maintenance: 30_000 };

/** Checks a value that may come from a store. Undefined for a name that is none of these switches. */
function readSwitch(name: string, value: SwitchValue): SwitchValue | undefined {
  const common = {
    untilMs: optional(value.untilMs, name, (ms) => readWhole(ms, name, 0)),
    note: typeof value.note === 'string' ? value.note : undefined,
  };
  if (name === 'enforcement') return { ...common, mode: readEnforcement(value.mode, name) };
  if (name === 'maintenance')
    return {
      ...common,
      on: Boolean(value.on),
      retryAfterMs: optional(value.retryAfterMs, name, readDuration),
    };
  if (!name.startsWith(LIMIT)) return undefined;
  if (value.factor !== undefined) return { ...common, factor: readFactor(value.factor, name) };
  return { ...common, limit: readLimit(value.limit, name) };
}

/**
 * What an operator changes while the app runs, as it stands in this process. A switch that is set here hides the
 * shared one, until it expires or the shared one is set again. With neither, the app is as it was configured.
 */
export class Switches {
  /** Set by `rateLimitTesting().disable()`. Unlike `enforcement`, it holds for `acquire` too. */
  isDisabledForTests = false;
  /** Undefined where this process has cleared a switch. */
  private readonly own = new Map<string, SwitchValue | undefined>();
  private readonly fleet = new Map<string, SwitchValue>();
  // What follows from those two, until the next switch expires.
  private nextExpiryMs: number | undefined = undefined;
  private mode: Enforcement;
  private isInMaintenance = false;
  /** By the budget's id. */
  private limits = new Map<string, SwitchValue>();

  constructor(
    readonly configured: Enforcement,
    private readonly clock: Clock,
  ) {
    this.mode = configured;
  }

  get enforcement(): Enforcement {
    if (this.nextExpiryMs !== undefined) this.expire();
    return this.mode;
  }

  /** Maintenance is on, and enforcement is not off. */
  get inMaintenance(): boolean {
    if (this.nextExpiryMs !== undefined) this.expire();
    return this.isInMaintenance;
  }

  isShadow(policy: Policy): boolean {
    if (this.nextExpiryMs !== undefined) this.expire();
    return policy.shadow || this.mode === 'shadow';
  }

  /** What `setLimit` has put in the place of the policy's limit. It is the same object for as long as it holds. */
  setLimitOf(policy: Policy): SwitchValue | undefined {
    if (this.limits.size === 0) return undefined;
    this.expire();
    return this.limits.get(policy.id);
  }

  /** The policy's limit, or the one that has been set in its place. */
  limitOf(policy: Policy): Policy['limit'] {
    const { limit = policy.limit, factor } = this.setLimitOf(policy) ?? {};
    return factor !== undefined && typeof limit === 'number' ? scaled(limit, factor) : limit;
  }

  waitMs(reason: keyof typeof DEFAULT_WAITS_MS): number {
    return (
      (reason === 'maintenance' ? this.find(reason)?.retryAfterMs : undefined) ?? DEFAULT_WAITS_MS[reason]
    );
  }

  /** The value that is in force. Undefined if the switch is as configured. */
  find(name: string): SwitchValue | undefined {
    this.expire();
    return this.current(name);
  }

  /** Whether the value that is in force is the shared one. */
  isEverywhere(name: string): boolean {
    return this.find(name) !== undefined && !this.own.has(name);
  }

  /** Sets a switch for this process, to a value that has been checked. With none, it is as configured. */
  apply(name: string, value: SwitchValue | undefined): void {
    this.own.set(name, value);
    this.update();
  }

  /** Records that a value which was set here is now the shared one. */
  share(name: string, value: SwitchValue | undefined): void {
    if (this.own.get(name) === value) this.own.delete(name);
    this.setForFleet(name, value);
  }

  /** Takes a new value from the store. It throws if that is invalid. */
  follow(name: string, stored: SwitchValue | undefined): void {
    const value = stored && readSwitch(name, stored);
    this.own.delete(name);
    this.setForFleet(name, value);
  }

  clearLimits(): void {
    for (const values of [this.own, this.fleet])
      for (const name of values.keys()) if (name.startsWith(LIMIT)) values.delete(name);
    this.update();
  }

  private setForFleet(name: string, value: SwitchValue | undefined): void {
    if (value === undefined) this.fleet.delete(name);
    else this.fleet.set(name, value);
    this.update();
  }

  private current(name: string): SwitchValue | undefined {
    return (this.own.has(name) ? this.own : this.fleet).get(name);
  }

  private expire(): void {
    if (this.nextExpiryMs !== undefined && this.clock.now() >= this.nextExpiryMs) this.update();
  }

  private update(): void {
    const nowMs = this.clock.now();
    this.nextExpiryMs = undefined;
    for (const values of [this.own, this.fleet]) {
      for (const [name, value] of values) {
        if (value?.untilMs === undefined) continue;
        if (value.untilMs <= nowMs) values.delete(name);
        else this.nextExpiryMs = Math.min(this.nextExpiryMs ?? Infinity, value.untilMs);
      }
    }
    this.mode = this.current('enforcement')?.mode ?? this.configured;
    this.isInMaintenance = this.current('maintenance')?.on === true && this.mode !== 'off';
    this.limits = new Map();
    for (const name of [...this.own.keys(), ...this.fleet.keys()]) {
      const value = name.startsWith(LIMIT) ? this.current(name) : undefined;
      if (value !== undefined) this.limits.set(name.slice(LIMIT.length), value);
    }
  }
}
