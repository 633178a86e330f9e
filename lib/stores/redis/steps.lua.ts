import { EXACT_UP_TO } from '../memory/sliding-log.js';
import { codeOf, METER_CODES, METER_HIT_ARGS } from './codes.js';
import { MAX_WHOLE } from './log-value.lua.js';
import { plainHit, SLOT_END } from './plain-hit.lua.js';
import { SLIDING_LOG } from './sliding-log.lua.js';

// The layouts of the stored values other than meters.
const [BAN, BAN_TAG, BAN_SIZE] = ["'>I2I6'", 0xf103, 8];
const [OVERRIDE, OVERRIDE_TAG, OVERRIDE_SIZE] = ["'>I2I7I6'", 0xf104, 15];
const [RESET, RESET_TAG, RESET_SIZE] = ["'>I2I7'", 0xf105, 9];

/** The functions that `STEPS` assigns. The script declares them as locals. */
export const STEP_NAMES = 'decide, correct, limitOf, setOverride, emptyBucket, delete';

/** The script's steps for all but a plain hit: overrides, bans, resets, corrections and the rest of the sliding log. */
export const STEPS = `
logs = {}
local function defineLog()
${SLIDING_LOG}
end

-- Spends 'cost' if it fits and 'spending' is set. Returns the wait (0: it fits), remaining, reset, and the date or 0.
local function charge(key, limit, cost, window, spending)
  if key ~= triedKey and not logs[KEYS[key]] then
    ${plainHit('written[name] or stored[key]', 'written[name] = value')}
    if remaining then return 0, remaining, reset, date end
  end

  Log = Log or defineLog()
  local log = Log.open(key, window)
  local excess, date = log.used + cost - limit, 0
  if excess <= 0 and spending then date = Log.add(log, limit > ${EXACT_UP_TO} and ${SLOT_END} or now, cost) end
  local used, wait, reset = log.used, 0, window
  if used > 0 and limit > 0 then reset = Log.timeToFree(log, used - limit + 1) end
  if excess > 0 then
    wait = cost > limit and window or Log.timeToFree(log, excess)
    if wait < reset then reset = wait end
  end
  return wait, used < limit and limit - used or 0, reset, date
end

function delete(key)
  local name = KEYS[key]
  logs[name], written[name] = nil, ''
  call('DEL', name)
end

-- Empties a bucket, and notes when for as long as one of its hits could be corrected.
function emptyBucket(counterKey, resetKey, window, meter)
  if meter == ${METER_CODES.concurrency} then return meterOf(meter).empty(counterKey) end
  -- The other meters need no note, but a server that cannot write has to refuse their resets too.
  if meter > 0 then
    write(KEYS[counterKey], '', 1)
    return delete(counterKey)
  end
  write(KEYS[resetKey], pack(${RESET}, ${RESET_TAG}, stamp), window + math.ceil(window / ${EXACT_UP_TO}))
  Log = Log or defineLog()
  Log.discard(counterKey, window)
  delete(counterKey)
end

function correct(key, window, date, hitStamp, change)
  local reset = written[KEYS[key + 1]] or stored[key + 1]
  if reset and #reset == ${RESET_SIZE} then
    local tag, resetStamp = unpackBytes(${RESET}, reset)
    if tag == ${RESET_TAG} and resetStamp >= hitStamp then return end
  end
  -- A date in the future is from before the server's clock stepped back.
  if date > now - window and date <= now + math.ceil(window / ${EXACT_UP_TO}) then
    Log = Log or defineLog()
    Log.amend(Log.open(key, window), date, change)
  end
end

-- The limit in an override's value, or else 'limit'.
function limitOf(override, limit)
  if #override ~= ${OVERRIDE_SIZE} then return limit end
  local tag, ownLimit, ends = unpackBytes(${OVERRIDE}, override)
  return tag == ${OVERRIDE_TAG} and ownLimit <= ${MAX_WHOLE} and (ends == 0 or ends > now) and ownLimit or limit
end

function setOverride(name, limit, lifetime)
  local value = pack(${OVERRIDE}, ${OVERRIDE_TAG}, limit, lifetime > 0 and now + lifetime or 0)
  if lifetime > 0 then write(name, value, lifetime) else call('SET', name, value) end
  written[name] = value
end

-- Decides the hit whose arguments start at 'a' and whose keys start at 'key'. Returns the fields of its reply.
function decide(a, key, width, spending, taking)
  local limit, window, afterRefusals, banLeft = args[a], args[a + 2], args[a + 4], 0
  local override = written[KEYS[key + 1]] or stored[key + 1]
  if override then limit = limitOf(override, limit) end
  local ban = afterRefusals > 0 and (written[KEYS[key + 2]] or stored[key + 2])
  if ban and #ban == ${BAN_SIZE} then
    local tag, ends = unpackBytes(${BAN}, ban)
    if tag == ${BAN_TAG} and ends > now then banLeft = ends - now end
  end

  local meter, wait, remaining, reset, date, refilled, returned = width == ${METER_HIT_ARGS} and args[a + 7] or 0
  spending = spending and banLeft == 0
  if meter == 0 then
    wait, remaining, reset, date = charge(key, limit, args[a + 1], window, spending)
  else
    wait, remaining, reset, date, refilled, returned =
      (meters[meter] or meterOf(meter)).charge(key, limit, args[a + 1], window, args[a + 8], spending, taking, banLeft > 0)
  end
  local verdict = banLeft > 0 and ${codeOf('banned')} or wait > 0 and ${codeOf('refused')} or ${codeOf('admitted')}
  if verdict == ${codeOf('refused')} and afterRefusals > 0 and taking then
    -- The ban's key holds the log of refusals until there are enough of them.
    local _, strikesLeft = charge(key + 2, afterRefusals, 1, window, true)
    if strikesLeft == 0 then verdict, banLeft = ${codeOf('newly-banned')}, math.huge end
  end
  if banLeft == 0 then return verdict, limit, wait, remaining, reset, date, refilled, returned end

  -- A ban begins; or the clock has stepped back, or bans have been made shorter.
  if banLeft > args[a + 5] then
    banLeft = args[a + 5]
    logs[KEYS[key + 2]] = nil
    write(KEYS[key + 2], pack(${BAN}, ${BAN_TAG}, now + banLeft), banLeft)
  end
  local isPerBucket = args[a + 6] == 4
  if isPerBucket and verdict == ${codeOf('newly-banned')} then emptyBucket(key, key + 3, window, meter) end
  if isPerBucket or wait < banLeft then wait = banLeft end
  return verdict, limit, wait, 0, wait, 0
end
`;
