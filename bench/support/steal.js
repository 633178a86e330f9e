import { existsSync, readFileSync } from 'node:fs';

/** The share of the processors' time that a virtual machine's host may take from a measurement. */
const MAX_STOLEN = 0.02;
/** The time that one section may spend on measuring again. */
let retryMs = 1000 * Number(process.env.RETRY_SECONDS ?? 90);
let hasKeptDisturbed = false;

/** The processors' ticks so far, and those of them that the host took. Only Linux tells. */
function ticks() {
  if (!existsSync('/proc/stat')) return { all: 0, stolen: 0 };
  const kinds = readFileSync('/proc/stat', 'utf8').split(/\s+/, 9).slice(1).map(Number);
  return { all: kinds.reduce((sum, count) => sum + count), stolen: kinds.at(-1) };
}

/** Whether one of this section's results is of a disturbed measurement, which there was no time left to repeat. */
export const keptDisturbed = () => hasKeptDisturbed;

/** Makes `measure` start again if the host took too much. It does not look at the result to decide that. */
export const undisturbed =
  (measure) =>
  async (...args) => {
    for (;;) {
      const [before, startedAt] = [ticks(), performance.now()];
      const result = await measure(...args);
      const after = ticks();
      const stolen = (after.stolen - before.stolen) / (after.all - before.all || 1);
      if (stolen <= MAX_STOLEN) return result;

      const elapsedMs = performance.now() - startedAt;
      const canRetry = elapsedMs <= retryMs;
      const next = canRetry ? 'Measuring again.' : 'No time is left to measure again.';
      console.error(`The host took ${(100 * stolen).toFixed(1)}% of the processors' time. ${next}`);
      if (!canRetry) {
        hasKeptDisturbed = true;
        return result;
      }
      retryMs -= elapsedMs;
    }
  };
