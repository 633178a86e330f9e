import { recount, type Link, type RedisMeter } from '../on-redis/meter.js';

const KIND = 'c';

/** Where and when a hit was counted, and for how much. */
interface Receipt {
  readonly date: number;
  readonly stamp: number;
  units: number;
}

export const windowOnRedis = (link: Link): RedisMeter => ({
  module: 'meters/window/redis',
  kind: KIND,
  receiptOf: (hit, date, stamp): Receipt | undefined =>
    date === 0 ? undefined : { date, stamp, units: hit.cost },
  async correct(hit, receipt: Receipt, units) {
    const { date, stamp } = receipt;
    await link.send(hit.subject, {
      module: 'meters/window/changes',
      run: 'correct',
      args: { windowMs: hit.budget.windowMs, date, stamp, change: recount(receipt, units) },
      keys: [link.keys.counter(KIND, hit), link.keys.reset(hit)],
    });
  },
});
