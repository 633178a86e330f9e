-- Writes after it has read the time, as a batch does.
redis.call('TIME')
for _, key in ipairs(KEYS) do redis.call('SET', key, '1', 'PX', 10000) end
