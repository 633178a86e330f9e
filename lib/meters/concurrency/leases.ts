import { inBackground } from '../../core/background.js';
import { detach } from '../../core/detach.js';
import { clearInterval, setInterval } from '../../core/timers.js';
import type { Delivery, Link } from '../on-redis/meter.js';

/** A lease that is not renewed ends after this long. */
export const LEASE_MS = 20_000;
/** Several renewals in a row may fail before a lease ends. */
const RENEW_MS = LEASE_MS / 5;

/** This process's slots in one bucket. Sending it renews it. */
export interface Lease extends Delivery {
  readonly key: string;
  /** The slots whose receipts are unfreed. */
  held: number;
  /** The slots that takes in flight have asked for. */
  asked: number;
  /** The slots that the server has for this process, by its answers. After a failed call, that is not known. */
  stored: number | undefined;
  /** The calls in flight. */
  calls: number;
  /** The bucket's era as the server last told it, or 0. */
  era: number;
  /** Counts the resets that have ended its slots. */
  resets: number;
  /** For how long it has had no slot, in steps of the renewal timer. */
  unusedMs: number;
}

export interface SlotReceipt {
  readonly lease: Lease;
  readonly resets: number;
  units: number;
}

/** What a process tells the server of a lease. `correct` in redis.lua explains the numbers. */
export interface Renewal {
  readonly era: number;
  readonly freed: number;
  readonly least: number;
  readonly most: number;
}

/** `answered` is called in order with the answers to takes. */
type Renew = (
  lease: Lease,
  renewal: Renewal,
  answered: (era: number, stored: number) => void,
) => Promise<unknown>;

/**
 * Knows the slots that this process holds, and keeps the server's leases in step. A lease is renewed until the server
 * has answered with the same count, so whatever a lost, late or overtaken call has done is put right.
 */
export class Leases {
  private readonly leases = new Map<string, Lease>();
  private timer: NodeJS.Timeout | undefined;
  private isClosed = false;

  constructor(
    private readonly send: Renew,
    private readonly outbox: Link['outbox'],
  ) {}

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
    learn(lease, era);
    if (era !== 0 && lease.stored !== undefined) lease.stored += units;
    const receipt = era === 0 ? undefined : grant(lease, units);
    this.endCall(lease);
    return receipt;
  }

  fail(key: string, units: number): void {
    const lease = this.leases.get(key)!;
    lease.asked -= units;
    lease.stored = undefined;
    this.endCall(lease);
  }

  /** Holds slots that the server has not been asked for. */
  hold(subject: string, key: string, units: number): SlotReceipt {
    const lease = this.leaseOf(subject, key);
    const receipt = grant(lease, units);
    this.outbox.add(lease);
    return receipt;
  }

  /** Never fails: the outbox goes on trying. */
  async free(receipt: SlotReceipt): Promise<void> {
    const { lease, units } = receipt;
    receipt.units = 0;
    if (units === 0 || receipt.resets !== lease.resets) return;
    lease.held -= units;
    if (lease.stored === undefined) this.outbox.add(lease);
    else await this.renew(lease, units).catch(() => undefined);
  }

  /** Forgets all slots, without a word to the server. */
  clear(): void {
    for (const lease of this.leases.values()) end(lease);
  }

  /** Frees all slots, through the outbox. */
  close(): void {
    this.isClosed = true;
    clearInterval(this.timer);
    this.clear();
    for (const lease of this.leases.values()) this.outbox.add(lease);
  }

  private leaseOf(subject: string, key: string): Lease {
    const lease = this.leases.get(key) ?? this.open(subject, key);
    lease.unusedMs = 0;
    return lease;
  }

  private open(subject: string, key: string): Lease {
    const lease: Lease = {
      subject: detach(subject),
      key,
      held: 0,
      asked: 0,
      stored: 0,
      calls: 0,
      era: 0,
      resets: 0,
      unusedMs: 0,
      // One that has been dropped has nothing to say: another may hold slots under its key by now.
      send: async () => this.leases.get(key) === lease && this.renew(lease, 0),
    };
    this.leases.set(key, lease);
    if (!this.isClosed) this.timer ??= inBackground(() => setInterval(() => this.tick(), RENEW_MS).unref());
    return lease;
  }

  private async renew(lease: Lease, freed: number): Promise<void> {
    const { era, held, asked } = lease;
    const renewal = { era, freed, least: held, most: this.isClosed ? 0 : held + asked };
    lease.calls++;
    try {
      await this.send(lease, renewal, (presentEra, stored) => {
        learn(lease, presentEra);
        lease.stored = stored;
      });
    } catch (error) {
      lease.stored = undefined;
      throw error;
    } finally {
      this.endCall(lease);
    }
  }

  /** The two counts can be compared only while no call is in flight. */
  private endCall(lease: Lease): void {
    const isQuiet = --lease.calls === 0;
    if (lease.stored === undefined || (isQuiet && lease.stored !== lease.held)) this.outbox.add(lease);
    else if (isQuiet && lease.held === 0) this.drop(lease);
  }

  private drop(lease: Lease): void {
    this.leases.delete(lease.key);
    this.outbox.delete(lease);
  }

  private tick(): void {
    for (const lease of this.leases.values()) {
      lease.unusedMs = lease.held > 0 ? 0 : lease.unusedMs + RENEW_MS;
      if (lease.held > 0) this.outbox.add(lease);
      // With nothing left to hold, trying ends when the server's lease has run out anyway.
      else if (lease.calls === 0 && lease.unusedMs > LEASE_MS) this.drop(lease);
    }
    if (this.leases.size > 0) return;
    clearInterval(this.timer);
    this.timer = undefined;
  }
}

function grant(lease: Lease, units: number): SlotReceipt {
  lease.held += units;
  return { lease, resets: lease.resets, units };
}

function learn(lease: Lease, era: number): void {
  if (era <= lease.era) return;
  if (lease.era !== 0) end(lease);
  lease.era = era;
}

function end(lease: Lease): void {
  lease.held = 0;
  lease.stored &&= 0;
  lease.resets++;
}
