import { wallMsOf } from '../../core/clock.js';
import type { Hit, Stage } from '../hit.js';
import { recount, type Access, type Frame, type Link, type RedisMeter } from '../on-redis/meter.js';
import { Notes, type Claim } from './notes.js';
import { Recovery } from './recovery.js';
import { newRememberedCounts, type RememberedCounts } from './remembered-counts.js';
import { hitOfKey } from './stored-hit.js';
import { timeLeftMs } from './time-left.js';
import * as views from './views.js';
import type { View } from './views.js';

interface Receipt {
  /** The first stamp of the segment that has the hit. */
  readonly date: number;
  units: number;
  /** The count just after the hit. A correction offers it, since the process may have forgotten the subject by then. */
  view?: View;
  /** What the process remembered by then. A view from before `clear()` must not be restored. */
  memory?: RememberedCounts | undefined;
}

/** One quota of a call. */
interface Quota {
  hit: Hit;
  readonly key: string;
  readonly place: number;
  views: readonly View[];
}

const NO_VIEWS: readonly View[] = [];

/**
 * Each call offers Redis the counts that this process remembers of its quotas, and brings back their new ones. So
 * what Redis has lost is restored in the same atomic step that charges or settles it.
 */
export class QuotaOnRedis implements RedisMeter {
  readonly module = 'meters/quota/redis';
  readonly kind = 'q';
  private readonly notes: Notes;
  private readonly recovery = new Recovery((key, stage) => this.offer(key, stage));
  private maxBytes = 0;
  private remembered: RememberedCounts | undefined;
  /** Those of the answer that is being read, in the order of its claims. The views come at its end. */
  private receipts: (Receipt | undefined)[] = [];

  constructor(private readonly link: Link) {
    this.notes = new Notes(link);
  }

  remember(maxBytes: number): void {
    this.maxBytes = maxBytes;
    this.remembered = newRememberedCounts(maxBytes);
  }

  clear(): void {
    this.remembered &&= newRememberedCounts(this.maxBytes);
  }

  receiptOf(hit: Hit, date: number): Receipt | undefined {
    return this.newReceipt(date, hit.cost);
  }

  async correct(hit: Hit, receipt: Receipt, units: number): Promise<void> {
    await this.addUsage(hit, recount(receipt, units), receipt);
  }

  async addUsage(hit: Hit, units: number, earlier: Receipt | undefined): Promise<Receipt> {
    const view = earlier?.memory === this.remembered ? earlier?.view : undefined;
    let receipt: Receipt | undefined;
    await this.link.send(hit.subject, {
      module: 'meters/quota/changes',
      run: 'correct',
      args: { date: earlier?.date, change: units },
      keys: [this.keyOf(hit)],
      access: { hit, units, isCorrection: true, view },
      receive: (date) => (receipt = this.newReceipt(date as number, units)),
    });
    return earlier ?? receipt!;
  }

  frame(accesses: readonly Access[], subject: string): Frame {
    const { module, notes, remembered } = this;
    const { quotas, claims } = this.gather(accesses);
    const keys = quotas.map(({ key }) => key);
    const oldEnds: number[] = [];
    for (const quota of quotas) {
      // An old count, once found, is in the history. It is read again in case an old process still adds to it.
      if (quota.views.length > 0 && !quota.views.some(views.hasHistory)) continue;
      const { endMs } = quota.hit.period!;
      keys.push(quota.key, `${quota.key}-${endMs}`);
      oldEnds.push(endMs);
    }
    const note = notes.open(subject);
    const receive = (reply: unknown): void => {
      // An answer from before `clear()` would bring its counts back.
      if (remembered === this.remembered) this.learn(quotas, claims, views.decodeResults(reply as Buffer));
    };
    return {
      first: { module, run: 'open', args: oldEnds, keys, receive: () => (this.receipts = []) },
      last: { module, run: 'close', args: note.args, keys: [note.key], receive },
      bytes: views.encodeOffers(quotas.map((quota) => this.offerOf(quota))),
      release: () => notes.release(note),
      revoke: () => notes.revoke(note, claims),
    };
  }

  private keyOf(hit: Hit): string {
    return this.link.keys.counter(this.kind, hit);
  }

  private newReceipt(date: number, units: number): Receipt | undefined {
    const receipt = date === 0 ? undefined : { date, units, view: undefined, memory: this.remembered };
    this.receipts.push(receipt);
    return receipt;
  }

  private gather(accesses: readonly Access[]): { quotas: Quota[]; claims: Claim[] } {
    const quotas = new Map<string, Quota>();
    const claims: Claim[] = [];
    for (const { hit, units, isCorrection, view } of accesses) {
      const key = this.keyOf(hit);
      let quota = quotas.get(key);
      if (quota === undefined) {
        const known = this.remembered?.[hit.budget.stage].get(key) ?? NO_VIEWS;
        quotas.set(key, (quota = { hit, key, place: quotas.size, views: known }));
      } else if (!isCorrection) quota.hit = hit;
      if (view !== undefined && !quota.views.some((known) => views.includes(known, view)))
        quota.views = [...quota.views, view];
      if (units !== undefined) claims.push({ hit, units, key, quota: quota.place });
    }
    return { quotas: Array.from(quotas.values()), claims };
  }

  private offerOf({ hit, views }: Quota): views.Offer {
    const period = hit.period!;
    return {
      leftMs: Math.max(1, Math.ceil(timeLeftMs(period, this.link.clock))),
      endMs: period.endMs,
      views,
    };
  }

  private learn(quotas: readonly Quota[], claims: readonly Claim[], results: readonly views.Result[]): void {
    const { remembered, receipts, recovery } = this;
    if (remembered === undefined) return;
    receipts.forEach((receipt, at) => receipt && (receipt.view = results[claims[at]!.quota]!.view));
    quotas.forEach(({ hit, key, views: offered }, place) => {
      const { view, wasLost } = results[place]!;
      if (view === '') return;
      const counts = remembered[hit.budget.stage];
      const known = counts.get(key) ?? NO_VIEWS;
      // If Redis failed between two calls that were in flight together, neither answer has all of the other.
      const unmerged = known.filter((it) => !offered.includes(it) && !views.includes(view, it));
      counts.set(key, [view].concat(unmerged));
      // The count of a period that is over has simply expired.
      if (hit.period!.endMs <= wallMsOf(this.link.clock)) return;
      if (wasLost) this.link.restored(hit);
      if (known.some((it) => views.isInterrupted(it, view))) recovery.request();
    });
    recovery.runIfDue(remembered);
  }

  /** Has Redis restore a count if it needs to, with a step that does nothing else. */
  private offer(key: string, stage: Stage): Promise<unknown> | undefined {
    const [view] = this.remembered?.[stage].get(key) ?? NO_VIEWS;
    const hit = view === undefined ? undefined : hitOfKey(key, views.endMsOf(view), stage);
    if (hit === undefined || hit.period!.endMs <= wallMsOf(this.link.clock)) return undefined;
    const access = { hit, units: undefined, isCorrection: true };
    return this.link.send(hit.subject, {
      module: 'meters/quota/changes',
      run: 'touch',
      args: {},
      keys: [],
      access,
    });
  }
}
