import type { Enforcement } from '../switches.js';

export interface Annotated {
  readonly expiresAt?: Date;
  readonly note?: string;
}

/** `clearLimit` takes it. */
export interface LimitEntry extends Annotated {
  readonly policy: string;
  /** Set for a route's own budget. */
  readonly route?: string;
  readonly limit?: number;
  readonly factor?: number;
}

/** `clearOverride` takes it. */
export interface OverrideEntry extends LimitEntry {
  readonly subject: string;
}

/** It has either `ip`, or `policy` and `subject`. `unblock` takes it. */
export interface BlockEntry extends Annotated {
  readonly ip?: string;
  readonly policy?: string;
  readonly subject?: string;
}

/** `reset` takes it. */
export interface BanEntry {
  readonly policy: string;
  readonly route?: string;
  readonly subject: string;
  /** Tells a ban by `blockMs` from those of the subject's other routes, URLs or plans. */
  readonly bucket?: string;
  readonly expiresAt: Date;
}

/** All that differs from the configuration. The two switches are as they are in this process. */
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
  /** At most 10,000: those that end last. */
  readonly bans: BanEntry[];
}

/** A policy, or the budget of its own that a decorator has given a route, */
export interface PolicyDescription {
  readonly name: string;
  /** Set for a route's own budget. One that several routes share names the first of them. */
  readonly route?: string;
  readonly by: 'ip' | 'bearer' | 'token' | 'key';
  readonly algorithm: 'sliding-window' | 'token-bucket' | 'quota' | 'concurrency';
  /** Absent if it is a function of the request, as `burst` is. */
  readonly limit?: number;
  readonly burst?: number;
  /** For a sliding window and a token bucket. */
  readonly windowMs?: number;
  /** The other windows that its limit function has returned so far, in any process that this one has heard from. */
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
