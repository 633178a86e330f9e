import type { Bucket, Receipt, Terms } from './bucket.js';

/** Nobody can know when a slot will be free. */
export const SLOT_WAIT_MS = 1000;

/** The slots that one subject holds. Time frees none of them. `slots.lua.ts` is its twin. */
export class Slots implements Bucket {
  used = 0;
  countedBytes = 0;
  readonly openUntil = 0;
  readonly entryBytes = 0;

  constructor(public key: string) {}

  /** It is never evicted while work is under way, and nothing is lost with it afterwards. */
  get heldUntil(): number {
    return this.used > 0 ? Infinity : 0;
  }

  set heldUntil(_refusedUntil: number) {}

  open({ limit }: Terms): number {
    return limit;
  }

  spend({ hit }: Terms): Receipt {
    this.used += hit.cost;
    return { bucket: this, units: hit.cost };
  }

  /** Slots cannot be corrected, only freed. */
  free(receipt: Receipt): void {
    this.used -= receipt.units;
    receipt.units = 0;
  }

  waitMs(): number {
    return SLOT_WAIT_MS;
  }

  idleWaitMs(): number {
    return SLOT_WAIT_MS;
  }

  /** The slots of other processes are left out, since nothing here would ever free them. */
  follow(): void {}

  prune(): void {}
}
