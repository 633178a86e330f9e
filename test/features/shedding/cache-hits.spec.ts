import { expect, test } from '@jest/globals';
import { isAtOnce } from '../../../lib/features/shedding/cache-hits.js';

test.each([
  ['is far below the usual latency', { unloadedMs: 100, recentMs: 100 }, false, true],
  ['overtakes a backlog', { unloadedMs: 10, recentMs: 2000 }, true, true],
  ['follows a backlog that has just cleared', { unloadedMs: 10, recentMs: 2000 }, false, false],
  ['overtakes requests that are only a little slower', { unloadedMs: 10, recentMs: 10 }, true, false],
])('a request of 1 ms that %s', (_name, latencies, hasOvertaken, isHit) => {
  expect(isAtOnce(1, hasOvertaken, latencies)).toBe(isHit);
});
