import { EXACT_UP_TO } from '../../core/sliding-log.js';

export const OPCODES = { take: 1, peek: 2, refund: 3, override: 4 } as const;

/** In the order of the script's verdict codes. */
export const VERDICTS = ['admitted', 'refused', 'newly-banned', 'banned'] as const;

/**
 * Runs a batch of operations in one atomic step. It is the twin of `SlidingLog` and `MemoryStore`;
 * docs/stored-format.md describes the values that it stores.
 *
 * ARGV[1] is a JSON list of numbers: the server time after which the batch must not run, the time that a
 * test holds (or 0), and then each operation with its arguments. KEYS has their keys in the same order.
 *
 *   take, peek  the number of hits; for each: limit, cost, window, shadow, refusals to a ban (0: no ban), ban time
 *               keys for each: counter, override, and ban if it has one
 *               replies for each: verdict, limit, remaining, retry after, reset, date of the spent hit or 0
 *   refund      window, cost, date; key: counter
 *   override    limit, lifetime (0: for ever); key: override
 *
 * The reply starts with the server time and whether the batch ran.
 */
export const SCRIPT = `
local pack, unpackBytes, sub, ceil, max, min = struct.pack, struct.unpack, string.sub, math.ceil, math.max, math.min
local TAKE, REFUND, OVERRIDE = ${OPCODES.take}, ${OPCODES.refund}, ${OPCODES.override}
local ADMITTED, REFUSED, NEWLY_BANNED, BANNED = 0, 1, 2, 3
local EXACT_UP_TO, MAX_WHOLE = ${EXACT_UP_TO}, ${Number.MAX_SAFE_INTEGER}

-- Stored values, each with a two-byte tag. A value that does not fit its tag counts as absent.
local SINGLE, SINGLE_TAG, SINGLE_SIZE = '>I2I6I4', 0xF101, 12       -- date, units
local HEADER, HEADER_TAG, HEADER_SIZE = '>I2I6I5I7I7BB', 0xF102, 29 -- see readLog
local BAN, BAN_TAG, BAN_SIZE = '>I2I6', 0xF103, 8                   -- end
local LIMIT, LIMIT_TAG, LIMIT_SIZE = '>I2I7I6', 0xF104, 15          -- limit, end or 0
local UNITS = { '>I1', '>I2', '>I3', '>I4', '>I5', '>I6', '>I7' }
local GAP = { 'I1', 'I2', 'I3', 'I4', 'I5' }

local args = cjson.decode(ARGV[1])
local time = redis.call('TIME')
local serverNow = time[1] * 1000 + math.floor(time[2] / 1000)
-- The caller has stopped waiting and decided without us: running now would count its requests twice.
if serverNow > args[1] then return { serverNow, 0 } end

local now, ttlSlack = serverNow, 0
if args[2] > 0 then now, ttlSlack = args[2], 3600000 end

-- MGET gives false for a key of another type, which is then overwritten like an absent one.
local values = redis.call('MGET', unpack(KEYS))
local logs, changed, overrides = {}, {}, {}

local function hitDate(limit, window)
  if limit <= EXACT_UP_TO then return now end
  local slot = ceil(window / EXACT_UP_TO)
  return ceil(now / slot) * slot
end

local function bytesFor(number)
  local bytes = 1
  while number >= 256 do number, bytes = number / 256, bytes + 1 end
  return bytes
end

local function touch(log)
  if not log.dirty then log.dirty, changed[#changed + 1] = true, log end
end

-- A log's newest entry is in its fields. The older ones are in 'bytes' from 'at' on, oldest first,
-- each as its units and the gap to the next entry's date.
local function clear(log)
  log.used, log.bytes, log.at, log.unitBytes, log.gapBytes = 0, '', 1, 1, 1
end

local function entryFormat(log)
  return UNITS[log.unitBytes] .. GAP[log.gapBytes]
end

local function readLog(keyIndex, window, isStanding)
  local key, value = KEYS[keyIndex], values[keyIndex]
  local log = logs[key]
  if log then return log end
  log = { key = key, window = window, dirty = false, used = 0, oldest = 0, newest = 0, units = 0,
          bytes = '', at = 1, unitBytes = 1, gapBytes = 1, bannedUntil = 0 }
  logs[key] = log
  if not value then return log end

  local size, tag, newest, span, used, units = #value
  if size == SINGLE_SIZE then
    tag, newest, units = unpackBytes(SINGLE, value)
    if tag ~= SINGLE_TAG then return log end
    span, used = 0, units
  elseif size >= HEADER_SIZE then
    local unitBytes, gapBytes
    tag, newest, span, used, units, unitBytes, gapBytes = unpackBytes(HEADER, value)
    if tag ~= HEADER_TAG or not UNITS[unitBytes] or not GAP[gapBytes] or used < units or used > MAX_WHOLE
      or (size - HEADER_SIZE) % (unitBytes + gapBytes) ~= 0 then return log end
    log.bytes, log.at, log.unitBytes, log.gapBytes = value, HEADER_SIZE + 1, unitBytes, gapBytes
  else
    if isStanding and size == BAN_SIZE then
      local tag, bannedUntil = unpackBytes(BAN, value)
      if tag == BAN_TAG and bannedUntil > now then log.bannedUntil = bannedUntil end
    end
    return log
  end

  local expired = now - window
  if newest <= expired or units == 0 then
    clear(log)
    return log
  end
  -- The server's clock has stepped back. Dates are relative to the newest, so this moves them all.
  if newest > now + ceil(window / EXACT_UP_TO) then
    newest = now
    touch(log)
  end
  local oldest, at = newest - span, log.at
  if oldest <= expired then
    local format = entryFormat(log)
    while oldest <= expired and at <= size do
      local entryUnits, gap
      entryUnits, gap, at = unpackBytes(format, value, at)
      used, oldest = used - entryUnits, oldest + gap
    end
  end
  if at > #log.bytes then used, oldest = units, newest end
  log.used, log.oldest, log.newest, log.units, log.at = max(used, units), min(oldest, newest), newest, units, at
  return log
end

-- Rewrites the older entries with the given widths. 'amend' may change an entry's units; 0 drops it.
local function repack(log, unitBytes, gapBytes, amend)
  local format, bytes, at, date = entryFormat(log), log.bytes, log.at, log.oldest
  local dates, counts = {}, {}
  repeat
    local last, units, gap = at > #bytes, log.units, 0
    if last then date = log.newest else units, gap, at = unpackBytes(format, bytes, at) end
    if amend then units = amend(date, units) end
    if units > 0 then dates[#dates + 1], counts[#counts + 1] = date, units end
    date = min(date + gap, log.newest)
  until last
  clear(log)
  if #dates == 0 then return end

  local entries, used = {}, counts[#counts]
  for i = 1, #dates - 1 do gapBytes = max(gapBytes, bytesFor(dates[i + 1] - dates[i])) end
  log.unitBytes, log.gapBytes = unitBytes, min(gapBytes, #GAP)
  format = entryFormat(log)
  for i = 1, #dates - 1 do
    entries[i], used = pack(format, counts[i], dates[i + 1] - dates[i]), used + counts[i]
  end
  log.used, log.oldest, log.newest, log.units = used, dates[1], dates[#dates], counts[#counts]
  log.bytes = table.concat(entries)
end

local function add(log, date, units)
  if log.used == 0 then
    log.oldest, log.newest, log.units = date, date, 0
  elseif date > log.newest then
    local gap = date - log.newest
    if log.units >= 256 ^ log.unitBytes or gap >= 256 ^ log.gapBytes then
      repack(log, max(log.unitBytes, bytesFor(log.units)), max(log.gapBytes, bytesFor(gap)))
    end
    log.bytes, log.at = sub(log.bytes, log.at) .. pack(entryFormat(log), log.units, gap), 1
    log.newest, log.units = date, 0
  end
  log.units, log.used = log.units + units, log.used + units
  touch(log)
  return log.newest
end

local function timeToFree(log, units)
  local date, at, bytes = log.oldest, log.at, log.bytes
  while units > 1 and at <= #bytes do
    local entryUnits, gap
    entryUnits, gap, at = unpackBytes(entryFormat(log), bytes, at)
    if entryUnits >= units then break end
    units, date = units - entryUnits, date + gap
  end
  return min(date, log.newest) + log.window - now
end

local function readOverride(keyIndex)
  local value = overrides[KEYS[keyIndex]] or values[keyIndex]
  if not value or #value ~= LIMIT_SIZE then return nil end
  local tag, limit, ends = unpackBytes(LIMIT, value)
  return tag == LIMIT_TAG and limit <= MAX_WHOLE and (ends == 0 or ends > now) and limit or nil
end

local reply, replied, arg, key = { serverNow, 1 }, 2, 3, 1
local counters, standings = {}, {}

local function decide(spending)
  local count, first, allowed = args[arg], arg + 1, spending
  arg = first + count * 6

  for hit = 0, count - 1 do
    local a, r = first + hit * 6, replied + hit * 6
    local log, limit = readLog(key, args[a + 2]), readOverride(key + 1) or args[a]
    local standing = args[a + 4] > 0 and readLog(key + 2, args[a + 2], true)
    key = key + (standing and 3 or 2)
    local verdict = log.used + args[a + 1] > limit and REFUSED or ADMITTED
    if standing and standing.bannedUntil > now then verdict = BANNED end
    if verdict ~= ADMITTED and args[a + 3] == 0 then allowed = false end
    counters[hit + 1], standings[hit + 1] = log, standing
    reply[r + 1], reply[r + 2], reply[r + 3], reply[r + 4], reply[r + 5], reply[r + 6] = verdict, limit, 0, 0, 0, 0
  end

  for hit = 0, count - 1 do
    local a, r = first + hit * 6, replied + hit * 6
    local log, standing, verdict, limit = counters[hit + 1], standings[hit + 1], reply[r + 1], reply[r + 2]
    local cost, window, wait = args[a + 1], args[a + 2], 0

    if verdict == ADMITTED then
      if allowed then reply[r + 6] = add(log, hitDate(limit, window), cost) end
    elseif log.used + cost > limit then
      wait = cost > limit and window or timeToFree(log, log.used + cost - limit)
    end

    if verdict == REFUSED and standing and spending then
      add(standing, hitDate(args[a + 4], window), 1)
      if standing.used >= args[a + 4] then
        clear(standing)
        standing.bannedUntil, verdict = now + args[a + 5], NEWLY_BANNED
      end
    end

    if verdict >= NEWLY_BANNED then
      -- The clock has stepped back, or bans have been made shorter.
      if standing.bannedUntil > now + args[a + 5] then
        standing.bannedUntil = now + args[a + 5]
        touch(standing)
      end
      wait = max(wait, standing.bannedUntil - now)
      reply[r + 1], reply[r + 4], reply[r + 5] = verdict, wait, wait
    else
      local used = log.used
      local reset = (used == 0 or limit == 0) and window or timeToFree(log, used - limit + 1)
      if wait > 0 and wait < reset then reset = wait end
      reply[r + 3], reply[r + 4], reply[r + 5] = used < limit and limit - used or 0, wait, reset
    end
  end
  replied = replied + count * 6
end

local function refund()
  local log, cost, date = readLog(key, args[arg]), args[arg + 1], args[arg + 2]
  arg, key = arg + 3, key + 1
  if log.used == 0 or date < log.oldest then return end
  repack(log, log.unitBytes, log.gapBytes, function(entryDate, units)
    return entryDate == date and units - cost or units
  end)
  touch(log)
end

local function override()
  local limit, lifetime = args[arg], args[arg + 1]
  local value = pack(LIMIT, LIMIT_TAG, limit, lifetime > 0 and now + lifetime or 0)
  if lifetime > 0 then
    redis.call('SET', KEYS[key], value, 'PX', lifetime + ttlSlack)
  else
    redis.call('SET', KEYS[key], value)
  end
  overrides[KEYS[key]] = value
  arg, key = arg + 2, key + 1
end

while args[arg] do
  local operation = args[arg]
  arg = arg + 1
  if operation == REFUND then refund() elseif operation == OVERRIDE then override() else decide(operation == TAKE) end
end

-- Only SET, never DEL: a server that is out of memory or read-only then refuses the first write, and so all.
for i = 1, #changed do
  local log = changed[i]
  local value, ends = '', log.newest + log.window
  if log.bannedUntil > now then
    value, ends = pack(BAN, BAN_TAG, log.bannedUntil), log.bannedUntil
  elseif log.used == 0 then
    ends = now + 1
  elseif log.at > #log.bytes and log.units < 2 ^ 32 then
    value = pack(SINGLE, SINGLE_TAG, log.newest, log.units)
  else
    value = pack(HEADER, HEADER_TAG, log.newest, log.newest - log.oldest, log.used, log.units,
                 log.unitBytes, log.gapBytes) .. sub(log.bytes, log.at)
  end
  -- Redis builds an argument in the memory of the last command's, so the first value would keep the size of
  -- a key name. For a bucket of one hit that matters, so a throwaway write uses that memory up.
  if i == 1 and #value == SINGLE_SIZE then redis.call('SET', log.key, value, 'PX', log.window) end
  redis.call('SET', log.key, value, 'PX', ends - now + ttlSlack)
end
return reply
`;
