-- Sets the member ARGV[1] of a JSON object to ARGV[2], or removes it.
local isJson, found = pcall(cjson.decode, redis.call('MGET', KEYS[1])[1])
local switches = {}
for name, value in pairs(isJson and type(found) == 'table' and found or {}) do
  if type(name) == 'string' and type(value) == 'string' then switches[name] = value end
end
switches[ARGV[1]] = ARGV[2]
if next(switches) then redis.call('SET', KEYS[1], cjson.encode(switches)) else redis.call('DEL', KEYS[1]) end
