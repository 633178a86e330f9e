-- The packed entries of an open log. Only those that an operation passes are read. An open log has:
--
--   used            the units of all entries
--   oldest          the date of the first entry
--   newest, units   the last entry, which is not packed
--   value, to       the stored bytes, of which those up to 'to' still hold
--   tail            the entries that follow those. A position counts through both.
--   from            the position of the first entry
--   isPage          whether it is a part of a longer one
--   size, format    of a packed entry: its units, and the gap to the next one
local logValue = require('meters/window/value')

local pack, unpackBytes, sub = struct.pack, struct.unpack, string.sub
local HEADER_SIZE, entryFormat = logValue.HEADER_SIZE, logValue.entryFormat

local NEVER = math.huge
-- A search reads this many entries one by one, and then so many at a time.
local FIRST_STEPS, STRIDE = 3, 8

-- The open logs by key, and those of them that have to be saved.
local logs, changedLogs = logValue.openLogs, {}

local function touch(log)
  if not log.changed then log.changed, changedLogs[#changedLogs + 1] = true, log end
end

local function setWidths(log, unitBytes, gapBytes)
  log.size, log.format, log.stride = unitBytes + gapBytes, entryFormat(unitBytes, gapBytes), nil
end

local function widthsOf(log)
  local unitBytes = string.byte(log.format, 3) - 48
  return unitBytes, log.size - unitBytes
end

local function empty(log)
  log.used, log.units, log.from, log.to, log.tail = 0, 0, 1, 0, ''
  setWidths(log, 1, 1)
end

-- Opens a value as it is, with the entries that have left the window.
local function load(name, value, window)
  local used, oldest, newest, units, unitBytes, gapBytes = logValue.decode(name, value, window)
  local log = {
    name = name, window = window, used = used, oldest = oldest, newest = newest, units = units,
    value = value, from = HEADER_SIZE + 1, to = HEADER_SIZE, tail = '', size = 0, format = '', changed = false,
  }
  logs[name] = log
  if used == 0 then
    empty(log)
  else
    if #value > log.to then log.to = #value end
    setWidths(log, unitBytes, gapBytes)
  end
  return log
end

local function countOf(log)
  return (log.to + #log.tail + 1 - log.from) / log.size
end

-- The bytes of 'count' entries from position 'at'.
local function bytesOf(log, at, count)
  local to, last = log.to, at + count * log.size - 1
  if at > to then return sub(log.tail, at - to, last - to) end
  if last <= to then return sub(log.value, at, last) end
  return sub(log.value, at, to) .. sub(log.tail, 1, last - to)
end

-- The units and the gaps of 'count' entries, which is 1 or STRIDE, from position 'at'.
local function sum(log, at, count)
  local bytes, to = log.value, log.to
  if at > to then
    bytes, at = log.tail, at - to
  elseif at + count * log.size > to + 1 then
    bytes, at = bytesOf(log, at, count), 1
  end
  if count == 1 then return unpackBytes(log.format, bytes, at) end
  log.stride = log.stride or string.rep(log.format, STRIDE)
  local u1, g1, u2, g2, u3, g3, u4, g4, u5, g5, u6, g6, u7, g7, u8, g8 = unpackBytes(log.stride, bytes, at)
  return u1 + u2 + u3 + u4 + u5 + u6 + u7 + u8, g1 + g2 + g3 + g4 + g5 + g6 + g7 + g8
end

-- Finds, from the nearer end, the first entry that is as late as 'date' or with which 'units' have been spent,
-- or else the newest. Returns its position, its date, and the units before it.
local function seek(log, date, units)
  local from, last, size, newest = log.from, log.to + #log.tail + 1, log.size, log.newest
  local at, atDate, before, steps = from, log.oldest, 0, 0
  if 2 * date > atDate + newest and 2 * units > log.used then
    at, atDate, before = last, newest, log.used - log.units
    while at > from and (atDate > date or before >= units) do
      local count = steps >= FIRST_STEPS and at - STRIDE * size >= from and STRIDE or 1
      at, steps = at - count * size, steps + 1
      local spent, gap = sum(log, at, count)
      atDate, before = atDate - gap, before - spent
    end
    steps = -NEVER
  end
  while at < last and atDate < date do
    local count = steps >= FIRST_STEPS and at + STRIDE * size <= last and STRIDE or 1
    local spent, gap = sum(log, at, count)
    if before + spent < units and (count == 1 or atDate + gap <= date) then
      at, atDate, before, steps = at + count * size, atDate + gap, before + spent, steps + 1
    elseif count == 1 then break
    else steps = -NEVER end
  end
  -- The entries of a damaged value may not add up to its header.
  if at == last or atDate > newest then atDate = newest elseif atDate < log.oldest then atDate = log.oldest end
  return at, atDate, before
end

-- Makes the widths hold 'units' and 'gap', and returns where position 'at' then is. Widths only grow, so all
-- entries are seldom packed again.
local function widen(log, at, units, gap)
  if units < 256 and gap < 256 then return at end
  local unitBytes, gapBytes = widthsOf(log)
  while units >= 256 ^ unitBytes do unitBytes = unitBytes + 1 end
  while gap >= 256 ^ gapBytes do gapBytes = gapBytes + 1 end
  if unitBytes + gapBytes == log.size then return at end
  local format, entries, index = entryFormat(unitBytes, gapBytes), {}, (at - log.from) / log.size
  for from = log.from, log.to + #log.tail, log.size do
    local entryUnits, entryGap = sum(log, from, 1)
    entries[#entries + 1] = pack(format, entryUnits, entryGap)
  end
  log.from, log.to, log.tail = 1, 0, table.concat(entries)
  setWidths(log, unitBytes, gapBytes)
  return 1 + index * log.size
end

-- Puts packed entries in the place of the 'count' from position 'at'.
local function replace(log, at, count, entries)
  local to, tail, after = log.to, log.tail, at + count * log.size
  if at <= to then
    log.to, log.tail = at - 1, entries .. sub(log.value, after, to) .. sub(tail, after > to and after - to or 1)
  elseif at > to + #tail then
    log.tail = tail .. entries
  else
    log.tail = sub(tail, 1, at - to - 1) .. entries .. sub(tail, after - to)
  end
end

-- Puts one or two entries in the place of the 'count' from position 'at'. Returns where that position then is.
local function splice(log, at, count, units, gap, nextUnits, nextGap)
  at = widen(log, at, units, gap)
  if nextUnits then
    at = widen(log, at, nextUnits, nextGap)
    replace(log, at, count, pack(log.format, units, gap) .. pack(log.format, nextUnits, nextGap))
  else
    replace(log, at, count, pack(log.format, units, gap))
  end
  return at
end

return {
  NEVER = NEVER, STRIDE = STRIDE, logs = logs, changedLogs = changedLogs,
  touch = touch, widthsOf = widthsOf, empty = empty, load = load, countOf = countOf, bytesOf = bytesOf,
  sum = sum, seek = seek, widen = widen, replace = replace, splice = splice,
}
