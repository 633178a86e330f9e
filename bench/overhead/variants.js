// The states that one process switches between. Each is the baseline, which has neither feature, with one thing added.
import { median } from '../support/figures.js';

export const VARIANTS = {
  baseline: {},
  traffic: { title: '`traffic`', records: true },
  blocks: { title: '10,000 blocked ranges', blocks: true },
  control: { title: 'Control: nothing' },
  added: { title: 'Control: 2% more work', spins: true },
};

/** What the positive control adds to the CPU time of a request. */
const ADDED_SHARE = 0.02;

let addedSteps = 0;
let steps = 0;
let state = 1;

/** Each step needs the result of the one before, so that the processor cannot overlap them. */
function spin(count) {
  let value = state;
  for (let step = 0; step < count; step++) value = (Math.imul(value, 1_664_525) + 1_013_904_223) | 0;
  state = value;
}

/** Sizes the positive control for requests that take `requestMicros`, by timing its loop alone. */
export function calibrate(requestMicros) {
  const [calls, stepsPerCall] = [1000, 1000];
  const microsPerStep = Array.from({ length: 15 }, () => {
    const before = process.cpuUsage();
    for (let call = 0; call < calls; call++) spin(stepsPerCall);
    const { user, system } = process.cpuUsage(before);
    return (user + system) / (calls * stepsPerCall);
  });
  addedSteps = Math.round((ADDED_SHARE * requestMicros) / median(microsPerStep));
}

/** It is called for each request. */
export const variantWork = () => spin(steps);

/** Off, each feature takes the same path as in an app with `traffic: false`, or with no blocks. */
export function switchTo({ engine }, name) {
  const { records = false, blocks = false, spins = false } = VARIANTS[name];
  const { observers } = engine.signals;
  const others = observers.filter((observer) => observer !== engine.traffic);
  observers.splice(0, Infinity, ...others, ...(records ? [engine.traffic] : []));
  engine.blocks.list.isEmpty = !blocks;
  steps = spins ? addedSteps : 0;
}
