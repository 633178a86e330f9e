-- The calendar quota. A counter is known by 'born', the stamp of its first hit, so one that follows a reset or a loss
-- is another. 'terms' have the end of the period, and 'leftMs', its rest by the clock of the process that chose it.
local keyspace = require('meters/on-redis/keyspace')

local pack, values, MAX_WHOLE = struct.pack, keyspace.values, keyspace.MAX_WHOLE

local COUNTER, COUNTER_TAG, COUNTER_SIZE = '>I2I7I7', 0xf106, 16
local NOTE, NOTE_TAG, CLAIM = '>I2I6', 0xf109, '>I7'
-- Is added to the stamp of a counter that accounts for those before it: they were reset, or have been put back in it.
local SEAL = 2 ^ 52
-- A counter outlives its period by this much, for the processes whose clocks are behind.
local GRACE_MS = 60000
-- It lasts until the period has ended by the server's clock too, unless that is behind by more than this.
local MAX_SKEW_MS = 86400000

-- For each claim of this call in turn, the counter that it changed, or 0.
local claims, hasChanged = {}, false

-- The units used, and the counter's stamp if there is a counter.
local function read(name)
  local value = values[name]
  if not value or #value ~= COUNTER_SIZE then return 0 end
  local tag, used, born = struct.unpack(COUNTER, value)
  if tag ~= COUNTER_TAG or used > MAX_WHOLE or born == 0 or born > MAX_WHOLE then return 0 end
  return used, born
end

local function keepMs(terms)
  local leftMs = terms.leftMs
  return math.max(leftMs, math.min(terms.endMs - keyspace.now, leftMs + MAX_SKEW_MS)) + GRACE_MS
end

local function save(name, terms, used, born)
  used = used < 0 and 0 or used > MAX_WHOLE and MAX_WHOLE or used
  keyspace.write(name, pack(COUNTER, COUNTER_TAG, used, born), keepMs(terms))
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
    save(name, hit, used, date)
  end
  if intent ~= 'peek' then claim(date) end
  return fits and 0 or leftMs, used < limit and limit - used or 0, leftMs, date
end

-- A counter that was only deleted would look like one that the server has lost.
local function empty(hit, name)
  save(name, hit, 0, keyspace.stamp + SEAL)
end

-- The last step of a call that has claims.
local function note(args, noteName)
  if not hasChanged then return end
  keyspace.write(noteName, pack(NOTE, NOTE_TAG, args.callNumber) .. table.concat(claims), args.keepMs)
end

return {
  charge = charge, empty = empty, note = note, read = read, save = save, claim = claim, keepMs = keepMs,
  SEAL = SEAL, NOTE = NOTE, NOTE_TAG = NOTE_TAG, CLAIM = CLAIM,
}
