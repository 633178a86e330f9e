/**
 * In the order in which they run. Each `file` exports a function of the section's name, which takes a Redis server and
 * the flags, and resolves to `{ text, images }`. `seconds` is roughly what it takes on two idle cores.
 */
export const SECTIONS = {
  admitted: { file: 'http/index.js', seconds: 370 },
  flood: { file: 'http/index.js', seconds: 115 },
  overhead: { file: 'overhead/index.js', seconds: 200 },
  consume: { file: 'decisions/speed.js', seconds: 80 },
  bytes: { file: 'decisions/footprint.js', seconds: 120 },
  edge: { file: 'decisions/footprint.js', seconds: 25 },
  setups: { file: 'setups/index.js', seconds: 180 },
  traffic: { file: 'traffic/index.js', seconds: 90 },
  state: { file: 'operating/state.js', seconds: 55 },
  meters: { file: 'decisions/speed.js', seconds: 40 },
  cluster: { file: 'decisions/cluster.js', seconds: 50 },
  scaling: { file: 'decisions/speed.js', seconds: 65 },
  cost: { file: 'decisions/redis-cost.js', seconds: 20 },
  startup: { file: 'startup/index.js', seconds: 40 },
  refusals: { file: 'http/refusal-cost.js', seconds: 50 },
  job: { file: 'client/index.js', seconds: 95 },
  outage: { file: 'client/index.js', seconds: 60 },
  fleet: { file: 'client/fleet.js', seconds: 55 },
  overload: { file: 'overload/index.js' },
  workloads: { file: 'overload/generated.js' },
  realtime: { file: 'overload/real-time.js' },
  calls: { file: 'setups/index.js' },
};
