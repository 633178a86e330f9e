import { LONGEST_WAIT_MS, TOTALS_WRAP } from '../memory/token-bucket.js';
import { MAX_WHOLE } from './log-value.lua.js';

const [BUCKET, BUCKET_TAG, BUCKET_SIZE] = ["'>I2I7I6I7I6I7I7I7'", 0xf107, 49];

/**
 * The script's token bucket, the twin of `TokenBucket`, as the body of a function that returns its operations.
 * A bucket is known by the stamp of its first hit, so one that follows a reset is another.
 */
export const TOKEN_BUCKET = `
-- The steps of an ordinary hit compare instead, since each of these calls takes as long as a dozen comparisons.
local floor, min, max = math.floor, math.min, math.max

-- The quotient and remainder of (a * b + extra) / divisor. Past 2 ^ 53 the product is built bit by bit of 'a'.
local function divide(a, b, extra, divisor)
  local total = a * b + extra
  if total <= ${MAX_WHOLE} then
    local rest = total % divisor
    return (total - rest) / divisor, rest
  end
  local quotient, step = floor(extra / divisor), floor(b / divisor)
  local rest, stepRest = extra - quotient * divisor, b - step * divisor
  while a > 0 do
    local room = divisor - stepRest
    if a % 2 == 1 then
      if rest >= room then quotient, rest = quotient + step + 1, rest - room
      else quotient, rest = quotient + step, rest + stepRest end
    end
    if stepRest >= room then step, stepRest = 2 * step + 1, stepRest - room
    else step, stepRest = 2 * step, 2 * stepRest end
    a = floor(a / 2)
  end
  return quotient, rest
end

local function timeToFree(units, progress, limit, window)
  local parts = window - progress - 1
  local wait = 1 + (units > 1 and divide(units - 1, window, parts, limit) or (parts - parts % limit) / limit)
  return wait < ${LONGEST_WAIT_MS} and wait or ${LONGEST_WAIT_MS}
end

-- For how long a hit can be corrected upward.
local function openTime(limit, window, burst)
  if limit == 0 then return window end
  local time = burst > limit and math.ceil(burst * window / limit) or window
  return time < ${LONGEST_WAIT_MS} and time or ${LONGEST_WAIT_MS}
end

-- The bucket as it is now. The last result says that it was saved under another limit, or a later clock.
local function read(key, limit, window)
  local value = written[KEYS[key]] or stored[key]
  if not value or #value ~= ${BUCKET_SIZE} then return 0, 0, 0, 0 end
  local tag, born, savedAt, used, progress, savedLimit, refilled, returned = unpackBytes(${BUCKET}, value)
  if tag ~= ${BUCKET_TAG} or born == 0 or born > ${MAX_WHOLE} or used > ${MAX_WHOLE}
    or refilled > ${MAX_WHOLE} or returned > ${MAX_WHOLE} then return 0, 0, 0, 0 end
  local units
  units, progress = divide(now > savedAt and now - savedAt or 0, limit, progress < window and progress or window - 1, window)
  if units >= used then units, progress = used, 0 end
  refilled = (refilled + units % ${TOTALS_WRAP}) % ${TOTALS_WRAP}
  return used - units, progress, refilled, returned, born, savedLimit ~= limit or savedAt > now
end

local function save(key, limit, window, burst, born, used, progress, refilled, returned)
  local ttl = openTime(limit, window, burst)
  if used > burst and limit > 0 then ttl = max(ttl, timeToFree(used, progress, limit, window)) end
  write(KEYS[key], pack(${BUCKET}, ${BUCKET_TAG}, born, now, used, progress, limit, refilled, returned), ttl)
end

local function charge(key, limit, cost, window, burst, spending, taking, isBanned)
  if limit == 0 then return window, 0, window, 0 end
  local used, progress, refilled, returned, born, isStale = read(key, limit, window)
  local excess, wait, date = used - burst + cost, 0, 0
  if excess > 0 then
    wait = cost > burst and window or timeToFree(excess, progress, limit, window)
    if taking and isStale and used > 0 and not isBanned then
      save(key, limit, window, burst, born, used, progress, refilled, returned)
    end
  elseif spending then
    used, date = used + cost, born or stamp
    save(key, limit, window, burst, date, used, progress, refilled, returned)
  end
  local reset = used == 0 and window or timeToFree(used - burst + 1, progress, limit, window)
  if wait > 0 and wait < reset then reset = wait end
  return wait, used < burst and burst - used or 0, reset, date, date > 0 and refilled, returned
end

local function correct(key, limit, window, burst, wanted, date, usedThen, refilledThen, returnedThen, units, change)
  local used, progress, refilled, returned, born = read(key, limit, window)
  if born ~= wanted then return end
  if change > 0 then
    if now - date >= openTime(limit, window, burst) then return end
    used = min(used + change, ${MAX_WHOLE})
  else
    local inTurn = usedThen - (returned - returnedThen) % ${TOTALS_WRAP}
    local missing = min(max(units, inTurn) - (refilled - refilledThen) % ${TOTALS_WRAP}, used)
    if missing <= 0 or change == 0 then return end
    if missing <= -change then progress = 0 end
    local back = min(missing, -change)
    used, returned = used - back, (returned + back % ${TOTALS_WRAP}) % ${TOTALS_WRAP}
  end
  save(key, limit, window, burst, born, used, progress, refilled, returned)
end

return { charge = charge, correct = correct }
`;
