-- A log that is open: it is read once in a call, and saved once at its end.
-- Its first and last entries are never in a page.
local keyspace = require('meters/on-redis/keyspace')
local entries = require('meters/window/entries')
local pages = require('meters/window/pages')
local logValue = require('meters/window/value')

local now, NEVER, logs, touch, empty = keyspace.now, entries.NEVER, entries.logs, entries.touch, entries.empty
local sum, seek, countOf, splice = entries.sum, entries.seek, entries.countOf, entries.splice

-- Refunds put a page back into its log once it has no more entries than this, so that pages stay few.
local MIN_PAGE_ENTRIES = 12

-- The log under a key, less the entries that have left the window.
local function open(name, window)
  if logs[name] then return logs[name] end
  local log, expired = entries.load(name, keyspace.values[name] or '', window), now - window
  if log.used == 0 or log.newest <= expired then
    empty(log)
    return log
  end
  if log.newest > now and log.newest > now + logValue.slotMs(window) then
    -- The server's clock has stepped back. Dates are relative to the newest, so this moves them all.
    log.oldest, log.newest = log.oldest + now - log.newest, now
    touch(log)
  end
  if log.oldest <= expired then
    local at, date, before = seek(log, expired + 1, NEVER)
    if pages.inline(log, at, date) then at, date, before = seek(log, expired + 1, NEVER) end
    -- Saved even on a refusal, so that no caller can have a long stretch searched again and again.
    if at - log.from > entries.STRIDE * log.size then touch(log) end
    log.from, log.oldest, log.used = at, date, log.used - before
    if countOf(log) == 0 or log.used < log.units then
      log.from, log.oldest, log.used = log.to + #log.tail + 1, log.newest, log.units
    end
  end
  return log
end

-- Records a hit and returns its date, which is never before the newest entry's.
local function add(log, date, units)
  local used, newest = log.used, log.newest
  if used > 0 and date <= newest then date = newest end
  if units == 0 then return date end
  if used == 0 then
    log.oldest, log.newest, log.units = date, date, units
  elseif date == newest then
    log.units = log.units + units
  else
    splice(log, log.to + #log.tail + 1, 0, log.units, date - newest)
    log.newest, log.units = date, units
  end
  log.used = used + units
  touch(log)
  return date
end

-- Adds 'change' units, which may be negative, to the entry of 'date'.
local function amend(log, date, change)
  change = math.min(change, keyspace.MAX_WHOLE - log.used)
  if log.used == 0 or date > log.newest then
    if change > 0 then add(log, date, change) end
    return
  end

  local at, atDate = seek(log, date, NEVER)
  local isFirst, isLast = at == log.from, at > log.to + #log.tail
  local units, gap = log.units, 0
  if not isLast then
    units, gap = sum(log, at, 1)
    local page, mark, markDate, nextDate = pages.at(log, at, atDate, units, gap)
    if page and date >= markDate then
      if change < 0 and countOf(page) < MIN_PAGE_ENTRIES then
        pages.inline(log, at, atDate)
        return amend(log, date, change)
      end
      local before = page.used
      amend(page, date, change)
      if units > 0 and page.newest == atDate then splice(log, at, 1, page.used, gap)
      else splice(log, mark, 2, 0, page.newest - markDate, page.used, nextDate - page.newest) end
      log.used = math.max(log.used + page.used - before, log.units)
      return touch(log)
    end
  end
  change = math.max(change, atDate == date and -units or 0)
  if change == 0 then return end

  if atDate == date and units + change > 0 then
    if isLast then log.units = units + change else splice(log, at, 1, units + change, gap) end
  elseif isFirst and change > 0 then
    splice(log, at, 0, change, atDate - date)
    log.oldest = date
  elseif isFirst and isLast then
    empty(log)
  elseif isFirst then
    log.from, log.oldest = at + log.size, date + gap
    pages.inline(log, log.from, log.oldest)
  else
    -- An entry comes or goes, which changes the gap of the one before it.
    at = at - log.size
    local unitsBefore, gapBefore = sum(log, at, 1)
    if change > 0 then
      splice(log, at, 1, unitsBefore, math.max(0, gapBefore - (atDate - date)), change, atDate - date)
    elseif isLast then
      if pages.inline(log, at, date - gapBefore) then return amend(log, date, change) end
      entries.replace(log, at, 1, '')
      log.newest, log.units = date - gapBefore, unitsBefore
    else
      splice(log, at, 2, unitsBefore, math.min(gapBefore + gap, log.newest - log.oldest))
    end
  end
  log.used = math.max(log.used + change, log.units)
  touch(log)
end

-- The time until 'units' of those in use have left the window.
local function timeToFree(log, units)
  if units <= 1 then return log.oldest + log.window - now end
  local at, date, before = seek(log, NEVER, units)
  local page = pages.at(log, at, date)
  if page then date = select(2, seek(page, NEVER, units - before)) end
  return date + log.window - now
end

local function save(log)
  if log.used == 0 or log.newest + log.window <= now then return keyspace.write(log.name, '', 1) end
  if countOf(log) >= logValue.MAX_ENTRIES and not log.isPage then pages.cut(log) end
  local from, to, tail, unitBytes, gapBytes = log.from, log.to, log.tail, entries.widthsOf(log)
  if from > to then tail = string.sub(tail, from - to) end
  logValue.write(log.name, log.window, log.used, log.oldest, log.newest, log.units, unitBytes, gapBytes,
    from > to and '' or string.sub(log.value, from, to), tail)
end

function keyspace.atEnd()
  for _, log in ipairs(entries.changedLogs) do
    -- Otherwise its key has been given another value.
    if logs[log.name] == log then save(log) end
  end
end

return { open = open, add = add, amend = amend, timeToFree = timeToFree, dropPages = pages.drop }
