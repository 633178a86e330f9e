import { setTimeout } from 'node:timers/promises';
import { expect, jest, test } from '@jest/globals';
import { minutes } from 'nestjs-scoped-rate-limit';
import { readPage } from '../support/docs.js';
import { until } from '../support/http.js';
import { startCluster } from './support/cluster.js';
import { importRecipe, PAGE } from './support/page.js';

jest.setTimeout(90_000);

const { triage } = await importRecipe('triage.ts');
const [ANN, BOB] = ['127.0.0.2', '127.0.0.3'];

/** The table's calls by situation, as functions of a limiter and of the page's variables. */
const STEPS = Object.fromEntries(
  [...readPage(PAGE).matchAll(/^\| (.+?) +\| `(.+)` +\|$/gm)].map(([, situation, call]) => [
    situation,
    new Function('limiter', 'ip', 'expiresInMs', `return limiter.${call};`),
  ]),
);

/** For each situation: the requests that Ann has made, her status before the step and after it, and Bob's after it. */
const CASES = [
  ['One client floods you', 1, 200, 429, 200],
  ['Many clients flood you', 30, 200, 429, 200],
  ['One customer needs more', 120, 429, 200, 200],
  ['Legitimate users get 429s', 120, 429, 200, 200],
  ['The database needs a break', 1, 200, 503, 503],
];

test('every row of the table has a case', () => {
  expect(Object.keys(STEPS)).toEqual(CASES.map(([situation]) => situation));
});

test.each(CASES)(
  '%s: the call reaches both pods, and expires',
  async (situation, made, before, after, bob) => {
    const { pods, call } = await startCluster();
    expect([await call(made, ANN), await call(2, ANN)]).toEqual([{ 200: made }, { [before]: 2 }]);
    const unchanged = await pods[0].limiter.state();

    await STEPS[situation](pods[0].limiter, ANN, minutes(10));
    // The polls are too few to use up a budget by themselves.
    await until(async () => (await setTimeout(500), (await call(2, ANN))[after] === 2), 15_000);
    expect(await call(2, BOB)).toEqual({ [bob]: 2 });
    expect(await pods[0].limiter.state()).not.toEqual(unchanged);

    for (const { testing } of pods) testing.advance(minutes(11));
    expect([await pods[0].limiter.state(), await call(2, ANN)]).toEqual([unchanged, { 200: 2 }]);
  },
);

test('triage names the busiest client, and the changes in effect', async () => {
  const { pods, call } = await startCluster();
  await call(140, ANN);
  await call(4, BOB);
  await pods[1].limiter.block({ ip: '203.0.113.7' });
  const { busiest, changes } = await triage(pods[0].limiter);
  expect(busiest.map(({ subject }) => subject)).toEqual([ANN, BOB]);
  expect(changes.blocks).toMatchObject([{ ip: '203.0.113.7' }]);
});

test('without Redis, triage says so, the calls reject, and the switches of one process work', async () => {
  const { redis, pods, call } = await startCluster();
  const { limiter } = pods[0];
  await redis.stop();
  expect([await triage(limiter), await call(2, ANN)]).toEqual(['Redis is down', { 200: 2 }]);

  limiter.setMaintenance(true);
  expect(await call(2, ANN)).toEqual({ 200: 1, 503: 1 });
  limiter.setEnforcement('off');
  expect(await call(2, ANN)).toEqual({ 200: 2 });
  for (const step of Object.values(STEPS)) await expect(step(limiter, ANN, minutes(10))).rejects.toThrow();
});
