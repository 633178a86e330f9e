-- Lua reads and writes a value whole, so the middle of a long log is kept under other keys, each a short log.
-- In a page's place stand two entries: a mark, which has no units and names the page by its date, and a summary,
-- which has the page's units and the date of its newest entry.
--
-- Without its page, a summary is an entry like any other, whose units leave the window late and never early.
-- So a page that is evicted, or a reader that knows of none, lets nothing pass the limit.
local entries = require('meters/window/entries')
local logValue = require('meters/window/value')

local STRIDE, logs, load, touch, empty = entries.STRIDE, entries.logs, entries.load, entries.touch, entries.empty
local sum, countOf, bytesOf, widthsOf = entries.sum, entries.countOf, entries.bytesOf, entries.widthsOf
local widen, replace, splice = entries.widen, entries.replace, entries.splice

local PAGE_ENTRIES = 6 * STRIDE

local function pageName(log, date)
  return string.format('%s#%d', log.name, date)
end

-- The page whose mark or summary is at position 'at', dated 'date'. With it come the mark's position and date,
-- and the date of the entry after the summary. A caller that has read the entry gives its units and gap.
local function pageAt(log, at, date, units, gap)
  local size, last = log.size, log.to + #log.tail + 1
  if at >= last or log.isPage then return end
  if not units then units, gap = sum(log, at, 1) end
  local span = gap
  if units > 0 then
    if at == log.from then return end
    local marked
    marked, span = sum(log, at - size, 1)
    if marked > 0 then return end
    at, date = at - size, date - span
  elseif at + size < last then
    units, gap = sum(log, at + size, 1)
  end
  local name = pageName(log, date)
  -- A slot that is being moved, or a server that allows only declared keys, gives an error and so no page.
  local page = logs[name] or load(name, redis.pcall('MGET', name)[1] or '', log.window)
  if units > 0 and page.used == units and page.oldest >= date and page.newest == date + span then
    page.isPage = true
    if page.format == log.format then page.stride = log.stride end
    return page, at, date, date + span + gap
  end
end

-- Puts the entries of the page at position 'at' back into the log. Returns whether there is such a page.
local function inlinePage(log, at, atDate)
  local page, date, nextDate
  page, at, date, nextDate = pageAt(log, at, atDate)
  if not page then return false end
  if at == log.from then
    log.oldest = page.oldest
  elseif page.oldest > date then
    local units, gap = sum(log, at - log.size, 1)
    at = splice(log, at - log.size, 1, units, gap + page.oldest - date)
    at = at + log.size
  end
  -- Each is widened to the other.
  local unitBytes, gapBytes = widthsOf(page)
  at = widen(log, at, 256 ^ (unitBytes - 1), 256 ^ (gapBytes - 1))
  unitBytes, gapBytes = widthsOf(log)
  local from = widen(page, page.from, 256 ^ (unitBytes - 1), 256 ^ (gapBytes - 1))
  local newest = struct.pack(log.format, page.units, nextDate - page.newest)
  replace(log, at, 2, bytesOf(page, from, countOf(page)) .. newest)
  empty(page)
  touch(page)
  touch(log)
  return true
end

-- Makes pages of the entries that follow the last page. A few stay at each end, where most changes are made.
local function cutPages(log)
  local size = log.size
  local at, date, left = log.to + #log.tail + 1, log.newest, 0
  while at > log.from do
    local units, gap = sum(log, at - size, 1)
    if units == 0 then break end
    at, date, left = at - size, date - gap, left + 1
  end
  local kept = at > log.from and 1 or STRIDE
  if left <= kept then return end
  at, date, left = at + kept * size, date + select(2, sum(log, at, kept)), left - kept

  while left >= PAGE_ENTRIES + STRIDE do
    local units, gaps = 0, 0
    for stride = 0, PAGE_ENTRIES - STRIDE, STRIDE do
      local spent, gap = sum(log, at + stride * log.size, STRIDE)
      units, gaps = units + spent, gaps + gap
    end
    local lastUnits, lastGap = sum(log, at + (PAGE_ENTRIES - 1) * log.size, 1)
    local name, span = pageName(log, date), gaps - lastGap
    local isDamaged = date < log.oldest or units > log.used
    if isDamaged or redis.pcall('MGET', name).err then return end
    at = widen(log, at, units, span)
    local unitBytes, gapBytes = widthsOf(log)
    logs[name] = nil
    logValue.write(name, log.window, units, date, date + span, lastUnits, unitBytes, gapBytes,
      bytesOf(log, at, PAGE_ENTRIES - 1), '')
    splice(log, at, PAGE_ENTRIES, 0, span, units, lastGap)
    at, date, left = at + 2 * log.size, date + gaps, left - PAGE_ENTRIES
  end
end

local function dropPages(log)
  local date = log.oldest
  for at = log.from, log.to + #log.tail, log.size do
    local units, gap = sum(log, at, 1)
    local page = units == 0 and pageAt(log, at, date, units, gap)
    if page then
      empty(page)
      touch(page)
    end
    date = date + gap
  end
end

return { at = pageAt, inline = inlinePage, cut = cutPages, drop = dropPages }
