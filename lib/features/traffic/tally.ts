import { detach } from '../../core/detach.js';
import type { Decision } from '../../limiter/decision.js';
import { sizeOf } from '../../meters/hit.js';

export interface TopClient {
  /** As logs and events show it: an IP address or a hash. */
  readonly subject: string;
  /** What the option `label` has returned for it. */
  readonly label?: string;
  /** The most units that it had used at once. */
  readonly peak: number;
  /** Its requests that the policy refused, or would have in a dry run. */
  readonly refused: number;
}

/** The requests that found at least `from` of their budget used, and less than `to`. The last bucket has the rest too. */
export interface TrafficBucket {
  readonly from: number;
  readonly to: number;
  readonly requests: number;
  /** Those of the requests that were refused, or would have been in a dry run. */
  readonly refused: number;
}

export interface Traffic {
  /** At most 50, by `peak` plus `refused`, highest first. */
  readonly top: TopClient[];
  /** 20 buckets of equal width, from an unused budget to a spent one. */
  readonly histogram: TrafficBucket[];
}

const BUCKETS = 20;
const TOP_CLIENTS = 50;
/** Refusals add up over processes and over time, so more clients are kept for them than are shown. */
const MOST_REFUSED = 100;
/** On average, a client that has to enter by chance does so within one in this many of all refusals. */
const SAMPLES = 500;

export class Client {
  peak = 0;
  refused = 0;
  label: string | undefined = undefined;

  /** `missed` is the most refusals that it can have had before it was last dropped. */
  constructor(
    readonly subject: string,
    readonly missed: number,
  ) {}
}

type ClientRow = [subject: string, peak: number, refused: number, missed: number, label: string | null];
type Stored = { requests: number[]; refused: number[]; mostMissed: number; clients: ClientRow[] };

const isCount = (value: unknown): boolean => Number.isSafeInteger(value) && (value as number) >= 0;

const isRow = ([subject, peak, refused, missed, label]: ClientRow): boolean =>
  typeof subject === 'string' &&
  [peak, refused, missed].every(isCount) &&
  (label === null || typeof label === 'string');

const isStored = ({ requests, refused, mostMissed, clients }: Stored): boolean =>
  [requests, refused].every((counts) => counts.length === BUCKETS && counts.every(isCount)) &&
  isCount(mostMissed) &&
  clients.every(isRow);

const mostRefusalsOf = ({ refused, missed }: Client): number => refused + missed;

/**
 * One budget's traffic over some time, in bounded memory. The histogram and the highest peaks are exact. Refusals are
 * counted by the Space-Saving algorithm: exactly for up to `MOST_REFUSED` clients, and beyond that too low by about
 * that fraction of all refusals.
 */
export class Tally {
  private requests = new Array<number>(BUCKETS).fill(0);
  private refused = new Array<number>(BUCKETS).fill(0);
  private clients = new Map<string, Client>();
  /** The lowest peak among the top clients. A client at or below it needs no look-up. */
  private floor = 0;
  private mostMissed = 0;
  private refusals = 0;
  private pruneAt = 2 * TOP_CLIENTS;

  /** Reads what `toText` has written. Any other text counts as no traffic. */
  static fromText(text: string | undefined): Tally {
    const tally = new Tally();
    try {
      const stored = JSON.parse(text!) as Stored;
      if (!isStored(stored)) return tally;
      ({ requests: tally.requests, refused: tally.refused, mostMissed: tally.mostMissed } = stored);
      for (const [subject, peak, refused, missed, label] of stored.clients) {
        const figures = { peak, refused, label: label ?? undefined };
        tally.clients.set(subject, Object.assign(new Client(subject, missed), figures));
      }
    } catch {
      // It has another shape.
    }
    return tally;
  }

  /** Counts a decision that has spent `spent` units. Returns its client if that is among the busiest. */
  count(decision: Decision, spent: number): Client | undefined {
    const size = sizeOf(decision.limit, decision.burst);
    const used = size - decision.remaining;
    const found = used - spent;
    const bucket = found >= size ? BUCKETS - 1 : found > 0 ? Math.floor((found * BUCKETS) / size) : 0;
    this.requests[bucket]!++;
    if (!decision.allowed) {
      this.refused[bucket]!++;
      this.refusals++;
    }
    // A ban shows that nothing remains, and not what was used.
    const peak = decision.banned ? 0 : used;
    if (peak <= this.floor && (decision.allowed || this.skipsRefusal(decision.subject))) return undefined;

    if (this.clients.size >= this.pruneAt) this.prune();
    const client = this.clientOf(decision.subject);
    if (peak > client.peak) client.peak = peak;
    if (!decision.allowed) client.refused++;
    return client;
  }

  /** Adds a later tally, whose labels win. */
  add(later: Tally): this {
    for (let bucket = 0; bucket < BUCKETS; bucket++) {
      this.requests[bucket]! += later.requests[bucket]!;
      this.refused[bucket]! += later.refused[bucket]!;
    }
    for (const { subject, peak, refused, label } of later.clients.values()) {
      const client = this.clientOf(subject);
      client.peak = Math.max(client.peak, peak);
      client.refused += refused;
      client.label = label ?? client.label;
    }
    return this;
  }

  /** Keeps the clients with the highest peaks, and those with the most refusals. */
  prune(): this {
    const all = [...this.clients.values()];
    const mostRefused = all
      .filter(({ refused }) => refused > 0)
      .sort((one, other) => mostRefusalsOf(other) - mostRefusalsOf(one));
    const [firstDropped] = mostRefused.splice(MOST_REFUSED);
    if (firstDropped) this.mostMissed = Math.max(this.mostMissed, mostRefusalsOf(firstDropped));
    const highest = all.sort((one, other) => other.peak - one.peak).slice(0, TOP_CLIENTS);
    this.floor = highest[TOP_CLIENTS - 1]?.peak ?? 0;

    this.clients = new Map();
    for (const client of highest.concat(mostRefused)) this.clients.set(client.subject, client);
    this.pruneAt = 2 * Math.max(this.clients.size, TOP_CLIENTS);
    return this;
  }

  toText(): string {
    const { requests, refused, mostMissed } = this;
    const rowOf = (it: Client): ClientRow => [it.subject, it.peak, it.refused, it.missed, it.label ?? null];
    const clients = Array.from(this.clients.values(), rowOf);
    return JSON.stringify({ requests, refused, mostMissed, clients } satisfies Stored);
  }

  toTraffic(): Traffic {
    const top = [...this.clients.values()]
      .sort((one, other) => other.peak + other.refused - one.peak - one.refused)
      .slice(0, TOP_CLIENTS)
      .map(({ subject, label, peak, refused }) => ({ subject, ...(label && { label }), peak, refused }));
    const histogram = this.requests.map((requests, bucket) => ({
      from: bucket / BUCKETS,
      to: (bucket + 1) / BUCKETS,
      requests,
      refused: this.refused[bucket]!,
    }));
    return { top, histogram };
  }

  /** Once too many clients are refused to keep all, a new one enters by chance. That saves a flood of them 8% of its CPU. */
  private skipsRefusal(subject: string): boolean {
    return this.mostMissed > 0 && !this.clients.has(subject) && Math.random() * this.refusals > SAMPLES;
  }

  private clientOf(subject: string): Client {
    let client = this.clients.get(subject);
    if (client === undefined) {
      client = new Client(detach(subject), this.mostMissed);
      this.clients.set(client.subject, client);
    }
    return client;
  }
}
