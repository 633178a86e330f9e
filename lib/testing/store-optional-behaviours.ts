import assert from 'node:assert/strict';
import type { Store } from '../limiter/store.js';
import type { Meter } from '../meters/hit.js';
import { shows, type Behaviours } from './store-behaviours.js';
import { METER_BEHAVIOURS } from './store-meter-behaviours.js';

const SWITCH_BEHAVIOURS: Behaviours = {
  async 'keeps each switch until it is set again, removed or cleared'({ store }) {
    await store.clear();
    const values = { maintenance: '{"on":true}', 'limit of "é/x"': '', enforcement: 'off' };
    await Promise.all(Object.entries(values).map(async ([name, value]) => store.writeSwitch!(name, value)));
    assert.deepEqual({ ...(await store.readSwitches!()) }, values);
    await store.writeSwitch!('limit of "é/x"', undefined);
    await store.writeSwitch!('enforcement', 'on');
    assert.deepEqual(
      { ...(await store.readSwitches!()) },
      { maintenance: values.maintenance, enforcement: 'on' },
    );
    await store.clear();
    assert.deepEqual({ ...(await store.readSwitches!()) }, {});
  },
};

const CORRECTION_BEHAVIOURS: Behaviours = {
  async 'admits a hit of no cost until it is past the limit, and corrects it upward'({ store, hit, take }) {
    const free = { ...hit(2, 60_000), cost: 0 };
    await take({ ...free, cost: 2 });
    const { verdict, receipt } = await take(free);
    assert.equal(verdict, 'admitted');
    await store.correct!(free, receipt, 1);
    shows(await take(free), { verdict: 'refused', retryAfterMs: 60_000 });
  },
};

/** What a store is can be known only once a check runs, so each is listed, and passes a store that lacks `what`. */
const ifPresent = (
  what: string,
  has: (store: Store) => unknown,
  behaviours: Behaviours,
): [string, Behaviours[string]][] =>
  Object.entries(behaviours).map(([name, check]) => [
    `with ${what}, ${name}`,
    async (bench) => (has(bench.store) ? check(bench) : undefined),
  ]);

export const OPTIONAL_BEHAVIOURS: Behaviours = Object.fromEntries([
  ...ifPresent('correct()', (store) => store.correct !== undefined, CORRECTION_BEHAVIOURS),
  ...ifPresent('switches', (store) => store.readSwitches !== undefined, SWITCH_BEHAVIOURS),
  ...Object.entries(METER_BEHAVIOURS).flatMap(([meter, behaviours]) =>
    ifPresent(`the meter '${meter}'`, (store) => store.meters?.includes(meter as Meter), behaviours),
  ),
]);
