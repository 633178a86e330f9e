import { EXACT_UP_TO } from '../memory/sliding-log.js';
import { LOG_ENTRIES, NEVER, STRIDE } from './log-entries.lua.js';
import { LOG_PAGES, MAX_ENTRIES, MIN_PAGE_ENTRIES } from './log-pages.lua.js';
import { MAX_WHOLE } from './log-value.lua.js';

/**
 * The script's sliding log, the twin of `SlidingLog`, as the body of a function that returns its operations.
 * A log is opened once for a batch and saved once at its end. Its first and last entries are never in a page.
 */
export const SLIDING_LOG = `
${LOG_ENTRIES}
${LOG_PAGES}
-- The log under a key, less the entries that have left the window.
local function open(key, window)
  local name = KEYS[key]
  if logs[name] then return logs[name] end
  local log, expired = load(name, written[name] or stored[key], window), now - window
  if log.used == 0 or log.newest <= expired then
    empty(log)
    return log
  end
  if log.newest > now and log.newest > now + math.ceil(window / ${EXACT_UP_TO}) then
    -- The server's clock has stepped back. Dates are relative to the newest, so this moves them all.
    log.oldest, log.newest = log.oldest + now - log.newest, now
    touch(log)
  end
  if log.oldest <= expired then
    local at, date, before = seek(log, expired + 1, ${NEVER})
    if inlinePage(log, at, date) then at, date, before = seek(log, expired + 1, ${NEVER}) end
    -- Saved even on a refusal, so that no caller can have a long stretch searched again and again.
    if at - log.from > ${STRIDE} * log.size then touch(log) end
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

-- Adds 'change' units, which may be fewer than none, to the entry of 'date'.
local function amend(log, date, change)
  change = math.min(change, ${MAX_WHOLE} - log.used)
  if log.used == 0 or date > log.newest then return change > 0 and add(log, date, change) end

  local at, atDate = seek(log, date, ${NEVER})
  local isFirst, isLast = at == log.from, at > log.to + #log.tail
  local units, gap = log.units, 0
  if not isLast then
    units, gap = sum(log, at, 1)
    local page, mark, markDate, nextDate = pageAt(log, at, atDate, units, gap)
    if page and date >= markDate then
      if change < 0 and countOf(page) < ${MIN_PAGE_ENTRIES} then
        inlinePage(log, at, atDate)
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
    inlinePage(log, log.from, log.oldest)
  else
    -- An entry comes or goes, which changes the gap of the one before it.
    at = at - log.size
    local unitsBefore, gapBefore = sum(log, at, 1)
    if change > 0 then
      splice(log, at, 1, unitsBefore, math.max(0, gapBefore - (atDate - date)), change, atDate - date)
    elseif isLast then
      if inlinePage(log, at, date - gapBefore) then return amend(log, date, change) end
      replace(log, at, 1, '')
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
  local at, date, before = seek(log, ${NEVER}, units)
  local page = pageAt(log, at, date)
  if page then date = select(2, seek(page, ${NEVER}, units - before)) end
  return date + log.window - now
end

local function saveAll()
  for _, log in ipairs(changedLogs) do
    local name = log.name
    if logs[name] ~= log then
      -- Its key has been given another value.
    elseif log.used == 0 or log.newest + log.window <= now then
      write(name, '', 1)
    else
      if countOf(log) >= ${MAX_ENTRIES} and not log.isPage then cutPages(log) end
      local from, to, tail, unitBytes, gapBytes = log.from, log.to, log.tail, widthsOf(log)
      if from > to then tail = sub(tail, from - to) end
      writeLog(name, log.window, log.used, log.oldest, log.newest, log.units, unitBytes, gapBytes,
        from > to and '' or sub(log.value, from, to), tail)
    end
  end
end

local function discard(key, window)
  dropPages(open(key, window))
end

return { open = open, add = add, amend = amend, timeToFree = timeToFree, discard = discard, saveAll = saveAll }
`;
