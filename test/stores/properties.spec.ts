import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { useStores } from '../support/stores.js';
import { ReferenceModel } from './reference-model.js';
import { withStore } from './with-store.js';

const WINDOWS_MS = [50, 1000, 60_000, 86_400_000];
/** A multiple of every window's slot, so that the stores and the model cut their slots alike. */

const budgetsOf = (meters) =>
  fc.array(
    fc.record({
      meter: fc.constantFrom(...meters),
      windowMs: fc.constantFrom(...WINDOWS_MS),
      ban: fc.option(
        fc.record({
          afterRefusals: fc.integer({ min: 1, max: 4 }),
          forMs: fc.constantFrom(20, 90_000),
          perBucket: fc.boolean(),
        }),
        {
          nil: undefined,
          freq: 2,
        },
      ),
      // Small, wider than a byte, and merged into slots.
      scale: fc.constantFrom(1, 1, 100, 70_000, 2 ** 33),
      limit: fc.integer({ min: 0, max: 9 }),
    }),
    { minLength: 1, maxLength: 3 },
  );

const hit = fc.record({
  subject: fc.constantFrom('a', 'a', 'a', 'b'),
  partition: fc.constantFrom('', '', '', 'p'),
  cost: fc.constantFrom(1, 1, 1, 1, 2, 3, 0),
  moreLimit: fc.constantFrom(0, 0, 0, 0, 3, 1001),
  burst: fc.constantFrom(4, 4, 4, 1, 12),
  shadow: fc.constantFrom(false, false, false, true),
});

const step = fc.record({
  action: fc.constantFrom(
    ...Array(8).fill('take'),
    'peek',
    'refund',
    'correct',
    'correct',
    'reset',
    'override',
    'clearOverride',
  ),
  hits: fc.array(hit, { minLength: 1, maxLength: 3 }),
  pick: fc.nat(),
  /** A share of one of the windows; often none, so that steps fall into one batch. */
  wait: fc.constantFrom(0, 0, 0, 0.001, 0.02, 0.1, 0.25, 0.5, 1),
});

const visible = (outcomes) =>
  outcomes.map(({ receipt, ...rest }) => ({ ...rest, spent: receipt !== undefined }));

describe.each(useStores())('the %s store', (_name, describeStore) => {
  test.each([
    ['sliding logs', [undefined]],
    ['token buckets', ['bucket']],
    ['all meters', [undefined, 'quota', 'bucket', 'concurrency']],
  ])(
    'answers any sequence of operations on %s as the reference model does',
    async (_what, meters) => {
      const property = fc.asyncProperty(
        budgetsOf(meters),
        fc.array(step, { minLength: 20, maxLength: 90 }),
        (drawn, steps) =>
          withStore(describeStore(), async (store, clock) => {
            const model = new ReferenceModel();
            const all = drawn.map((budget, id) => ({
              ...budget,
              id: `${id}`,
              name: `${id}`,
              stage: 'before-auth',
            }));
            const receipts = [];
            let underWay = [];

            for (const { action, pick, wait, hits: shapes } of steps) {
              if (wait > 0 || pick % 3 === 0) await Promise.all(underWay.splice(0));
              clock.advance(Math.round(wait * all[pick % all.length].windowMs));
              const now = clock.heldMs;
              const hits = shapes.slice(0, all.length).map(({ cost, moreLimit, burst, ...shape }, at) => {
                const budget = all[(pick + at) % all.length];
                const startMs = now - (now % budget.windowMs);
                return {
                  ...shape,
                  burst: budget.meter === 'bucket' ? burst * budget.scale : undefined,
                  period:
                    budget.meter === 'quota' ? { startMs, endMs: startMs + budget.windowMs } : undefined,
                  budget,
                  cost: cost * budget.scale,
                  limit: budget.limit * budget.scale + moreLimit,
                };
              });
              const [first] = hits;

              if (action === 'take' || action === 'peek') {
                const expected = model.decide(hits, now, action === 'take');
                const check = (outcomes) => {
                  expect(visible(outcomes)).toEqual(visible(expected));
                  outcomes.forEach(
                    ({ receipt }, at) =>
                      receipt === undefined || receipts.push([hits[at], receipt, expected[at].receipt]),
                  );
                };
                underWay = [...underWay, Promise.resolve(store[action](hits)).then(check)];
              } else if (action === 'refund' || action === 'correct') {
                if (receipts.length === 0) continue;
                const [spent, receipt, modelReceipt] = receipts.at(-1 - (pick % receipts.length));
                const units = action === 'refund' ? 0 : (pick % 13) * spent.budget.scale;
                model.correct(modelReceipt, units, now);
                underWay.push(store[action](spent, receipt, units));
              } else if (action === 'reset') {
                model.reset(first);
                underWay.push(store.reset(first));
              } else {
                const override =
                  action === 'override'
                    ? { limit: first.cost * 2, expiresInMs: [undefined, 30, 70_000][pick % 3] }
                    : undefined;
                model.override(first, override, now);
                await store.override(first.budget, first.subject, override);
              }
            }
            await Promise.all(underWay);
          }),
      );
      await fc.assert(property, { seed: 20261231, numRuns: Number(process.env.PROPERTY_RUNS ?? 150) });
    },
    300_000,
  );

  test.each([1, 2, 3, 4])(
    'corrects hits anywhere in a long log as the reference model does, with seed %i',
    (seed) =>
      withStore(describeStore(), async (store, clock) => {
        const budget = { id: 'p', name: 'p', windowMs: 400 * 4 ** seed, stage: 'before-auth' };
        const hit = { budget, subject: 'a', partition: '', limit: 1000, cost: 1, shadow: false };
        const turns = fc.record({
          gap: fc.nat(4 ** seed * 4),
          pick: fc.nat(),
          depth: fc.nat(220),
          units: fc.nat(3),
          cost: fc.nat(1000),
        });
        const model = new ReferenceModel();
        const receipts = [];
        for (const { gap, pick, depth, units, cost } of fc.sample(turns, {
          seed,
          numRuns: 500,
          unbiased: true,
        })) {
          clock.advance(pick % 97 === 0 ? budget.windowMs / 4 : gap);
          const [expected] = model.decide([hit], clock.heldMs, true);
          const underWay = [store.take([hit])];
          for (const back of [depth, pick % 5].slice(0, pick % 3)) {
            const [receipt, modelReceipt] = receipts.at(-1 - back) ?? [];
            const corrected = pick % 101 === 0 ? 300 : units;
            if (receipt === undefined) continue;
            model.correct(modelReceipt, corrected, clock.heldMs);
            underWay.push(store.correct(hit, receipt, corrected));
          }
          const large = [{ ...hit, cost }];
          const [[{ receipt }], peeked] = await Promise.all([underWay[0], store.peek(large), ...underWay]);
          expect(visible(peeked)).toEqual(visible(model.decide(large, clock.heldMs, false)));
          receipts.push([receipt, expected.receipt]);
        }
      }),
  );

  test('never gives a token bucket more by a refund than it would have had without the hit', async () => {
    const turn = fc.record({
      gapMs: fc.nat(900),
      cost: fc.nat(4),
      refunds: fc.option(fc.nat(5), { freq: 2 }),
    });
    const budget = { id: 'p', name: 'p', meter: 'bucket', windowMs: 1000, stage: 'before-auth' };
    const hit = { budget, subject: 'a', partition: '', limit: 3, burst: 12, cost: 0, shadow: false };
    const property = fc.asyncProperty(fc.array(turn, { minLength: 30, maxLength: 60 }), (turns) =>
      withStore(describeStore(), async (store, clock) => {
        const spent = [];
        for (const { gapMs, cost, refunds } of turns) {
          clock.advance(gapMs);
          const [{ receipt }] = await store.take([{ ...hit, cost }]);
          if (receipt !== undefined) spent.push({ at: clock.heldMs, cost, receipt });
          for (const gone of refunds === null ? [] : spent.splice(-1 - refunds, 1))
            await store.refund(hit, gone.receipt);

          // In thousandths, what the hits that stand would leave missing by themselves.
          let [missing, last] = [0, 0];
          for (const { at, cost } of spent)
            [missing, last] = [Math.max(0, missing - 3 * (at - last)) + 1000 * cost, at];
          missing = Math.max(0, missing - 3 * (clock.heldMs - last));
          const [{ retryAfterMs }] = await store.peek([{ ...hit, cost: 12 }]);
          expect(retryAfterMs).toBeGreaterThanOrEqual(Math.ceil(missing / 3));
        }
      }),
    );
    await fc.assert(property, { seed: 20261231, numRuns: Number(process.env.PROPERTY_RUNS ?? 40) });
  }, 300_000);

  test.each([
    [7, 1000],
    [300, 5000],
    [1000, 60_000],
    [1500, 60_000],
  ])(
    'never holds more than %i units in any %i ms, and refuses no more than it must',
    async (limit, windowMs) => {
      const budget = { id: 'p', name: 'p', windowMs, stage: 'before-auth' };
      const meanGapMs = windowMs / limit / 1.3;
      const gaps = fc.sample(fc.nat(Math.round(2 * meanGapMs)), {
        seed: limit,
        numRuns: 3 * limit + 200,
        unbiased: true,
      });
      const slackMs = limit > 1000 ? windowMs / 1000 : 0;

      await withStore(describeStore(), async (store, clock) => {
        const admitted = [];
        const within = (spanMs) =>
          admitted.length - 1 - admitted.findLastIndex((at) => at <= clock.heldMs - spanMs);
        for (const gap of gaps) {
          clock.advance(gap);
          const [{ verdict }] = await store.take([
            { budget, subject: 'a', partition: '', limit, cost: 1, shadow: false },
          ]);
          if (verdict === 'admitted') admitted.push(clock.heldMs);
          else expect(within(windowMs + slackMs)).toBeGreaterThanOrEqual(limit);
          expect(within(windowMs)).toBeLessThanOrEqual(limit);
        }
        expect(admitted.length).toBeGreaterThan(2 * limit);
        expect(admitted.length).toBeLessThan(gaps.length);
      });
    },
  );
});
