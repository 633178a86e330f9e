import { existsSync, readFileSync } from 'node:fs';

/** The share of the processors' time that a virtual machine's host may take from a measurement. */
const MAX_STOLEN = 0.02;
const ATTEMPTS = 10;

/** The processors' ticks so far, and those of them that the host took. Only Linux tells. */
function ticks() {
  if (!existsSync('/proc/stat')) return { all: 0, stolen: 0 };
  const kinds = readFileSync('/proc/stat', 'utf8').split(/\s+/, 9).slice(1).map(Number);
  return { all: kinds.reduce((sum, count) => sum + count), stolen: kinds.at(-1) };
}

/** Makes `measure` start again if the host took too much. It does not look at the result to decide that. */
export const undisturbed =
  (measure) =>
  async (...args) => {
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      const before = ticks();
      const result = await measure(...args);
      const after = ticks();
      const stolen = (after.stolen - before.stolen) / (after.all - before.all || 1);
      if (stolen <= MAX_STOLEN) return result;
      console.error(`The host took ${(100 * stolen).toFixed(1)}% of the processors' time. Measuring again.`);
    }
    throw new Error("The host keeps taking the processors' time. Measure later, or on another machine.");
  };
