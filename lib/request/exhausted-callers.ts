import { detach } from '../core/detach.js';
import { isSameBucket, type PolicyHit } from '../limiter/store.js';

const MAX_ADDRESSES = 10_000;
const MAX_HITS_PER_ADDRESS = 16;

/** A hit that was charged late, and the kind of request, as the gate saw it, that made it. */
export interface LateHit {
  readonly hit: PolicyHit;
  readonly origin: string;
}

/**
 * The budgets that requests have used up without reaching the guard, by the address that sent them. The gate
 * cannot work out such a hit by itself, so it makes the same one again. The store decides, as for any hit.
 */
export class ExhaustedCallers {
  private readonly byAddress = new Map<string, readonly LateHit[]>();

  get isEmpty(): boolean {
    return this.byAddress.size === 0;
  }

  recall(address: string): readonly LateHit[] {
    return this.byAddress.get(address) ?? [];
  }

  note(address: string, hit: PolicyHit, origin: string): void {
    const others = this.recall(address).filter((it) => it.origin !== origin || !isSameBucket(it.hit, hit));
    if (!this.byAddress.delete(address) && this.byAddress.size >= MAX_ADDRESSES) {
      this.byAddress.delete(this.byAddress.keys().next().value!);
    }
    const kept = { hit: { ...hit, subject: detach(hit.subject) }, origin };
    this.byAddress.set(detach(address), [...others.slice(1 - MAX_HITS_PER_ADDRESS), kept]);
  }

  forget(address: string, hit: PolicyHit): void {
    const others = this.recall(address).filter((it) => !isSameBucket(it.hit, hit));
    if (others.length === 0) this.byAddress.delete(address);
    else this.byAddress.set(address, others);
  }

  clear(): void {
    this.byAddress.clear();
  }
}
