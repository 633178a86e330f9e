// One library's counting, without HTTP.
import assert from 'node:assert/strict';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { setImmediate, setTimeout } from 'node:timers/promises';
import { LIMITERS } from '../support/limiters.js';
import { serveCalls } from '../support/processes.js';
import { addressOf, drive, tokenOf } from '../support/subjects.js';
import { openMetered } from './metered.js';

let limiter;
let subjects;
let stepMs;
let made = 0;

/** Makes the next `count` decisions, going round every caller's address and token. All of them must pass. */
async function decide({ count, inFlight }) {
  const end = made + count;
  const startedAt = performance.now();
  const lane = async () => {
    while (made < end) {
      const turn = made++ % subjects.length;
      if (turn === 0 && stepMs) limiter.advance(stepMs);
      assert.ok(limiter.passed(await limiter.consume(turn & 1 ? 'token' : 'ip', subjects[turn])));
    }
  };
  await Promise.all(Array.from({ length: inFlight }, lane));
  return { rate: count / ((performance.now() - startedAt) / 1000) };
}

function heapBytes() {
  globalThis.gc();
  globalThis.gc();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
}

const passes = (subject) => limiter.consume('ip', subject).then(limiter.passed, () => false);

serveCalls({
  decide,

  /** With `stepMs`, our clock is held, and moves on by that much with each pass over the callers. */
  async open({ contender, callers = 0, stepMs: step, ...settings }) {
    await limiter?.close();
    limiter = await (settings.meter ? openMetered(settings) : LIMITERS[contender](settings));
    // Parsed, so that they are flat strings, as those from a request are.
    subjects = JSON.parse(
      JSON.stringify(Array.from({ length: callers }, (_, n) => [addressOf(n), tokenOf(n)]).flat()),
    );
    [stepMs, made] = [step, 0];
    globalThis.gc();
  },

  /** Gives each of `count` addresses `hits` hits, `gapMs` apart. Returns the growth of the heap and its buffers. */
  async fill({ count, hits, gapMs }) {
    const before = heapBytes();
    for (let hit = 0; hit < hits; hit++) {
      limiter.advance?.(gapMs);
      await drive(count, 64, async (n) => assert.ok(await passes(addressOf(n))));
    }
    return heapBytes() - before;
  },

  /** The longest that the event loop is held while idle keys are freed, and the share of the heap that stays. */
  async sweep({ count, windowMs }) {
    const before = heapBytes();
    for (let n = 0; n < count; n++) await limiter.consume('ip', addressOf(n));
    const full = heapBytes() - before;
    await setImmediate();
    const delays = monitorEventLoopDelay({ resolution: 1 });
    limiter.advance(windowMs);
    delays.enable();
    await setTimeout(8000);
    delays.disable();
    return { longestMs: delays.max / 1e6, keptShare: (heapBytes() - before) / full };
  },

  /** One hit opens the window. Bursts come just before and just after its end; returns how many of them pass. */
  async edge({ limit, windowMs }) {
    const burst = async (length) =>
      (await Promise.all(Array.from({ length }, () => passes('192.0.2.1')))).filter(Boolean).length;
    await burst(1);
    await setTimeout(windowMs - 150);
    const before = await burst(limit - 1);
    await setTimeout(300);
    return before + (await burst(limit));
  },
});
