import { EXACT_UP_TO } from '../memory/sliding-log.js';
import { MAX_WHOLE, WRITE } from './log-value.lua.js';
import { plainHit, SLOT_END } from './plain-hit.lua.js';
import { QUOTA } from './quota.lua.js';
import { SLIDING_LOG } from './sliding-log.lua.js';
import { SLOTS } from './slots.lua.js';
import { TOKEN_BUCKET } from './token-bucket.lua.js';

export const OPCODES = {
  take: 1,
  peek: 2,
  correct: 3,
  override: 4,
  reset: 5,
  note: 6,
  renew: 7,
  addUsage: 8,
  undo: 9,
  correctBucket: 10,
} as const;

/** The sliding log is 0. */
export const METER_CODES = { quota: 1, bucket: 2, concurrency: 3 } as const;

/** In the order of the script's verdict codes. */
export const VERDICTS = ['admitted', 'refused', 'newly-banned', 'banned'] as const;

const code = (verdict: (typeof VERDICTS)[number]): number => VERDICTS.indexOf(verdict);

/** The arguments of each hit, in a stage of sliding logs and in any other. */
export const [LOG_HIT_ARGS, METER_HIT_ARGS] = [7, 9];

// The layouts of the stored values other than logs.
const [BAN, BAN_TAG, BAN_SIZE] = ["'>I2I6'", 0xf103, 8];
const [OVERRIDE, OVERRIDE_TAG, OVERRIDE_SIZE] = ["'>I2I7I6'", 0xf104, 15];
const [RESET, RESET_TAG, RESET_SIZE] = ["'>I2I7'", 0xf105, 9];

/**
 * Runs a batch of operations in one atomic step. It is the twin of `MemoryStore`; docs/stored-format.md
 * describes the values that it stores.
 *
 * ARGV[1] is a JSON list of numbers: the server time after which the batch must not run, the time that a
 * test holds (or 0), 1 if a key may come twice, and then each operation with its arguments. KEYS has their keys in
 * the same order.
 *
 *   take, peek     the number of hits, and of arguments for each: limit, cost, window, shadow, refusals to a ban
 *                  (0: no ban), ban time, the number of its keys, and perhaps its meter and that meter's term (the
 *                  rest of the period, the burst, or the holder); keys: counter, override, ban if it has one, reset
 *                  if the ban is per bucket
 *   correct        window, the hit's date and stamp, the change in units; keys: counter, reset
 *   override       limit, lifetime (0: for ever); key: override
 *   reset          window, meter; keys: counter, ban, reset
 *   note           the number of this call; key: note
 *   renew          holder, era, slots freed, the least and the most still held; key: counter. Replies the era.
 *   addUsage       the rest of the period, the counter's stamp (0: any), the units; key: counter. Replies the stamp.
 *   undo           the rest of the period, a call's number, a claim's place and units; keys: counter, note
 *   correctBucket  limit, window, burst, the five figures of the receipt, its units, the change; keys: counter, override
 *   -n             the operation that starts at place n of the list once more, on the next keys
 *
 * The reply starts with the server time in microseconds and whether the batch ran. A hit that is spent under its
 * own limit adds: remaining, reset, date. Any other adds: -1 - verdict, limit, retry after, remaining, reset, date or 0.
 * Under a meter the date is its bucket's stamp or era, and a spent token bucket adds the time and its two totals.
 * The reply ends with the name of a key, if one was written with a longer window.
 *
 * An operation's stamp is that server time plus its place in the batch. Stamps put hits and resets in order.
 */
export const SCRIPT = `
local call, pack, unpackBytes, sub, char = redis.call, struct.pack, struct.unpack, string.sub, string.char
local KEYS, args, time = KEYS, cjson.decode(ARGV[1]), call('TIME')
local stamp = time[1] * 1000000 + time[2]
local now, ttlSlack = (stamp - stamp % 1000) / 1000, 0
-- The caller has stopped waiting and decided without us: running now would count its requests twice.
if now > args[1] then return { stamp, 0 } end
if args[2] > 0 then now, ttlSlack = args[2], 3600000 end

-- MGET gives false for a key of another type, which is then overwritten like an absent one.
local hasRepeats, stored, written = args[3] == 1, nil, {}
if hasRepeats then
  -- Each copy of a long log takes time, so it is read once.
  local names, places = {}, {}
  for _, name in ipairs(KEYS) do
    if not places[name] then names[#names + 1], places[name] = name, #names + 1 end
  end
  local values = call('MGET', unpack(names))
  stored = {}
  for key, name in ipairs(KEYS) do stored[key] = values[places[name]] end
else
  stored = call('MGET', unpack(KEYS))
end

-- The first write is always a SET: a server that is out of memory or read-only then refuses it, and so all.
local lastTtl, lastTtlText, longerWindow
local reply, replied, next, key = { stamp, 1, nil, nil, nil }, 2, 4, 1

-- Most batches have only takes of one hit on a log, with no ban or override. They end here, and are spared the
-- definitions below, which take as long as several hits.
while true do
  local opcode = args[next]
  if not opcode then
    reply[replied + 1] = longerWindow
    return reply
  end
  local at = opcode < 0 and -opcode or next
  if args[at] ~= ${OPCODES.take} or args[at + 1] ~= 1 or args[at + 2] ~= ${LOG_HIT_ARGS} or args[at + 7] > 0
    or stored[key + 1] then break end
  local limit, cost, window, spending = args[at + 3], args[at + 4], args[at + 5], true
  ${plainHit('hasRepeats')}
  if not remaining then break end
  reply[replied + 1] = remaining
  reply[replied + 2] = reset
  reply[replied + 3] = date
  replied, key, stamp, next = replied + 3, key + 2, stamp + 1, next + (opcode < 0 and 1 or ${3 + LOG_HIT_ARGS})
end

local function write(name, value, ttl)
  ${WRITE}
  written[name] = value
end

-- The open logs by key, and their operations. Defining those takes as long as a hit, and most calls need none.
local logs, Log = {}, nil
local function defineLog()
${SLIDING_LOG}
end

-- The operations of the other meters, by code, each defined when the call first needs it.
local meters = {}
local function meterOf(code)
  if meters[code] then return meters[code] end
  local define
  if code == ${METER_CODES.quota} then define = function() ${QUOTA} end
  elseif code == ${METER_CODES.bucket} then define = function() ${TOKEN_BUCKET} end
  else define = function() ${SLOTS} end end
  meters[code] = define()
  return meters[code]
end

-- Spends 'cost' if it fits and 'spending' is set. Returns the wait (0: it fits), remaining, reset, and the date or 0.
local function charge(key, limit, cost, window, spending)
  if not logs[KEYS[key]] then
    ${plainHit('true')}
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

local function delete(key)
  local name = KEYS[key]
  logs[name], written[name] = nil, ''
  call('DEL', name)
end

-- Empties a bucket, and notes when for as long as one of its hits could be corrected.
local function emptyBucket(counterKey, resetKey, window, meter)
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

local function correct(key, window, date, hitStamp, change)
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
local function limitOf(override, limit)
  if #override ~= ${OVERRIDE_SIZE} then return limit end
  local tag, ownLimit, ends = unpackBytes(${OVERRIDE}, override)
  return tag == ${OVERRIDE_TAG} and ownLimit <= ${MAX_WHOLE} and (ends == 0 or ends > now) and ownLimit or limit
end

-- Decides the hit whose arguments start at 'a' and whose keys start at 'key'. Returns the fields of its reply.
local function decide(a, key, width, spending, taking)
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
  local verdict = banLeft > 0 and ${code('banned')} or wait > 0 and ${code('refused')} or ${code('admitted')}
  if verdict == ${code('refused')} and afterRefusals > 0 and taking then
    -- The ban's key holds the log of refusals until there are enough of them.
    local _, strikesLeft = charge(key + 2, afterRefusals, 1, window, true)
    if strikesLeft == 0 then verdict, banLeft = ${code('newly-banned')}, math.huge end
  end
  if banLeft == 0 then return verdict, limit, wait, remaining, reset, date, refilled, returned end

  -- A ban begins; or the clock has stepped back, or bans have been made shorter.
  if banLeft > args[a + 5] then
    banLeft = args[a + 5]
    logs[KEYS[key + 2]] = nil
    write(KEYS[key + 2], pack(${BAN}, ${BAN_TAG}, now + banLeft), banLeft)
  end
  local isPerBucket = args[a + 6] == 4
  if isPerBucket and verdict == ${code('newly-banned')} then emptyBucket(key, key + 3, window, meter) end
  if isPerBucket or wait < banLeft then wait = banLeft end
  return verdict, limit, wait, 0, wait, 0
end

while args[next] do
  local repeated = args[next] < 0
  local at = repeated and -args[next] or next
  local operation, length = args[at]

  if operation <= ${OPCODES.peek} then
    local width = args[at + 2]
    length = 3 + width * args[at + 1]
    local taking, first, last = operation == ${OPCODES.take}, at + 3, at + length - width
    local spending, hitKey = taking, key
    -- All or nothing: several hits are tried before any is spent.
    for a = first, taking and last > first and last or 0, width do
      if args[a + 3] == 0 and decide(a, hitKey, width) ~= ${code('admitted')} then spending = false end
      hitKey = hitKey + args[a + 6]
    end
    for a = first, last, width do
      local verdict, limit, wait, remaining, reset, date, refilled, returned = decide(a, key, width, spending, taking)
      if date == 0 or limit ~= args[a] then
        reply[replied + 1] = -1 - verdict
        reply[replied + 2] = limit
        reply[replied + 3] = wait
        replied = replied + 3
      end
      reply[replied + 1] = remaining
      reply[replied + 2] = reset
      reply[replied + 3] = date
      replied, key = replied + 3, key + args[a + 6]
      if refilled then
        reply[replied + 1] = now
        reply[replied + 2] = refilled
        reply[replied + 3] = returned
        replied = replied + 3
      end
    end
  elseif operation == ${OPCODES.correct} then
    correct(key, args[at + 1], args[at + 2], args[at + 3], args[at + 4])
    key, length = key + 2, 5
  elseif operation == ${OPCODES.override} then
    local name, lifetime = KEYS[key], args[at + 2]
    local value = pack(${OVERRIDE}, ${OVERRIDE_TAG}, args[at + 1], lifetime > 0 and now + lifetime or 0)
    if lifetime > 0 then write(name, value, lifetime) else call('SET', name, value) end
    written[name], key, length = value, key + 1, 3
  elseif operation == ${OPCODES.reset} then
    emptyBucket(key, key + 2, args[at + 1], args[at + 2])
    delete(key + 1)
    key, length = key + 3, 3
  elseif operation == ${OPCODES.renew} then
    reply[replied + 1] = meterOf(${METER_CODES.concurrency}).renew(key, unpack(args, at + 1, at + 5))
    replied, key, length = replied + 1, key + 1, 6
  elseif operation == ${OPCODES.correctBucket} then
    local limit = limitOf(written[KEYS[key + 1]] or stored[key + 1] or '', args[at + 1])
    meterOf(${METER_CODES.bucket}).correct(key, limit, unpack(args, at + 2, at + 10))
    key, length = key + 2, 11
  elseif operation == ${OPCODES.note} then
    meterOf(${METER_CODES.quota}).note(key, args[at + 1])
    key, length = key + 1, 2
  elseif operation == ${OPCODES.addUsage} then
    reply[replied + 1] = meterOf(${METER_CODES.quota}).addUsage(key, unpack(args, at + 1, at + 3))
    replied, key, length = replied + 1, key + 1, 4
  else
    meterOf(${METER_CODES.quota}).undo(key, unpack(args, at + 1, at + 4))
    key, length = key + 2, 5
  end
  next, stamp = next + (repeated and 1 or length), stamp + 1
end

if Log then Log.saveAll() end
reply[replied + 1] = longerWindow
return reply
`;
