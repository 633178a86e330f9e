-- The count of a quota while a call works on it. history.lua says how a count outlives a loss of data.
--
--   used          the units spent
--   first, last   the stamps of the first and the last change in its newest segment, or 0 if there is no count
--   history       its other segments, as history.lua packs them
--   phase         'open' if this server may add to the newest segment, and otherwise 'closed'; 'changed' until saved
--   leftMs, endMs the rest and the end of the period, as the caller has them
--   keptUntilMs   the end that the key expires by
local keyspace = require('meters/on-redis/keyspace')

local pack, unpackStruct, sub, values = struct.pack, struct.unpack, string.sub, keyspace.values

local COUNT, COUNT_TAG, COUNT_SIZE = '>I2I7I7I7I6c8', 0xf110, 37
local RESET_SIZE, SEGMENT_SIZE, MAX_HISTORY_SIZE, MAX_WHOLE = 7, 35, 4096, 0x1fffffffffffff
-- A count outlives its period by this much, for the processes whose clocks are behind.
local GRACE_MS = 60000
-- It lasts until the period has ended by the server's clock too, unless that is behind by more than this.
local MAX_SKEW_MS = 86400000

-- Tells this run of the server from any other, by where its Lua lies in memory. Unlike INFO, that is cheap enough for
-- every call and open to every script, so a failover shows even behind a proxy that keeps the connection.
local server = sub(tostring(redis), -11, -4)

-- The count in a value. One that is not ours is empty.
local function decode(value, leftMs, endMs)
  local size = value and #value - COUNT_SIZE or -1
  if size == 0 or size > 0 and size < MAX_HISTORY_SIZE and size % SEGMENT_SIZE == RESET_SIZE then
    local tag, first, last, used, keptUntilMs, writer = unpackStruct(COUNT, value)
    if tag == COUNT_TAG and 0 < first and first <= last and last < MAX_WHOLE and used <= MAX_WHOLE then
      return {
        used = used, first = first, last = last, history = size == 0 and '' or sub(value, COUNT_SIZE + 1),
        phase = writer == server and 'open' or 'closed', leftMs = leftMs, endMs = endMs, keptUntilMs = keptUntilMs,
      }
    end
  end
  return {
    used = 0, first = 0, last = 0, history = '', phase = 'closed', leftMs = leftMs, endMs = endMs, keptUntilMs = endMs,
  }
end

-- Writes the count if it has changed. Returns its value, or an empty string if there is none.
local function save(count, name)
  if count.phase ~= 'changed' then return count.first > 0 and values[name] or '' end
  local untilMs = count.keptUntilMs
  local leftMs, serverLeftMs = count.leftMs + untilMs - count.endMs, untilMs - keyspace.now
  if serverLeftMs > leftMs then leftMs = math.min(serverLeftMs, leftMs + MAX_SKEW_MS) end
  local value = pack(COUNT, COUNT_TAG, count.first, count.last, count.used, untilMs, server) .. count.history
  keyspace.write(name, value, leftMs + GRACE_MS)
  return value
end

-- Adds units to the newest segment, whose first stamp it returns: that dates the change.
local function add(count, units)
  local stamp = keyspace.stamp
  if count.first == 0 then
    count.first = stamp
  elseif count.phase == 'closed' then
    require('meters/quota/history').beginSegment(count)
  end
  local used = count.used + units
  count.used = used < 0 and 0 or used > MAX_WHOLE and MAX_WHOLE or used
  -- It grows even if the clock has stepped back.
  count.last, count.phase = stamp > count.last and stamp or count.last + 1, 'changed'
  return count.first
end

return { decode = decode, save = save, add = add }
