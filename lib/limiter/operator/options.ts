import type { Whole } from '../../core/validation.js';
import type { SubjectId } from '../../policy/policy.js';
import type { BucketOptions, BudgetOptions } from '../named-hits.js';

export interface NoteOptions {
  /** The reason or the author, in at most 500 characters. `state()` and the `changed` event show it. */
  note?: string | undefined;
}

export interface ExpiryOptions extends NoteOptions {
  /** When the change expires. A refused client's `Retry-After` accounts for it. Default: never. */
  expiresInMs?: Whole | undefined;
}

export interface LimitOptions extends BudgetOptions, ExpiryOptions {}

export interface OverrideOptions extends LimitOptions {
  limit: Whole;
}

export interface FactorOptions extends LimitOptions {
  /** Multiplies the limit and the burst that would otherwise apply. Above 0, and at most one million. */
  factor: number | string;
}

export interface ClearOptions extends BudgetOptions, NoteOptions {}

export interface ResetOptions extends BucketOptions, NoteOptions {}

export interface SwitchOptions extends ExpiryOptions {
  /** Whether it applies to every process that shares the store. Default: false. */
  everywhere?: boolean | undefined;
}

export interface MaintenanceOptions extends SwitchOptions {
  /** Default: 30 s. */
  retryAfterMs?: Whole | undefined;
}

/**
 * An IP address or a CIDR range, or a policy's subject by its id or by the hash that logs show. A custom key is blocked
 * on every route where its function returns that key. `unblock` rejects an IP address that only a wider range blocks.
 */
export type BlockTarget =
  | { readonly ip: string }
  | { readonly policy: string; readonly id: SubjectId }
  | { readonly policy: string; readonly subject: string };
