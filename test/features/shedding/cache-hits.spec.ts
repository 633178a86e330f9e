import { expect, test } from '@jest/globals';
import { CacheHits } from '../../../lib/features/shedding/cache-hits.js';

test.each([
  ['are far below the usual latency', { unloadedMs: 100, recentMs: 100 }, false, true],
  ['overtake a backlog', { unloadedMs: 10, recentMs: 2000 }, true, true],
  ['follow a backlog that has just cleared', { unloadedMs: 10, recentMs: 2000 }, false, false],
  ['overtake requests that are only a little slower', { unloadedMs: 10, recentMs: 10 }, true, false],
])('requests of 1 ms that %s', (_name, latencies, hasOvertaken, areHits) => {
  const hits = new CacheHits();
  for (let n = 0; n < 20; n++) hits.add(1, hasOvertaken, latencies);
  expect(hits.areMany).toBe(areHits);
});
