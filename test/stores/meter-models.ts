// One bucket of each meter, for the reference model. `terms` are a hit with its window, its limit and the time.

const total = (entries) => entries.reduce((sum, { cost }) => sum + cost, 0);

/** Hits that count until they are changed. */
class Tally {
  entries = [];

  size = ({ limit }) => limit;

  used() {
    return total(this.entries);
  }

  spend({ cost }) {
    this.entries.push({ cost });
    return this.entries.at(-1);
  }

  correct(_terms, entry, units) {
    entry.cost = units;
  }

  /** The shortest wait after which at most the units of a second argument are in use. */
  waitUntil(terms) {
    return this.idleWait(terms);
  }
}

export class QuotaModel extends Tally {
  idleWait = ({ period, now }) => Math.max(1, period.endMs - now);
}

export class SlotsModel extends Tally {
  idleWait = () => 1000;

  correct(_terms, entry, units) {
    if (units === 0) entry.cost = 0;
  }
}

export class LogModel extends Tally {
  idleWait = ({ windowMs }) => windowMs;

  #live = ({ windowMs, now }) => this.entries.filter(({ date }) => date + windowMs > now);

  used(terms) {
    return total(this.#live(terms));
  }

  spend(terms) {
    const slotMs = terms.limit > 1000 ? Math.ceil(terms.windowMs / 1000) : 1;
    const dates = this.entries.map(({ date, cost }) => (cost > 0 ? date : 0));
    const date = Math.max(Math.ceil(terms.now / slotMs) * slotMs, ...dates);
    return Object.assign(super.spend(terms), { date });
  }

  waitUntil(terms, units) {
    let [used, waitMs] = [this.used(terms), 0];
    for (const { date, cost } of this.#live(terms).toSorted((a, b) => a.date - b.date)) {
      if (used > units) [used, waitMs] = [used - cost, date + terms.windowMs - terms.now];
    }
    return waitMs;
  }
}

const ceilOf = (amount, divisor) => Number((amount + BigInt(divisor) - 1n) / BigInt(divisor));

/** What is missing from a full bucket is a big integer, in parts of which a unit has `windowMs`. */
export class BucketModel {
  missing = 0n;
  changed = { now: 0 };
  entries = [];

  size = ({ limit, burst }) => (limit === 0 ? -1 : burst);

  idleWait = ({ windowMs }) => windowMs;

  #missing({ limit, now }) {
    const missing = this.missing - BigInt(limit) * BigInt(now - this.changed.now);
    return missing > 0n ? missing : 0n;
  }

  #refill(terms) {
    const refilled = ceilOf(this.missing, terms.windowMs) - this.used(terms);
    for (const entry of this.entries) entry.refilled += refilled;
    [this.missing, this.changed] = [this.#missing(terms), terms];
  }

  used(terms) {
    return ceilOf(this.#missing(terms), terms.windowMs);
  }

  waitUntil(terms, units) {
    const waitMs = ceilOf(this.#missing(terms) - BigInt(units) * BigInt(terms.windowMs), terms.limit);
    return Math.min(waitMs, 2 ** 46);
  }

  spend(terms) {
    this.#refill(terms);
    this.missing += BigInt(terms.cost) * BigInt(terms.windowMs);
    this.entries.push({ cost: terms.cost, date: terms.now, inTurn: this.used(terms), refilled: 0 });
    return this.entries.at(-1);
  }

  correct(terms, entry, units) {
    const { windowMs, limit, burst, now } = terms;
    const { cost } = entry;
    entry.cost = units;
    if (units > cost && now - entry.date < Math.max(windowMs, limit && (burst * windowMs) / limit)) {
      this.#refill(terms);
      this.missing += BigInt(units - cost) * BigInt(windowMs);
    }
    const used = this.used(terms);
    const refilled = entry.refilled + ceilOf(this.missing, windowMs) - used;
    const own = Math.min(Math.max(cost, entry.inTurn) - refilled, used);
    if (units >= cost || own <= 0) return;
    this.#refill(terms);
    const back = Math.min(own, cost - units);
    this.missing =
      back === own ? BigInt(used - back) * BigInt(windowMs) : this.missing - BigInt(back) * BigInt(windowMs);
    for (const each of this.entries) each.inTurn -= back;
  }
}
