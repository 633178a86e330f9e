-- The sliding log. Most hits are appended to its value. For all else it is opened.
local logValue = require('meters/window/value')

local now = require('meters/on-redis/keyspace').now
local EXACT_UP_TO, openLogs, tryAppend = logValue.EXACT_UP_TO, logValue.openLogs, logValue.tryAppend

local function charge(hit, name, limit, intent)
  local cost, window, date = hit.cost, hit.windowMs, now
  if limit > EXACT_UP_TO then
    local slotMs = logValue.slotMs(window)
    date = math.ceil(now / slotMs) * slotMs
  end
  if cost > 0 and not openLogs[name] then
    local remaining, reset, spentAt = tryAppend(name, window, limit, cost, date, intent)
    if remaining then return 0, remaining, reset, spentAt end
  end

  local logs = require('meters/window/log')
  local log = logs.open(name, window)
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

local function empty(hit, name, resetName)
  require('meters/window/changes').empty(hit.windowMs, name, resetName)
end

return { charge = charge, empty = empty }
