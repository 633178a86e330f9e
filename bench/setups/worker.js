// The process of one set-up's app.
import { subscribe } from 'node:diagnostics_channel';
import { RateLimiter } from 'nestjs-scoped-rate-limit';
import { interleave } from '../overhead/interleave.js';
import { switchTo, variantWork } from '../overhead/variants.js';
import { forbidFailover } from '../support/limiters.js';
import { cpuMicros, serveCalls } from '../support/processes.js';
import { drive } from '../support/subjects.js';
import { createSetupApp } from './app.js';
import { setupOf } from './catalog.js';
import { INSTRUMENTS } from './instruments.js';
import { bucketsOf } from './requests.js';

let setup;
let limiter;
let received = 0;
/** `{ at, ring }`: a function to call as the request of that number arrives. */
let alarm;
/** If it is set, handlers wait for it. */
let beforeAnswer;
let usedInHandler;

function onRequest() {
  variantWork();
  if (++received === alarm?.at) alarm.ring();
}

function afterRequests(count, ring) {
  alarm = { at: received + count, ring };
}

const handle = () => (beforeAnswer ? beforeAnswer().then(() => ({ ok: true })) : { ok: true });

/** The units that `count` callers, from `first` on, have used of each policy. */
async function usedBy(first, count) {
  const used = {};
  await drive(count, 64, async (n) => {
    for (const { name, policy, subject, options } of bucketsOf(setup, first + n)) {
      const { limit, remaining } = await limiter.inspect(policy, subject, options);
      used[name] = (used[name] ?? 0) + (options?.burst ?? limit) - remaining;
    }
  });
  return used;
}

serveCalls({
  cpuMicros,

  async start({ name, ...settings }) {
    setup = setupOf(name);
    if (setup.app.transport !== 'websocket') subscribe('http.server.request.start', onRequest);
    const startedAt = performance.now();
    const app = await createSetupApp({ ...settings, setup, handle, onMessage: onRequest });
    // Reading a heap profile can block the process for longer than Node keeps an idle connection.
    app.getHttpServer().keepAliveTimeout = 72_000;
    await app.listen(0, setup.app.host);
    const startup = { ms: performance.now() - startedAt };
    if (settings.hasLimiter) limiter = app.get(RateLimiter);
    if (limiter) await setup.prepare?.(limiter);
    // Listening to events would add its own cost to each refusal.
    if (limiter && !setup.isRefused) await forbidFailover(limiter);
    return { url: `http://127.0.0.1:${app.getHttpServer().address().port}`, startup };
  },

  awaitRequests: (count) => new Promise((resolve) => afterRequests(count, resolve)),

  /** Reads an instrument after each of `windows` runs of `count` requests, from one arrival to another. */
  measure: ({ instrument, count, windows }) =>
    new Promise((resolve) => {
      const readings = [];
      const nextWindow = (running) =>
        afterRequests(count, () => {
          readings.push(running.read());
          if (readings.length < windows) return nextWindow(running);
          running.stop?.();
          resolve(readings);
        });
      afterRequests(1, () => nextWindow(INSTRUMENTS[instrument]()));
    }),

  interleave: (input) => interleave(limiter, afterRequests, input),

  switchTo: async (variant) => switchTo(limiter, variant),

  async recordedRequests() {
    const { histogram } = await limiter.traffic('ip');
    return histogram.reduce((sum, { requests }) => sum + requests, 0);
  },

  async usedByAll() {
    return { received, used: await usedBy(0, setup.traffic.callers) };
  },

  /** Makes handlers note what caller `n` has used while they run, which `usedInHandler` then returns. */
  async watchCaller(n) {
    beforeAnswer = async () => (usedInHandler = await usedBy(n, 1));
  },

  usedInHandler: async () => usedInHandler,
});
