-- The server's history, which run of which server it is, and its policy of eviction.
-- What it does not say is 0 or empty.
local history = require('meters/quota/history')
local policy = string.match(history.info('memory'), '\nmaxmemory_policy:([%w-]+)')
return { history.read(), history.runOf(history.read()), policy or '' }
