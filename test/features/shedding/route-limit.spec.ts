import { expect, test } from '@jest/globals';
import { Flight } from '../../../lib/features/shedding/flight.js';
import { RouteLimit } from '../../../lib/features/shedding/route-limit.js';
import { SharedLimit } from '../../../lib/features/shedding/shared-limit.js';

/** When requests start within 2 s, on a route whose places are all held by requests that hang. */
function probesOf({ areFreed }) {
  const shared = new SharedLimit(5000);
  const limit = new RouteLimit(
    { inFlight: 50, unloadedMs: 20, throughput: 0.1, patienceMs: 1000 },
    shared,
    1,
  );
  shared.parts.add(limit);
  shared.update(1);
  const times = [];
  for (let now = 100; now <= 2000; now += 100) {
    if (!limit.hasRoom(now)) continue;
    const flight = Object.assign(new Flight(), { startedAt: now, sequence: 51 + times.length });
    limit.start(flight);
    if (areFreed) limit.leave(flight);
    times.push(now);
  }
  return times;
}

test('the wait for a probe doubles with each one that is unanswered', () => {
  expect(probesOf({ areFreed: false })).toEqual([300, 900, 2000]);
});

test('it does not for probes that are answered at once, as with a 401 or from a cache', () => {
  expect(probesOf({ areFreed: true })).toEqual([300, 600, 900, 1200, 1500, 1800]);
});
