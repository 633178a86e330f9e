import { describe, expect, test } from '@jest/globals';
import { ADAPTERS } from '../support/app.js';
import { useRedis } from '../support/redis.js';
import { planOf } from './plan.js';
import { differenceIn } from './run.js';
import { scenarioOf } from './generators/scenario.js';
import { shrink } from './shrink.js';
import { SITUATIONS } from './situations.js';

const DEFAULT_RUNS = 20;
/** The scenarios for each adapter and store. */
const RUNS = Number(process.env.PROPERTY_RUNS ?? DEFAULT_RUNS);
const SEED = Number(process.env.PROPERTY_SEED ?? 1);
const SHRINK_MS = Number(process.env.PROPERTY_SHRINK_MS ?? 10_000);

const SET_UPS = ADAPTERS.flatMap((adapter) => ['memory', 'Redis'].map((store) => ({ adapter, store })));

const redis = useRedis();

/** The last test needs the default scenarios again, and they take seconds to generate. */
const defaults = new Map();

/** Each seed gives another scenario on each set-up. */
function* scenariosOf(setUp, firstSeed, runs) {
  const variant = SET_UPS.indexOf(setUp);
  for (let seed = firstSeed; seed < firstSeed + runs; seed++) {
    const scenario = defaults.get(`${variant} ${seed}`) ?? scenarioOf(setUp, seed, variant);
    if (seed <= DEFAULT_RUNS) defaults.set(`${variant} ${seed}`, scenario);
    yield [seed, scenario];
  }
}

/** The story of the smallest scenario found that differs from the model too. */
async function shortestStory(scenario, story) {
  async function fails(candidate) {
    // A smaller configuration may be one that startup rejects.
    const shorter = await differenceIn(candidate, redis.url).catch(() => undefined);
    story = shorter ?? story;
    return shorter !== undefined;
  }
  await shrink(scenario, fails, SHRINK_MS);
  return story;
}

describe('under random configurations and requests', () => {
  test.each(SET_UPS)(
    'an app on $adapter with the $store store answers as the model does',
    async (setUp) => {
      for (const [seed, scenario] of scenariosOf(setUp, SEED, RUNS)) {
        const story = await differenceIn(scenario, redis.url);
        if (story)
          throw new Error(`PROPERTY_SEED=${seed} PROPERTY_RUNS=1\n${await shortestStory(scenario, story)}`);
      }
    },
    60_000 + SHRINK_MS + RUNS * 2000,
  );

  test('the default scenarios reach each situation more than once', () => {
    const scenarios = SET_UPS.flatMap((setUp) => [...scenariosOf(setUp, 1, DEFAULT_RUNS)]);
    const reached = scenarios.flatMap(([, scenario]) => [...planOf(scenario).situations]);
    const isRare = (situation) => reached.filter((other) => other === situation).length < 2;
    expect(SITUATIONS.filter(isRare)).toEqual([]);
  });
});
