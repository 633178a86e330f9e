-- Bans, under any algorithm. A ban's key holds a sliding log of refusals until there are enough of them.
local keyspace = require('meters/on-redis/keyspace')
local refusals = require('meters/window/redis')
local openLogs = require('meters/window/value').openLogs

local BAN, BAN_TAG, BAN_SIZE = '>I2I6', 0xf103, 8

local function timeLeft(banName)
  local value = keyspace.values[banName]
  if not value or #value ~= BAN_SIZE then return 0 end
  local tag, ends = struct.unpack(BAN, value)
  return tag == BAN_TAG and ends > keyspace.now and ends - keyspace.now or 0
end

local function impose(banName, forMs)
  openLogs[banName] = nil
  keyspace.write(banName, struct.pack(BAN, BAN_TAG, keyspace.now + forMs), forMs)
end

-- Returns whether this refusal is the one that leads to a ban.
local function countRefusal(hit, banName)
  local _, left = refusals.charge({ cost = 1, windowMs = hit.windowMs }, banName, hit.ban.afterRefusals, 'spend')
  return left == 0
end

-- Charges a hit whose policy has a ban. Returns the verdict, and then what the algorithm's 'charge' does.
local function charge(meter, hit, name, limit, intent, banName, resetName)
  local ban, left, isTake = hit.ban, timeLeft(banName), intent ~= 'peek'
  local wait, remaining, reset, date, marks = meter.charge(hit, name, limit, isTake and left > 0 and 'banned' or intent)
  local verdict = 'banned'
  if left == 0 then
    if wait == 0 then return 'admitted', wait, remaining, reset, date, marks end
    if not isTake or not countRefusal(hit, banName) then return 'refused', wait, remaining, reset, date end
    verdict, left = 'newly-banned', ban.forMs
    impose(banName, left)
    if ban.perBucket then meter.empty(hit, name, resetName) end
  elseif left > ban.forMs then
    -- The clock has stepped back, or bans have been made shorter.
    left = ban.forMs
    impose(banName, left)
  end
  if ban.perBucket then wait = 0 end
  if meter.besideBan then wait = meter.besideBan(hit, name, limit, wait, left) end
  if wait < left then wait = left end
  return verdict, wait, 0, wait, 0
end

-- Empties a bucket, and lifts its subject's ban.
local function reset(hit, name, banName, resetName)
  require(hit.module).empty(hit, name, resetName)
  openLogs[banName] = nil
  keyspace.delete(banName)
end

return { charge = charge, reset = reset }
