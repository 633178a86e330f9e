-- The stored value of a sliding log: a header, which has the newest entry, and then the older entries.
local keyspace = require('meters/on-redis/keyspace')

local pack, unpackBytes, sub, char = struct.pack, struct.unpack, string.sub, string.char
local now, values, writeKey, MAX_WHOLE = keyspace.now, keyspace.values, keyspace.write, keyspace.MAX_WHOLE

local HEADER, LOG_TAG, HEADER_SIZE = '>I2I6I5I7I7BB', 0xf102, 29
-- Up to this limit every hit keeps its own millisecond. Above it, the window is cut into this many slots.
local EXACT_UP_TO = 1000
-- A log that reaches this many entries is cut into pages. One of 1,000 hits then keeps fewer in its own value.
local MAX_ENTRIES = 150

local function slotMs(window)
  return math.ceil(window / EXACT_UP_TO)
end

-- Spells '>I<unitBytes>I<gapBytes>' without turning a number into text.
local function entryFormat(unitBytes, gapBytes)
  return char(62, 73, 48 + unitBytes, 73, 48 + gapBytes)
end

-- Returns the units of all entries, the oldest date, the date and the units of the newest entry, and the widths of
-- the others. A value that is no log has no units, and nothing else.
local function decode(name, value, window)
  local length = #value
  local tag, newest, span, used, units, unitBytes, gapBytes
  if length >= HEADER_SIZE then
    tag, newest, span, used, units, unitBytes, gapBytes = unpackBytes(HEADER, value)
    if tag ~= LOG_TAG or unitBytes < 1 or unitBytes > 7 or gapBytes < 1 or gapBytes > 5 or used > MAX_WHOLE
      or used < units or (length - HEADER_SIZE) % (unitBytes + gapBytes) ~= 0 then return 0 end
    if length == HEADER_SIZE then used, span = units, 0 end
  elseif length > 13 and length < 19 and not string.find(value, '%D') then
    newest, units, span, unitBytes, gapBytes = sub(value, 1, 13) + 0, sub(value, 14) + 0, 0, 1, 1
    used = units
  else
    return 0
  end
  if units == 0 then return 0 end
  if span > window * 1.001 + 1 or newest + window + 1000 < now and not keyspace.isHeld then
    keyspace.longerWindowKey = name
  end
  return used, newest - span, newest, units, unitBytes, gapBytes
end

-- The packed entries come in two parts, so that they are copied once.
local function write(name, window, used, oldest, newest, units, unitBytes, gapBytes, entries, moreEntries)
  local value
  if used == units and units < 100000 then
    -- Redis keeps digits as a number, which is smallest.
    value = string.format('%013d%d', newest, units)
  else
    value = pack(HEADER, LOG_TAG, newest, newest - oldest, used, units, unitBytes, gapBytes) .. entries .. moreEntries
  end
  writeKey(name, value, newest + window - now)
end

-- The long values that this call has written. If it comes back to one, opening it costs less than more copies.
local written = {}

-- Charges a hit without opening its log, if it fits and at most a few entries have left the window, as is usual.
-- Returns the remaining units, the time to the reset, and the date or 0. For any other hit it does nothing.
local function tryAppend(name, window, limit, cost, date, intent)
  local value, expired, at, closed = values[name] or '', now - window, HEADER_SIZE + 1, ''
  local length, longBytes, fewBytes = #value, 256, 16
  if length > longBytes then
    if written[name] then return end
    written[name] = intent == 'spend'
  end
  local used, oldest, newest, units, unitBytes, gapBytes = decode(name, value, window)
  if used == 0 or newest <= expired then
    used, oldest, newest, units, unitBytes, gapBytes, at = 0, date, date, 0, 1, 1, length + 1
  elseif length >= HEADER_SIZE + MAX_ENTRIES * (unitBytes + gapBytes) then
    return
  end

  while oldest <= expired and at <= length and at <= HEADER_SIZE + fewBytes do
    local spent, gap
    spent, gap, at = unpackBytes(entryFormat(unitBytes, gapBytes), value, at)
    -- An entry without units may be the mark of a page.
    if spent == 0 or string.byte(value, at + unitBytes - 1) == 0 then return end
    used, oldest = used - spent, oldest + gap
  end
  if oldest <= expired or used + cost > limit or used < units or oldest > newest or newest > date then return end
  if intent ~= 'spend' then return limit - used, used > 0 and oldest - expired or window, 0 end

  if date > newest then
    local gap = date - newest
    if units > 255 and units >= 256 ^ unitBytes or gap > 255 and gap >= 256 ^ gapBytes then
      if at <= length then return end
      while units >= 256 ^ unitBytes do unitBytes = unitBytes + 1 end
      while gap >= 256 ^ gapBytes do gapBytes = gapBytes + 1 end
    end
    closed, units = pack(entryFormat(unitBytes, gapBytes), units, gap), 0
  end
  write(name, window, used + cost, oldest, date, units + cost, unitBytes, gapBytes, sub(value, at), closed)
  return limit - used - cost, oldest - expired, date
end

return {
  -- The logs that this call has opened, by key. Each is saved at its end, unless it has been taken out of here.
  openLogs = {},
  HEADER_SIZE = HEADER_SIZE, EXACT_UP_TO = EXACT_UP_TO, MAX_ENTRIES = MAX_ENTRIES,
  slotMs = slotMs, entryFormat = entryFormat, decode = decode, write = write, tryAppend = tryAppend,
}
