-- Packs numbers in each width and reads them back, divides the largest as the algorithms do, and writes JSON as the
-- switches do. It returns the time with the results, and writes no key.
local time, numbers = redis.call('TIME'), cjson.decode(ARGV[1])
local layout = '>I1I2I3I4I5I6I7d'
local packed = struct.pack(layout, unpack(numbers))
local hex = string.gsub(packed, '.', function(byte) return string.format('%02x', string.byte(byte)) end)
local now = math.floor((time[1] * 1000000 + time[2]) / 1000)
local quotient, rest = math.floor(numbers[7] / numbers[2]), (numbers[1] - numbers[7]) % 2 ^ 52
local meters = string.format('%d %d ', quotient, rest) .. cjson.encode({ a = '"' })
return { now, hex, string.format('%013d', numbers[6] * 1), meters, 256 ^ 2, struct.unpack(layout, packed) }
