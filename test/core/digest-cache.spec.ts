import { createHash } from 'node:crypto';
import { afterEach, expect, jest, test } from '@jest/globals';
import { DigestCache } from '../../lib/core/digest-cache.js';

afterEach(() => void jest.useRealTimers());

test.each(['acme', 'joão', '\ud800', 'x'.repeat(500)])(
  'text %# has the same digest, remembered or not',
  (text) => {
    const cache = new DigestCache();
    const expected = createHash('sha256').update(text).digest('base64url').slice(0, 22);
    expect([cache.of(text), cache.of(text)]).toEqual([expected, expected]);
    cache.clear();
  },
);

test('the cache is bounded, and empties within a minute on a single timer', () => {
  jest.useFakeTimers();
  const cache = new DigestCache();
  for (let n = 0; n < 130_000; n++) cache.of(`id${n}`);
  expect([cache.size, jest.getTimerCount()]).toEqual([125_000, 1]);
  jest.advanceTimersByTime(60_000);
  expect([cache.size, jest.getTimerCount()]).toEqual([0, 0]);
});
