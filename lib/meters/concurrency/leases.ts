import { inBackground } from '../../core/background.js';
import { detach } from '../../core/detach.js';

/** A lease that is not renewed ends after this long. */
export const LEASE_MS = 20_000;
/** Several renewals in a row may fail before a lease ends. */
const RENEW_MS = LEASE_MS / 5;
const TICK_MS = 200;

/** This process's slots in one bucket. */
export interface Lease {
  readonly subject: string;
  readonly key: string;
  /** The slots whose receipts are unfreed. */
  held: number;
  /** The slots that takes under way have asked for. */
  asked: number;
  /** The calls under way. */
  calls: number;
  /** The bucket's era as the server last told it, or 0. */
  era: number;
  /** Counts the resets that have ended its slots. */
  resets: number;
  /** Whether the server's figure may be wrong, after a failed call or a slot that was taken without it. */
  isInDoubt: boolean;
  renewAt: number;
}

export interface SlotReceipt {
  readonly lease: Lease;
  readonly resets: number;
  units: number;
}

/** What a process tells the server of a lease. `correct` in redis.lua explains the figures. */
export interface Renewal {
  readonly era: number;
  readonly freed: number;
  readonly least: number;
  readonly most: number;
}

/** Resolves to the bucket's era. */
type Renew = (lease: Lease, renewal: Renewal) => Promise<number>;

/**
 * Knows the slots that this process holds, and keeps the server's leases in step on one timer. Each renewal states
 * the whole figure, so whatever a lost call or a lost key has done is put right by the next.
 */
export class Leases {
  private readonly leases = new Map<string, Lease>();
  private timer: NodeJS.Timeout | undefined;
  private isClosed = false;

  constructor(private readonly send: Renew) {}

  /** Notes a take that is about to be sent. `answer` or `fail` must follow. */
  ask(subject: string, key: string, units: number): void {
    const lease = this.leaseOf(subject, key);
    lease.asked += units;
    lease.calls++;
  }

  /** `era` is 0 if the take spent nothing. */
  answer(key: string, units: number, era: number): SlotReceipt | undefined {
    const lease = this.leases.get(key)!;
    lease.asked -= units;
    this.learn(lease, era);
    const receipt = era === 0 ? undefined : this.grant(lease, units);
    this.endCall(lease);
    return receipt;
  }

  fail(key: string, units: number): void {
    const lease = this.leases.get(key)!;
    lease.asked -= units;
    lease.isInDoubt = true;
    this.endCall(lease);
  }

  /** Holds slots that the server has not been asked for. */
  hold(subject: string, key: string, units: number): SlotReceipt {
    const lease = this.leaseOf(subject, key);
    lease.isInDoubt = true;
    return this.grant(lease, units);
  }

  /** Never fails: the timer goes on trying. */
  async free(receipt: SlotReceipt): Promise<void> {
    const { lease, units } = receipt;
    receipt.units = 0;
    if (units === 0 || receipt.resets !== lease.resets) return;
    lease.held -= units;
    if (!lease.isInDoubt) await this.renew(lease, units);
  }

  /** Forgets all slots, without a word to the server. */
  clear(): void {
    for (const lease of this.leases.values()) end(lease);
  }

  /** Frees all slots. */
  async close(): Promise<void> {
    this.isClosed = true;
    clearInterval(this.timer);
    this.clear();
    await Promise.all(Array.from(this.leases.values(), (lease) => this.renew(lease, 0)));
  }

  private leaseOf(subject: string, key: string): Lease {
    let lease = this.leases.get(key);
    if (lease !== undefined) return lease;
    const renewAt = performance.now() + RENEW_MS;
    lease = {
      subject: detach(subject),
      key,
      held: 0,
      asked: 0,
      calls: 0,
      era: 0,
      resets: 0,
      isInDoubt: false,
      renewAt,
    };
    this.leases.set(key, lease);
    if (!this.isClosed) this.timer ??= inBackground(() => setInterval(() => this.tick(), TICK_MS).unref());
    return lease;
  }

  private grant(lease: Lease, units: number): SlotReceipt {
    lease.held += units;
    return { lease, resets: lease.resets, units };
  }

  private learn(lease: Lease, era: number): void {
    if (era <= lease.era) return;
    if (lease.era !== 0) end(lease);
    lease.era = era;
  }

  private async renew(lease: Lease, freed: number): Promise<void> {
    const { era, held, asked } = lease;
    const sentAt = performance.now();
    lease.calls++;
    lease.isInDoubt = false;
    try {
      const most = this.isClosed ? 0 : held + asked;
      this.learn(lease, await this.send(lease, { era, freed, least: held, most }));
      lease.renewAt = sentAt + RENEW_MS;
    } catch {
      // With nothing left to hold, trying ends when the server's lease has run out anyway.
      lease.isInDoubt = lease.held > 0 || sentAt < lease.renewAt + LEASE_MS;
    }
    this.endCall(lease);
  }

  private endCall(lease: Lease): void {
    if (--lease.calls === 0 && lease.held === 0 && !lease.isInDoubt) this.leases.delete(lease.key);
  }

  private tick(): void {
    const now = performance.now();
    for (const lease of this.leases.values()) {
      if (!lease.isInDoubt && now < lease.renewAt) continue;
      if (!lease.isInDoubt) lease.renewAt = now + RENEW_MS;
      void this.renew(lease, 0);
    }
    if (this.leases.size > 0) return;
    clearInterval(this.timer);
    this.timer = undefined;
  }
}

function end(lease: Lease): void {
  lease.held = 0;
  lease.resets++;
}
