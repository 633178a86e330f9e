import { afterEach, expect, jest, test } from '@jest/globals';
import { memoryStore } from 'nestjs-scoped-rate-limit';
import { hitOf, openGuarded } from '../support.js';

afterEach(() => jest.useRealTimers());

test('a closed store starts no timer', async () => {
  jest.useFakeTimers();
  const { store, take } = await openGuarded(memoryStore());
  const hit = hitOf(5);
  const { receipt } = await take(hit);
  store.close();
  store.correct(hit, receipt, 3);
  store.override(hit.budget, hit.subject, { limit: 2, expiresInMs: 1000 });
  expect(await take(hit)).toMatchObject({ verdict: 'admitted', remaining: 1 });
  expect(jest.getTimerCount()).toBe(0);
});
