-- The keys and the time of one call of the script, which opens this module before it loads any other.
local call = redis.call

-- A held clock does not move Redis's, by which keys expire.
local HELD_SLACK_MS = 3600000

-- What each of the call's keys holds by now.
local values = {}
local endings = {}
local keyspace
local lastTtl, lastTtlText

local function open(names, serverMs, heldMs)
  keyspace.isHeld = heldMs > 0
  keyspace.now = keyspace.isHeld and heldMs or serverMs
  -- MGET gives false for a key of another type, which is then overwritten like an absent one.
  local found = call('MGET', unpack(names))
  for at = 1, #names do
    if found[at] then values[names[at]] = found[at] end
  end
end

-- Without 'ttl', the key never expires.
local function write(name, value, ttl)
  values[name] = value
  if not ttl then return call('SET', name, value) end
  -- Lua is slow to turn a number into text.
  if ttl ~= lastTtl then
    lastTtl, lastTtlText = ttl, string.format('%d', keyspace.isHeld and ttl + HELD_SLACK_MS or ttl)
  end
  call('SET', name, value, 'PX', lastTtlText)
end

-- A server that is out of memory refuses a call whose first write is a SET. After a DEL it would let the call go on.
local function delete(name)
  write(name, '', 1)
  call('DEL', name)
end

-- Has 'save' called after the last step.
local function atEnd(save)
  endings[#endings + 1] = save
end

local function close()
  for at = 1, #endings do endings[at]() end
end

keyspace = {
  MAX_WHOLE = 2 ^ 53 - 1,
  values = values,
  -- In milliseconds: the server's time, or the one that a test holds.
  now = 0,
  isHeld = false,
  -- The server's time in microseconds, plus the step's place in the call. Stamps put hits and resets in order.
  stamp = 0,
  -- A key that was written under a longer window than it is now read with.
  longerWindowKey = nil,
  open = open, write = write, delete = delete, atEnd = atEnd, close = close,
}
return keyspace
