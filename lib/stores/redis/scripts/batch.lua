-- Runs a batch of steps as one. docs/stored-format.md describes the values that it stores.
--
-- ARGV[1] is a JSON list: the server time after which the batch must not run, the time that a test holds (or 0),
-- the distinct steps, and the order in which to run them, by their places. KEYS has their keys in that order.
--
-- A step with 'hits' is a take or a peek. Any other names a function of a module, which is given the step's 'args'
-- and its keys, and adds one number to the reply.
--
-- The reply starts with the server time in microseconds and whether the batch ran. It ends with the name of a key,
-- if one was written under a longer window.
local keyspace = require('meters/on-redis/keyspace')

local deadlineMs, heldMs, steps, order = unpack(cjson.decode(ARGV[1]))
local time = redis.call('TIME')
local stamp = time[1] * 1000000 + time[2]
local serverMs = (stamp - stamp % 1000) / 1000
-- The caller has stopped waiting and decided without us: running now would count its requests twice.
if serverMs > deadlineMs then return { stamp, 0 } end

keyspace.open(KEYS, serverMs, heldMs)
local decide = require('stores/redis/decide')
local reply, length, key = { stamp, 1 }, 2, 1
for place = 1, #order do
  local step = steps[order[place]]
  keyspace.stamp = stamp + place - 1
  if step.hits then
    length = decide(step.hits, step.intent, key, reply, length)
  else
    length = length + 1
    reply[length] = require(step.module)[step.run](step.args, unpack(KEYS, key, key + step.keyCount - 1)) or 0
  end
  key = key + step.keyCount
end
keyspace.close()
reply[length + 1] = keyspace.longerWindowKey
return reply
