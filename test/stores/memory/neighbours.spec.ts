import { afterEach, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { memoryStore } from 'nestjs-scoped-rate-limit';
import { Clock } from '../../../lib/core/clock.js';
import { hashOf } from '../../../lib/stores/memory/hash-index.js';
import { ReferenceModel } from '../reference-model.js';

const budget = { id: 'p', name: 'p', windowMs: 600_000, stage: 'before-auth' };
const hitOf = (subject, more) => ({
  budget,
  subject,
  partition: '',
  limit: 1000,
  cost: 1,
  shadow: false,
  ...more,
});
const visible = ({ receipt, ...rest }) => ({ ...rest, spent: receipt !== undefined });

let store;
afterEach(() => store.close());

function open(options) {
  const clock = Object.assign(new Clock(), { heldMs: 1_800_000_000_000 });
  const evicted = [];
  store = memoryStore(options)({ clock, evicted: ({ name }) => evicted.push(name) });
  return { clock, evicted };
}

const turnsOf = (seed, numRuns) =>
  fc.sample(fc.record({ who: fc.nat(999), gapMs: fc.nat(150), pick: fc.nat(), cost: fc.nat(1000) }), {
    seed,
    numRuns,
    unbiased: true,
  });

test.each([1, 2])('a log stays exact while its neighbours grow, shrink and go, with seed %i', (seed) => {
  const { clock } = open();
  const model = new ReferenceModel();
  const spent = [];
  for (const { who, gapMs, pick, cost } of turnsOf(seed, 12_000)) {
    clock.advance(pick % 3001 === 0 ? budget.windowMs * 0.9 : gapMs);
    const hit = hitOf(`s${Math.floor(who ** 2 / 12_000)}`, { cost: 1 + (pick % 2) });
    const [[outcome], [expected]] = [store.take([hit]), model.decide([hit], clock.heldMs, true)];
    if (outcome.receipt !== undefined) spent.push([hit, outcome.receipt, expected.receipt]);
    if (pick % 5 === 0) {
      const [earlier, receipt, modelReceipt] = spent.at(-1 - (cost % spent.length));
      store.correct(earlier, receipt, pick % 3);
      model.correct(modelReceipt, pick % 3, clock.heldMs);
    }
    if (pick % 211 === 0) [store, model].forEach((it) => it.reset(hit));
    if (pick % 97 === 0) store.sweep(20);
    const large = [{ ...hit, cost }];
    expect(store.peek(large).map(visible)).toEqual(model.decide(large, clock.heldMs, false).map(visible));
  }
});

test.each([{ maxKeys: 3 }, { maxBytes: 100_000 }])('evictions under %j leave no memory behind', (options) => {
  const { clock, evicted } = open(options);
  const banning = { ...budget, id: 'banning', ban: { afterRefusals: 4, forMs: 5000 } };
  const subjects = options.maxKeys ?? 200;
  for (const { who, gapMs, pick } of turnsOf(3, 20_000)) {
    clock.advance(gapMs);
    // Making room for one hit of a stage may evict the bucket of the next.
    store.take([hitOf(`a${pick % subjects}`, { budget: banning, limit: 20 }), hitOf(`b${who % subjects}`)]);
  }
  clock.advance(budget.windowMs);
  store.sweep(10_000);
  expect(evicted.length).toBeGreaterThan(0);
  expect([store.size, store.contents.bytes]).toEqual([0, 0]);
});

test('subjects with the same hash have a bucket each', () => {
  open();
  const hashFor = (subject) => hashOf(subject, hashOf(budget.id));
  const seen = new Map();
  let subject;
  for (let n = 0; !seen.has(hashFor((subject = (n * 7919).toString(36)))); n++)
    seen.set(hashFor(subject), subject);
  const [one, other] = [hitOf(seen.get(hashFor(subject))), hitOf(subject, { cost: 5 })];
  const remaining = () => [one, other].map((hit) => store.take([hit])[0].remaining);
  expect([remaining(), remaining()]).toEqual([
    [999, 995],
    [998, 990],
  ]);
  store.reset(one);
  expect(remaining()).toEqual([999, 985]);
});

test('periods that end together have a bucket each', () => {
  const { clock } = open();
  const takeIn = (lengthMs) => {
    const period = { startMs: clock.heldMs + 1000 - lengthMs, endMs: clock.heldMs + 1000 };
    return store.take([hitOf('a', { budget: { ...budget, meter: 'quota' }, period })])[0].remaining;
  };
  expect([5000, 9000, 5000].map(takeIn)).toEqual([999, 999, 998]);
});
