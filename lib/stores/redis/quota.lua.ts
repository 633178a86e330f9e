import { MAX_WHOLE, WRITE } from './log-value.lua.js';

const [COUNTER, COUNTER_TAG, COUNTER_SIZE] = ["'>I2I7I7'", 0xf106, 16];
const [NOTE, NOTE_TAG, NOTE_SIZE, ENTRY_SIZE] = ["'>I2I6'", 0xf109, 8, 7];

/** A counter outlives its period by this much, for the processes whose clocks are behind. */
const GRACE_MS = 60_000;
/** For how long a call whose reply was lost can be undone. */
export const NOTE_MS = 900_000;

/** Reads the `value` of a counter into `used` and `born`, which is nil if there is none. */
const READ = `
  local tag, used, born
  if value and #value == ${COUNTER_SIZE} then tag, used, born = unpackBytes(${COUNTER}, value) end
  if tag ~= ${COUNTER_TAG} or used > ${MAX_WHOLE} or born == 0 or born > ${MAX_WHOLE} then used, born = 0, nil end
`;

const counterValue = (born: string): string => `pack(${COUNTER}, ${COUNTER_TAG}, used, ${born})`;

const writeNote = (name: string, claims: string): string =>
  `call('SET', ${name}, pack(${NOTE}, ${NOTE_TAG}, callNumber) .. ${claims}, 'PX', '${NOTE_MS}')`;

/** Spends the `cost` of a call's only hit and writes its note, or leaves `remaining` nil. */
export const LONE_QUOTA_HIT = `
local value, remaining, reset, date = stored[1]
${READ}
if used + cost <= limit then
  used, reset, date = used + cost, left, born or stamp
  local name, value, ttl = KEYS[1], ${counterValue('date')}, left + ${GRACE_MS}
  ${WRITE}
  ${writeNote('KEYS[3]', "pack('>I7', date)")}
  remaining = limit - used
end
`;

/**
 * The script's calendar quota, the twin of `Quota`, as the body of a function that returns its operations.
 *
 * A counter is known by the stamp of its first hit, so one that follows a reset is another. `left` is the rest of
 * the period by the clock of the process, which has chosen the period.
 */
export const QUOTA = `
-- For each claim of this call in turn, the counter that it changed, or 0.
local claims, hasChanged = {}, false

local function read(key)
  local value = written[KEYS[key]] or stored[key]
  ${READ}
  return used, born
end

-- Changes the counter 'wanted', or with 0 whichever there is. Returns it, or 0 if it is gone.
local function add(key, left, wanted, change)
  local used, born = read(key)
  if wanted ~= 0 and wanted ~= born then return 0 end
  born, used = born or stamp, math.min(math.max(0, used + change), ${MAX_WHOLE})
  write(KEYS[key], ${counterValue('born')}, left + ${GRACE_MS})
  return born
end

local function claim(born)
  claims[#claims + 1], hasChanged = pack('>I7', born), hasChanged or born > 0
  return born
end

local function charge(key, limit, cost, _, left, spending, taking)
  local used, born = read(key)
  local fits, date = used + cost <= limit, 0
  if fits and spending then
    used, date = used + cost, born or stamp
    write(KEYS[key], ${counterValue('date')}, left + ${GRACE_MS})
  end
  if taking then claim(date) end
  return fits and 0 or left, used < limit and limit - used or 0, left, date
end

local function addUsage(key, left, wanted, units)
  return claim(add(key, left, wanted, units))
end

local function note(key, callNumber)
  if hasChanged then ${writeNote('KEYS[key]', 'table.concat(claims)')} end
end

-- Takes back one claim of an earlier call, if that call ran and the claim has not been taken back yet.
local function undo(key, left, callNumber, place, units)
  local name = KEYS[key + 1]
  local value, at = written[name] or stored[key + 1], ${NOTE_SIZE + 1} + place * ${ENTRY_SIZE}
  if not value or #value < at + ${ENTRY_SIZE - 1} then return end
  local tag, noted = unpackBytes(${NOTE}, value)
  local born = unpackBytes('>I7', value, at)
  if tag ~= ${NOTE_TAG} or noted ~= callNumber or born == 0 then return end
  write(name, sub(value, 1, at - 1) .. pack('>I7', 0) .. sub(value, at + ${ENTRY_SIZE}), ${NOTE_MS})
  add(key, left, born, -units)
end

return { charge = charge, addUsage = addUsage, note = note, undo = undo }
`;
