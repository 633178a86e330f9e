-- What is done to a sliding log after its hits have been spent.
local keyspace = require('meters/on-redis/keyspace')
local logs = require('meters/window/log')
local logValue = require('meters/window/value')

local RESET, RESET_TAG, RESET_SIZE = '>I2I7', 0xf105, 9

-- Adds 'change' to the hit of that 'date' and 'stamp', unless its bucket has been emptied since.
local function correct(args, name, resetName)
  local window, date, now, reset = args.windowMs, args.date, keyspace.now, keyspace.values[resetName]
  if reset and #reset == RESET_SIZE then
    local tag, resetStamp = struct.unpack(RESET, reset)
    if tag == RESET_TAG and resetStamp >= args.stamp then return end
  end
  -- A date in the future is from before the server's clock stepped back.
  if date <= now - window or date > now + logValue.slotMs(window) then return end
  logs.amend(logs.open(name, window), date, args.change)
end

-- Notes when, for as long as one of the bucket's hits could be corrected.
local function empty(window, name, resetName)
  keyspace.write(resetName, struct.pack(RESET, RESET_TAG, keyspace.stamp), window + logValue.slotMs(window))
  logs.dropPages(logs.open(name, window))
  logValue.openLogs[name] = nil
  keyspace.delete(name)
end

return { correct = correct, empty = empty }
