-- A take or a peek: all of its hits are spent, or none.
local KEYS, values = KEYS, require('meters/on-redis/keyspace').values

-- The step is a list of an intent and then the hits. Its keys start at 'key'. Each hit has its counter and its
-- override, then its ban if it has one, and its reset if that ban is per bucket.
--
-- For each hit, this adds to the 'length' items of the reply: the verdict, the limit, the time left of an override (or
-- 0), the wait and any factor as a string, unless the hit was spent under its own limit; then remaining, reset, the
-- date, and the marks. Returns the next key, the new length, and whether the hits may pass.
local function decide(step, intent, key, reply, length)
  local last, passes = #step, true
  if last > 2 and intent == 'spend' then
    local _, _, wouldPass = decide(step, 'peek', key, {}, 0)
    if not wouldPass then intent = 'held-back' end
  end

  for at = 2, last do
    local hit, name, overrideName = step[at], KEYS[key], KEYS[key + 1]
    local meter, ownLimit = require(hit.module), hit.limit
    local limit, overrideLeft, factor = ownLimit, nil, nil
    if values[overrideName] and not hit.ignoresOverride then
      hit, meter, limit, overrideLeft, factor = require('meters/on-redis/overrides').apply(overrideName, hit, meter)
    end

    local verdict, wait, remaining, reset, date, marks
    if hit.ban then
      verdict, wait, remaining, reset, date, marks =
        require('meters/on-redis/bans').charge(meter, hit, name, limit, intent, KEYS[key + 2], KEYS[key + 3])
      key = key + (hit.ban.perBucket and 4 or 3)
    else
      wait, remaining, reset, date, marks = meter.charge(hit, name, limit, intent)
      verdict = wait > 0 and 'refused' or 'admitted'
      key = key + 2
    end
    if verdict ~= 'admitted' and not hit.shadow then passes = false end

    if date == 0 or limit ~= ownLimit or factor then
      reply[length + 1] = verdict
      reply[length + 2] = limit
      reply[length + 3] = overrideLeft or 0
      reply[length + 4] = wait
      length = length + 4
      if factor then length, reply[length + 1] = length + 1, string.format('%.17g', factor) end
    end
    reply[length + 1] = remaining
    reply[length + 2] = reset
    reply[length + 3] = date
    length = length + 3
    if marks then
      for mark = 1, #marks do reply[length + mark] = marks[mark] end
      length = length + #marks
    end
  end
  return key, length, passes
end

return decide
