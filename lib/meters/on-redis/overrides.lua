-- A limit for one subject, in place of the policy's.
local keyspace = require('meters/on-redis/keyspace')

local OVERRIDE, OVERRIDE_TAG, OVERRIDE_SIZE = '>I2I7I6', 0xf104, 15
-- The same with a factor, or 0, and then the text of a note.
local LONG, LONG_TAG, LONG_SIZE = '>I2I7I6d', 0xf10b, 23

-- As scaled() in meters/hit.ts.
local function scaled(amount, factor)
  if amount == 0 or amount == keyspace.MAX_WHOLE then return amount end
  return math.min(math.max(1, math.floor(amount * factor + 1e-6)), keyspace.MAX_WHOLE - 1)
end

-- The limit, end and factor of the override that holds under the key 'name', if any.
local function read(name)
  local value = keyspace.values[name]
  if not value or #value < OVERRIDE_SIZE then return end
  local isLong = #value >= LONG_SIZE
  local tag, limit, ends, factor = struct.unpack(isLong and LONG or OVERRIDE, value)
  local isOurs = isLong and tag == LONG_TAG or #value == OVERRIDE_SIZE and tag == OVERRIDE_TAG
  if not isOurs or limit > keyspace.MAX_WHOLE or (ends > 0 and ends <= keyspace.now) then return end
  return limit, ends, isLong and factor > 0 and factor or nil
end

-- The limit and the burst that apply to a hit. If an override has changed them: its time left, and its factor.
local function termsOf(name, hit)
  local limit, ends, factor = read(name)
  local burst = hit.burst
  if factor then limit, burst = scaled(hit.limit, factor), burst and scaled(burst, factor) end
  if not limit or (limit == hit.limit and burst == hit.burst) then return hit.limit, hit.burst end
  return limit, burst, ends > 0 and ends - keyspace.now, factor
end

-- The highest limit stands for none.
local function holds(hit, limit)
  return limit > 0 and (limit == keyspace.MAX_WHOLE or hit.cost <= (hit.burst or limit))
end

-- The algorithm under an override that ends in 'left'. A hit that it will not admit by then waits for its 'own' terms.
local function ending(meter, own, left)
  local function charge(hit, name, limit, intent)
    local wait, remaining, reset, date, marks = meter.charge(hit, name, limit, intent)
    if wait > 0 and holds(own, own.limit) and (wait >= left or not holds(hit, limit)) then
      wait = math.max(left, (meter.charge(own, name, own.limit, 'peek')))
      if limit == 0 or reset >= left then reset = wait end
    end
    return wait, remaining, reset, date, marks
  end
  -- What a banned hit has to wait for besides its ban. 'wait' is its wait if it had none, or 0 under a block.
  local function besideBan(hit, name, limit, wait, banLeft)
    if not holds(own, own.limit) then return wait end
    if hit.ban.perBucket then return holds(hit, limit) and 0 or left end
    return banLeft >= left and (meter.charge(own, name, own.limit, 'peek')) or wait
  end
  return { charge = charge, empty = meter.empty, besideBan = besideBan }
end

-- The hit, its algorithm and its limit under the override at 'name', and then that override's time left and factor.
local function apply(name, own, meter)
  local limit, burst, left, factor = termsOf(name, own)
  -- Several steps may share one hit.
  local hit = burst == own.burst and own or setmetatable({ burst = burst }, { __index = own })
  return hit, left and ending(meter, own, left) or meter, limit, left, factor
end

local function set(override, name)
  local ttl, limit, factor, note = override.expiresInMs, override.limit, override.factor, override.note
  local ends = ttl and keyspace.now + ttl or 0
  local long = (factor or note) and struct.pack(LONG, LONG_TAG, limit, ends, factor or 0) .. (note or '')
  keyspace.write(name, long or struct.pack(OVERRIDE, OVERRIDE_TAG, limit, ends), ttl)
end

return { termsOf = termsOf, apply = apply, set = set }
