import type { Enforcement } from '../switches.js';

export interface Annotated {
  readonly expiresAt?: Date;
  readonly note?: string;
}

/** Pass it to `clearLimit` to undo it. */
export interface LimitEntry extends Annotated {
  readonly policy: string;
  /** Set for a route's own budget. */
  readonly route?: string;
  readonly limit?: number;
  readonly factor?: number;
}

/** Pass it to `clearOverride` to undo it. */
export interface OverrideEntry extends LimitEntry {
  readonly subject: string;
}

/** It has either `ip`, or `policy` and `subject`. Pass it to `unblock` to undo it. */
export interface BlockEntry extends Annotated {
  readonly ip?: string;
  readonly policy?: string;
  readonly subject?: string;
}

/** Pass it to `reset` to lift the ban. */
export interface BanEntry {
  readonly policy: string;
  readonly route?: string;
  readonly subject: string;
  /** For a ban by `blockMs`: identifies the route, URL or plan that it applies to. */
  readonly bucket?: string;
  readonly expiresAt: Date;
}

/** Everything that differs from the configuration. `enforcement` and `maintenance` are those of this process. */
export interface RateLimitState {
  readonly enforcement: Annotated & { readonly mode: Enforcement; readonly everywhere: boolean };
  readonly maintenance: Annotated & {
    readonly on: boolean;
    readonly everywhere: boolean;
    readonly retryAfterMs?: number;
  };
  readonly limits: LimitEntry[];
  readonly blocks: BlockEntry[];
  readonly overrides: OverrideEntry[];
  /** At most 10,000: those that expire last. */
  readonly bans: BanEntry[];
}

/** A policy, or a route's own budget from a decorator. */
export interface PolicyDescription {
  readonly name: string;
  /** Set for a route's own budget. One that several routes share names the first of them. */
  readonly route?: string;
  readonly by: 'ip' | 'bearer' | 'token' | 'key';
  readonly algorithm: 'sliding-window' | 'token-bucket' | 'quota' | 'concurrency';
  /** Absent if it is a function of the request. The same goes for `burst`. */
  readonly limit?: number;
  readonly burst?: number;
  /** For a sliding window and a token bucket. */
  readonly windowMs?: number;
  /** The other windows that its limit function has returned so far. It includes those of other processes after `state()`. */
  readonly planWindowsMs?: number[];
  /** For a quota: `'hour'`, `'day'`, `'week'`, `'month'` or `'billing'`. */
  readonly period?: string;
  readonly unit?: string;
  readonly per: 'subject' | 'route' | 'url';
  readonly shadow: boolean;
}

/** A change that was made through this process. `id` is not enumerable, and is never a bearer value. */
export interface ChangedEvent extends Partial<OverrideEntry> {
  readonly type: 'changed';
  readonly action:
    | 'block'
    | 'unblock'
    | 'setOverride'
    | 'clearOverride'
    | 'setLimit'
    | 'clearLimit'
    | 'reset'
    | 'setEnforcement'
    | 'setMaintenance';
  readonly ip?: string;
  readonly id?: string;
  readonly mode?: Enforcement;
  readonly on?: boolean;
  readonly everywhere?: boolean;
}
