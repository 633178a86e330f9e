-- For wrk with one thread: each caller in turn, as a proxy would forward it. Arguments: callers, the first one.
local requests, turn, threads = {}, 0, {}
statuses = {}

function setup(thread) threads[1] = thread end

function init(args)
  for n = 0, tonumber(args[1]) - 1 do
    requests[n + 1] = wrk.format('GET', '/r0', {
      ['X-Forwarded-For'] = string.format('100.%d.%d.%d', 64 + math.floor(n / 65536), math.floor(n / 256) % 256, n % 256),
      ['Authorization'] = string.format('Bearer key_%d_4f9c2b7e8d1a', n),
    })
  end
  turn = tonumber(args[2])
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function response(status) statuses[status] = (statuses[status] or 0) + 1 end

function done(summary, latency)
  local counts, errors = {}, summary.errors
  for status, count in pairs(threads[1]:get('statuses')) do counts[#counts + 1] = string.format('"%d":%d', status, count) end
  print(string.format('{"requests":%d,"seconds":%f,"p99Ms":%f,"errors":%d,"statuses":{%s}}',
    summary.requests, summary.duration / 1e6, latency:percentile(99) / 1000,
    errors.connect + errors.read + errors.write + errors.timeout, table.concat(counts, ',')))
end
