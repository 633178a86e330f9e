import { LOG_HIT_ARGS, METER_CODES, METER_HIT_ARGS, OPCODES, SHAPES } from './codes.js';
import { plainHit } from './plain-hit.lua.js';
import { LONE_QUOTA_HIT } from './quota.lua.js';

const REPLY = "pack('>ddddd', stamp, 1, remaining, reset, date)";

/**
 * Answers a call that is one take with no ban, as most calls of a quiet process and to a Cluster are, before the
 * script has set up what a batch needs. A hit that has an override or does not simply fit is spelt out as a batch.
 */
export const LONE_HIT = `
local limit, cost = args[4], args[5]
if args[3] == ${SHAPES.loneLog} then
  local key, window, spending = 1, args[6], true
  if not stored[2] then
    ${plainHit('stored[key]', '')}
    if remaining then return longerWindow and { stamp, 1, remaining, reset, date, longerWindow } or ${REPLY} end
    triedKey = key
  end
  args = { 0, 0, 0, ${OPCODES.take}, 1, ${LOG_HIT_ARGS}, limit, cost, window, 0, 0, 0, 2 }
else
  local left, callNumber = args[6], args[8]
  if not stored[2] then
    ${LONE_QUOTA_HIT}
    if remaining then return ${REPLY} end
  end
  args = { 0, 0, 0, ${OPCODES.take}, 1, ${METER_HIT_ARGS}, limit, cost, 0, 0, 0, 0, 2, ${METER_CODES.quota}, left,
    ${OPCODES.note}, callNumber }
end
`;
