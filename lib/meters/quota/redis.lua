-- The calendar quota. A counter is known by the stamp of its first hit, so one that follows a reset is another.
-- 'leftMs' is the rest of the period by the clock of the process, which has chosen the period.
local keyspace = require('meters/on-redis/keyspace')

local pack, unpackBytes = struct.pack, struct.unpack
local values, MAX_WHOLE = keyspace.values, keyspace.MAX_WHOLE

local COUNTER, COUNTER_TAG, COUNTER_SIZE = '>I2I7I7', 0xf106, 16
local NOTE, NOTE_TAG, NOTE_SIZE = '>I2I6', 0xf109, 8
local CLAIM, CLAIM_SIZE = '>I7', 7
-- A counter outlives its period by this much, for the processes whose clocks are behind.
local GRACE_MS = 60000

-- For each claim of this call in turn, the counter that it changed, or 0.
local claims, hasChanged = {}, false

-- The units used, and the counter's stamp if there is a counter.
local function read(name)
  local value = values[name]
  if not value or #value ~= COUNTER_SIZE then return 0 end
  local tag, used, born = unpackBytes(COUNTER, value)
  if tag ~= COUNTER_TAG or used > MAX_WHOLE or born == 0 or born > MAX_WHOLE then return 0 end
  return used, born
end

local function save(name, leftMs, used, born)
  keyspace.write(name, pack(COUNTER, COUNTER_TAG, used, born), leftMs + GRACE_MS)
end

-- Changes the counter 'wanted', or with 0 whichever there is. Returns it, or 0 if it is gone.
local function add(name, leftMs, wanted, change)
  local used, born = read(name)
  if wanted ~= 0 and wanted ~= born then return 0 end
  born = born or keyspace.stamp
  save(name, leftMs, math.min(math.max(0, used + change), MAX_WHOLE), born)
  return born
end

local function claim(born)
  claims[#claims + 1], hasChanged = pack(CLAIM, born), hasChanged or born > 0
  return born
end

local function charge(hit, name, limit, intent)
  local used, born = read(name)
  local leftMs, fits, date = hit.leftMs, used + hit.cost <= limit, 0
  if fits and intent == 'spend' then
    used, date = used + hit.cost, born or keyspace.stamp
    save(name, leftMs, used, date)
  end
  if intent ~= 'peek' then claim(date) end
  return fits and 0 or leftMs, used < limit and limit - used or 0, leftMs, date
end

local function correct(args, name)
  return claim(add(name, args.leftMs, args.born, args.change))
end

local function empty(_, name)
  keyspace.delete(name)
end

-- The last step of a call that has claims.
local function note(args, noteName)
  if not hasChanged then return end
  keyspace.write(noteName, pack(NOTE, NOTE_TAG, args.callNumber) .. table.concat(claims), args.keepMs)
end

-- Takes back one claim of an earlier call, if that call ran and the claim has not been taken back yet.
local function undo(args, name, noteName)
  local value, at = values[noteName], NOTE_SIZE + 1 + args.place * CLAIM_SIZE
  if not value or #value < at + CLAIM_SIZE - 1 then return end
  local tag, callNumber = unpackBytes(NOTE, value)
  local born = unpackBytes(CLAIM, value, at)
  if tag ~= NOTE_TAG or callNumber ~= args.callNumber or born == 0 then return end
  local before, after = string.sub(value, 1, at - 1), string.sub(value, at + CLAIM_SIZE)
  keyspace.write(noteName, before .. pack(CLAIM, 0) .. after, args.keepMs)
  add(name, args.leftMs, born, -args.units)
end

return { charge = charge, correct = correct, empty = empty, note = note, undo = undo }
