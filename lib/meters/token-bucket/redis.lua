-- The token bucket. A bucket is identified by the stamp of its first hit, so a reset starts a new one.
local keyspace = require('meters/on-redis/keyspace')

local floor, min, max = math.floor, math.min, math.max
local now, MAX_WHOLE = keyspace.now, keyspace.MAX_WHOLE

local BUCKET, BUCKET_TAG, BUCKET_SIZE = '>I2I7I6I7I6I7I7I7', 0xf107, 49
local EXPIRY_LIMIT_FIELD = 6
-- Two thousand years. No wait is longer, so that every date stays an exact number.
local LONGEST_WAIT_MS = 2 ^ 46
-- The running totals start again from 0 here. Only their differences matter.
local TOTALS_WRAP = 2 ^ 52

-- The quotient and remainder of (a * b + extra) / divisor. Past 2 ^ 53 the product is built bit by bit of 'a'.
local function divide(a, b, extra, divisor)
  local total = a * b + extra
  if total <= MAX_WHOLE then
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
  return wait < LONGEST_WAIT_MS and wait or LONGEST_WAIT_MS
end

-- For how long a hit can be corrected upward.
local function openTime(limit, window, burst)
  if limit == 0 then return window end
  local time = burst > limit and math.ceil(burst * window / limit) or window
  return time < LONGEST_WAIT_MS and time or LONGEST_WAIT_MS
end

-- The bucket as it is now, and then the time of its last change and the limit for which its expiry was set.
local function read(name, limit, window)
  local value = keyspace.values[name]
  if not value or #value ~= BUCKET_SIZE then return 0, 0, 0, 0 end
  local tag, createdAt, savedAt, used, progress, expiryLimit, refilled, refunded = struct.unpack(BUCKET, value)
  if tag ~= BUCKET_TAG or createdAt == 0 or createdAt > MAX_WHOLE or used > MAX_WHOLE
    or refilled > MAX_WHOLE or refunded > MAX_WHOLE then return 0, 0, 0, 0 end
  if progress >= window then progress = window - 1 end
  local units
  units, progress = divide(now > savedAt and now - savedAt or 0, limit, progress, window)
  if units >= used then units, progress = used, 0 end
  refilled = (refilled + units % TOTALS_WRAP) % TOTALS_WRAP
  return used - units, progress, refilled, refunded, createdAt, savedAt, expiryLimit
end

local function timeToLive(limit, window, burst, used, progress)
  local ttl = openTime(limit, window, burst)
  return used > burst and limit > 0 and max(ttl, timeToFree(used, progress, limit, window)) or ttl
end

local function save(name, limit, window, burst, createdAt, used, progress, refilled, refunded)
  local value = struct.pack(BUCKET, BUCKET_TAG, createdAt, now, used, progress, limit, refilled, refunded)
  keyspace.write(name, value, timeToLive(limit, window, burst, used, progress))
end

-- The marks are the time, and the units in use, refilled and refunded, just after the hit.
local function charge(hit, name, limit, intent)
  local cost, window, burst = hit.cost, hit.windowMs, hit.burst
  if limit == 0 then return window, 0, window, 0 end
  -- The highest limit stands for none.
  if limit == MAX_WHOLE then burst = limit end
  local used, progress, refilled, refunded, createdAt, savedAt, expiryLimit = read(name, limit, window)
  local excess, wait, date, marks = used - burst + cost, 0, 0, nil
  if excess > 0 then
    wait = cost > burst and window or timeToFree(excess, progress, limit, window)
    if used > 0 and (intent == 'spend' or intent == 'held-back') then
      if savedAt > now then
        -- The server's clock has gone back. Nothing would refill until it had caught up.
        save(name, limit, window, burst, createdAt, used, progress, refilled, refunded)
      elseif limit < expiryLimit or expiryLimit == 0 then
        -- A refusal leaves the count alone. But a lower limit refills more slowly, so the key has to expire later.
        local fields = { struct.unpack(BUCKET, keyspace.values[name]) }
        fields[EXPIRY_LIMIT_FIELD] = limit
        keyspace.write(name, struct.pack(BUCKET, unpack(fields)), timeToLive(limit, window, burst, used, progress))
      end
    end
  elseif intent == 'spend' then
    used, date = used + cost, createdAt or keyspace.stamp
    marks = { now, used, refilled, refunded }
    save(name, limit, window, burst, date, used, progress, refilled, refunded)
  end
  local reset = used == 0 and window or timeToFree(used - burst + 1, progress, limit, window)
  if wait > 0 and wait < reset then reset = wait end
  return wait, used < burst and burst - used or 0, reset, date, marks
end

-- Adds 'change' to a hit of 'units', which left 'marks' in the bucket 'createdAt'.
local function correct(args, name, overrideName)
  local window, change = args.windowMs, args.change
  local limit, burst = require('meters/on-redis/overrides').termsOf(overrideName, args)
  local used, progress, refilled, refunded, createdAt = read(name, limit, window)
  if createdAt ~= args.createdAt then return end
  local date, usedThen, refilledThen, refundedThen = unpack(args.marks)
  if change > 0 then
    if now - date >= openTime(limit, window, burst) then return end
    used = min(used + change, MAX_WHOLE)
  else
    local inTurn = usedThen - (refunded - refundedThen) % TOTALS_WRAP
    local missing = min(max(args.units, inTurn) - (refilled - refilledThen) % TOTALS_WRAP, used)
    if missing <= 0 or change == 0 then return end
    if missing <= -change then progress = 0 end
    local refund = min(missing, -change)
    used, refunded = used - refund, (refunded + refund % TOTALS_WRAP) % TOTALS_WRAP
  end
  save(name, limit, window, burst, createdAt, used, progress, refilled, refunded)
end

local function empty(_, name)
  keyspace.delete(name)
end

return { charge = charge, correct = correct, empty = empty }
