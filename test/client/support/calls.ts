import { setTimeout } from 'node:timers/promises';

/** The error that a call rejects with. Fails if the call resolves. */
export function rejection(promise) {
  return promise.then(
    () => Promise.reject(new Error('The call was expected to reject.')),
    (error) => error,
  );
}

export async function until(condition) {
  while (!condition()) await setTimeout(5);
}

/** Makes `count` calls, `concurrency` at a time, and resolves to their results in order. */
export async function runJob(count, concurrency, call) {
  const results = [];
  let next = 0;
  const work = async () => {
    for (let index = next++; index < count; index = next++) results[index] = await call(index);
  };
  await Promise.all(Array.from({ length: concurrency }, work));
  return results;
}

export async function statusOf(pending) {
  const response = await pending;
  await response.arrayBuffer();
  return response.status;
}
