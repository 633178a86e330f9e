-- The keys and the time of one call of the script, which fills them in before it loads any other module. The sliding
-- log may set two more properties, which the script reads after its last step: 'atEnd', a function to call, and
-- 'longerWindowKey', a key that was written under a longer window than it is now read with.
local call, values = redis.call, {}

local keyspace = {
  MAX_WHOLE = 2 ^ 53 - 1,
  -- What each of the call's keys holds by now.
  values = values,
  -- In milliseconds: the server's time, or the one that a test holds.
  now = 0,
  isHeld = false,
  -- The server's time in microseconds, plus the step's place in the call. Stamps put hits and resets in order.
  stamp = 0,
}

local lastTtl, lastTtlText

-- Without 'ttl', the key never expires.
function keyspace.write(name, value, ttl)
  values[name] = value
  if not ttl then return call('SET', name, value) end
  -- Lua is slow to turn a number into text.
  if ttl ~= lastTtl then
    -- A held clock does not move Redis's, by which keys expire, so they get an hour more.
    local slackMs = keyspace.isHeld and 3600000 or 0
    lastTtl, lastTtlText = ttl, string.format('%d', ttl + slackMs)
  end
  call('SET', name, value, 'PX', lastTtlText)
end

-- A server that is out of memory refuses a call whose first write is a SET. After a DEL it would let the call go on.
function keyspace.delete(name)
  keyspace.write(name, '', 1)
  call('DEL', name)
end

return keyspace
