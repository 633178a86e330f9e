import { detach } from '../../core/detach.js';

const HALF_LIFE_MS = 1000;
const MAX_TALLIES = 20_000;

/** How many requests from an IP address or with a bearer token have recently had to wait. */
interface Tally {
  all: number;
  critical: number;
}

/** A client is as heavy as the heavier of its IP address and its bearer token, so a new one of either gains nothing. */
export class Weight {
  constructor(
    private readonly address: Tally,
    private readonly bearer: Tally,
  ) {}

  get all(): number {
    return Math.max(1, this.address.all, this.bearer.all);
  }

  get critical(): number {
    return Math.max(this.address.critical, this.bearer.critical);
  }
}

/** What each client has asked of the queue, and what the queue has served. All of it halves each second. */
export class Weights {
  served = 0;
  private readonly tallies = new Map<string, Tally>();
  private halvedAt = -Infinity;

  /** Counts one request. The weight that it returns goes on changing with the client's later requests. */
  add(address: string, bearer: string | undefined, isCritical: boolean): Weight {
    return this.weigh(address, bearer, { all: 1, critical: isCritical ? 1 : 0 });
  }

  /** The same for a request that has been counted, and is back after a turn in which it was not served. */
  addAgain(address: string, bearer: string | undefined): Weight {
    this.served = Math.max(0, this.served - 1);
    return this.weigh(address, bearer, { all: 0, critical: 0 });
  }

  /** Returns whether the weights have changed. */
  age(now: number): boolean {
    const halvings = Math.floor((now - this.halvedAt) / HALF_LIFE_MS);
    if (halvings === 0) return false;
    this.halvedAt = now;
    this.scale(2 ** -halvings);
    return true;
  }

  private weigh(address: string, bearer: string | undefined, calls: Tally): Weight {
    while (this.tallies.size >= MAX_TALLIES) this.scale(1 / 2);
    const ofAddress = this.count(address, calls);
    return new Weight(ofAddress, bearer === undefined ? ofAddress : this.count(bearer, calls));
  }

  private count(name: string, calls: Tally): Tally {
    let tally = this.tallies.get(name);
    if (tally === undefined) this.tallies.set(detach(name), (tally = { all: 0, critical: 0 }));
    tally.all += calls.all;
    tally.critical += calls.critical;
    return tally;
  }

  private scale(factor: number): void {
    this.served *= factor;
    for (const [name, tally] of this.tallies) {
      tally.all *= factor;
      tally.critical *= factor;
      if (tally.all < 1) this.tallies.delete(name);
    }
  }
}
