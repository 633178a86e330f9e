-- What a server says of its own past, as one number: which run of which server it is, times RUN, plus how often it
-- has evicted or flushed keys. It is 0 if the server does not say. INFO is called from a script because some proxies
-- hang up on it, and because that way it reaches the shard of the script's keys.
local RUN = 2 ^ 24
local LOSSES = { '\nevicted_keys:(%d+)', '\ncmdstat_flushall:calls=(%d+)', '\ncmdstat_flushdb:calls=(%d+)' }

local known

local function info(section)
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and text or ''
end

local function read()
  if known then return known end
  local runId = string.match(info('server'), '\nrun_id:(%x%x%x%x%x%x%x)')
  local counts, losses = info('stats') .. info('commandstats'), 0
  for _, pattern in ipairs(LOSSES) do losses = losses + (string.match(counts, pattern) or 0) end
  known = runId and string.find(counts, LOSSES[1]) and tonumber(runId, 16) * RUN + losses % RUN or 0
  return known
end

local function runOf(history)
  return math.floor(history / RUN)
end

-- Whether this is for certain the server whose history was 'before', and has not been restarted.
local function isSameRun(before)
  return read() ~= 0 and runOf(read()) == runOf(before)
end

-- Whether it has for certain lost no key since.
local function isWholeSince(before)
  return read() ~= 0 and read() == before
end

-- The history, if this call has had to read it.
local function ifRead()
  return known
end

return { info = info, read = read, runOf = runOf, isSameRun = isSameRun, isWholeSince = isWholeSince, ifRead = ifRead }
