-- The sliding log.
local keyspace = require('meters/on-redis/keyspace')
local logValue = require('meters/window/value')

local pack, unpackBytes, sub = struct.pack, struct.unpack, string.sub
local now, values = keyspace.now, keyspace.values
local HEADER_SIZE, EXACT_UP_TO, MAX_ENTRIES = logValue.HEADER_SIZE, logValue.EXACT_UP_TO, logValue.MAX_ENTRIES
local decode, write, entryFormat = logValue.decode, logValue.write, logValue.entryFormat

local RESET, RESET_TAG, RESET_SIZE = '>I2I7', 0xf105, 9
-- 'append' drops no more bytes of entries than this.
local FEW_BYTES = 16

-- The module of open logs, which most calls never load.
local logs

local function open(name, window)
  logs = logs or require('meters/window/log')
  return logs.open(name, window)
end

-- Spends a hit without opening its log, if it fits and at most a few entries have left the window, as is usual.
-- Returns the units in use and the oldest date. For any other hit it changes nothing, and returns nothing.
local function append(name, window, limit, cost, date)
  local value, expired, at, closed = values[name] or '', now - window, HEADER_SIZE + 1, ''
  local length = #value
  local used, oldest, newest, units, unitBytes, gapBytes = decode(name, value, window)
  if used == 0 or newest <= expired then
    used, oldest, newest, units, unitBytes, gapBytes, at = 0, date, date, 0, 1, 1, length + 1
  elseif length >= HEADER_SIZE + MAX_ENTRIES * (unitBytes + gapBytes) then
    return
  end

  while oldest <= expired and at <= length and at <= HEADER_SIZE + FEW_BYTES do
    local spent, gap
    spent, gap, at = unpackBytes(entryFormat(unitBytes, gapBytes), value, at)
    -- An entry without units may be the mark of a page.
    if spent == 0 or string.byte(value, at + unitBytes - 1) == 0 then return end
    used, oldest = used - spent, oldest + gap
  end
  if oldest <= expired or used + cost > limit or used < units or oldest > newest or newest > date then return end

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
  return used + cost, oldest
end

local function charge(hit, name, limit, intent)
  local cost, window, date = hit.cost, hit.windowMs, now
  if limit > EXACT_UP_TO then
    local slotMs = logValue.slotMs(window)
    date = math.ceil(now / slotMs) * slotMs
  end
  if intent == 'spend' and cost > 0 and not (logs and logs.byName[name]) then
    local used, oldest = append(name, window, limit, cost, date)
    if used then return 0, limit - used, oldest + window - now, date end
  end

  local log = open(name, window)
  local excess = log.used + cost - limit
  date = excess <= 0 and intent == 'spend' and logs.add(log, date, cost) or 0
  local used, wait, reset = log.used, 0, window
  if used > 0 and limit > 0 then reset = logs.timeToFree(log, used - limit + 1) end
  if excess > 0 then
    wait = cost > limit and window or logs.timeToFree(log, excess)
    if wait < reset then reset = wait end
  end
  return wait, used < limit and limit - used or 0, reset, date
end

-- Adds 'change' to the hit of that 'date' and 'stamp', unless its bucket has been emptied since.
local function correct(args, name, resetName)
  local window, date, reset = args.windowMs, args.date, values[resetName]
  if reset and #reset == RESET_SIZE then
    local tag, resetStamp = unpackBytes(RESET, reset)
    if tag == RESET_TAG and resetStamp >= args.stamp then return end
  end
  -- A date in the future is from before the server's clock stepped back.
  if date <= now - window or date > now + logValue.slotMs(window) then return end
  local log = open(name, window)
  logs.amend(log, date, args.change)
end

-- Comes before a key is given another value, so that its open log is not saved over that.
local function forget(name)
  if logs then logs.byName[name] = nil end
end

-- Notes when, for as long as one of the bucket's hits could be corrected.
local function empty(hit, name, resetName)
  local window = hit.windowMs
  keyspace.write(resetName, pack(RESET, RESET_TAG, keyspace.stamp), window + logValue.slotMs(window))
  local log = open(name, window)
  logs.dropPages(log)
  forget(name)
  keyspace.delete(name)
end

return { charge = charge, correct = correct, empty = empty, forget = forget }
