import { afterEach, beforeEach, jest } from '@jest/globals';
import { setImmediate } from 'node:timers/promises';
import { createRateLimitedFetch } from '../../../lib/client/index.js';

/** Each way, on the moved clock. */
export const LATENCY_MS = 10;

/** The clock moves only while no real I/O is `busy`, and a test waits for a call or a delay that is `open`. */
let busy = 0;
let open = 0;

async function track(work) {
  busy += 1;
  try {
    return await work;
  } finally {
    busy -= 1;
  }
}

/**
 * Puts the client and the servers in this process on a clock that stands still during real I/O, and otherwise
 * jumps to the next timer. Minutes of traffic then take no time, and a loaded machine changes nothing.
 */
export function useMovedClock() {
  let running = false;
  let driver;

  beforeEach(() => {
    jest.useFakeTimers({ doNotFake: ['nextTick', 'queueMicrotask', 'setImmediate', 'clearImmediate'] });
    const digest = crypto.subtle.digest.bind(crypto.subtle);
    jest.spyOn(crypto.subtle, 'digest').mockImplementation((...args) => track(digest(...args)));
    running = true;
    driver = (async () => {
      for (let idleTurns = 0; running; await setImmediate()) {
        idleTurns = busy > 0 || open === 0 ? 0 : idleTurns + 1;
        if (idleTurns < 3) continue;
        jest.advanceTimersToNextTimer();
        idleTurns = 0;
      }
    })();
  });

  afterEach(async () => {
    running = false;
    await driver;
    jest.useRealTimers();
    jest.restoreAllMocks();
  });
}

async function whileMoving(work) {
  open += 1;
  try {
    return await work;
  } finally {
    open -= 1;
  }
}

export const delay = (ms) => whileMoving(new Promise((resolve) => setTimeout(resolve, ms)));

/** A client for the moved clock. Its `sent` lists the path, time and status of every request. */
export function timedClient(options = {}, latencyMs = () => LATENCY_MS) {
  const sent = [];
  const exchange = async (input, init) => {
    const response = await fetch(input, init);
    return new Response(await response.arrayBuffer(), response);
  };
  const send = async (input, init) => {
    const entry = { path: new URL(input.url).pathname, at: performance.now() };
    sent.push(entry);
    await delay(latencyMs());
    const response = await track(exchange(input, init));
    await delay(latencyMs());
    entry.status = response.status;
    return response;
  };
  const client = createRateLimitedFetch({ fetch: send, random: seeded(1), ...options });
  return Object.assign((input, init) => whileMoving(client(input, init)), {
    sent,
    refused: () => sent.filter(({ status }) => status === 429),
  });
}

/** How long `work` takes on the moved clock. */
export async function timed(work) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

export function seeded(seed) {
  return () => (seed = (seed * 48271) % 2147483647) / 2147483647;
}
