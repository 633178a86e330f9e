import { codeOf, LOG_HIT_ARGS, METER_CODES, METER_HIT_ARGS, OPCODES, SHAPES } from './codes.js';
import { WRITE } from './log-value.lua.js';
import { LONE_HIT } from './lone-hit.lua.js';
import { plainHit } from './plain-hit.lua.js';
import { QUOTA } from './quota.lua.js';
import { SLOTS } from './slots.lua.js';
import { STEP_NAMES, STEPS } from './steps.lua.js';
import { TOKEN_BUCKET } from './token-bucket.lua.js';

/** The body of a function that returns the operations of the meter `code`, which is not the sliding log. */
const METER_OF = `
  if meters[code] then return meters[code] end
  local define
  if code == ${METER_CODES.quota} then define = function() ${QUOTA} end
  elseif code == ${METER_CODES.bucket} then define = function() ${TOKEN_BUCKET} end
  else define = function() ${SLOTS} end end
  meters[code] = define()
  return meters[code]
`;

/** A reply of up to this many numbers is sooner packed and read than sent as a list. */
const MAX_PACKED = 8;

/** Adds the figures of a spent hit to the reply. */
const REPLY_SPENT = `
  reply[replied + 1] = remaining
  reply[replied + 2] = reset
  reply[replied + 3] = date
  replied = replied + 3
`;

/** Adds what `decide` has returned for the hit whose arguments start at `a`. */
const REPLY = `
  if date == 0 or limit ~= args[a] then
    reply[replied + 1] = -1 - verdict
    reply[replied + 2] = limit
    reply[replied + 3] = wait
    replied = replied + 3
  end
  ${REPLY_SPENT}
  if refilled then
    reply[replied + 1] = now
    reply[replied + 2] = refilled
    reply[replied + 3] = returned
    replied = replied + 3
  end
`;

/**
 * Runs a batch of operations in one atomic step. It is the twin of `MemoryStore`; docs/stored-format.md
 * describes the values that it stores.
 *
 * ARGV[1] is a JSON list of numbers: the server time after which the batch must not run, the time that a
 * test holds (or 0), one of the `SHAPES`, and then each operation with its arguments. KEYS has their keys in
 * the same order. A lone hit has only its limit, its cost, and its window or the rest of its period.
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
 * The reply ends with the name of a key, if one was written with a longer window. A short reply of numbers alone
 * is one string of doubles.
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
local hasRepeats, stored = args[3] == ${SHAPES.repeating}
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
-- The key on which a plain hit has just been tried in vain.
local triedKey
if args[3] >= ${SHAPES.loneLog} then ${LONE_HIT} end

local reply, replied, next, key, written = { stamp, 1, nil, nil, nil }, 2, 4, 1, {}

-- Defining a function takes as long as a step of a hit, so each of these waits until the call needs it.
local meters, write, meterOf
local ${STEP_NAMES}
-- The open logs by key, and their operations.
local logs, Log

while true do
  local opcode = args[next]
  if not opcode then break end
  local at = opcode < 0 and -opcode or next
  local operation, length = args[at]
  -- Most operations are takes of one hit, with no ban or override.
  local plainWidth = operation == ${OPCODES.take} and args[at + 1] == 1 and args[at + 7] == 0 and not stored[key + 1]
    and not (logs and (logs[KEYS[key]] or written[KEYS[key + 1]])) and args[at + 2]

  if plainWidth == ${LOG_HIT_ARGS} and key ~= triedKey then
    local limit, cost, window, spending = args[at + 3], args[at + 4], args[at + 5], true
    ${plainHit('written[name] or stored[key]', 'if hasRepeats then written[name] = value end')}
    if remaining then
      ${REPLY_SPENT}
      key, length = key + 2, ${3 + LOG_HIT_ARGS}
    else triedKey = key end
  end

  if not length and not meters then
    meters = {}
    function write(name, value, ttl)
      ${WRITE}
      written[name] = value
    end
    function meterOf(code) ${METER_OF} end
  end

  if length then -- It was a plain hit on a log.
  elseif plainWidth == ${METER_HIT_ARGS} then
    local a = at + 3
    local limit, meter = args[a], meters[args[a + 7]] or meterOf(args[a + 7])
    local wait, remaining, reset, date, refilled, returned =
      meter.charge(key, limit, args[a + 1], args[a + 2], args[a + 8], true, true)
    local verdict = wait > 0 and ${codeOf('refused')} or ${codeOf('admitted')}
    ${REPLY}
    key, length = key + 2, ${3 + METER_HIT_ARGS}
  elseif operation == ${OPCODES.renew} then
    reply[replied + 1] = meterOf(${METER_CODES.concurrency}).renew(key, unpack(args, at + 1, at + 5))
    replied, key, length = replied + 1, key + 1, 6
  elseif operation == ${OPCODES.note} then
    meterOf(${METER_CODES.quota}).note(key, args[at + 1])
    key, length = key + 1, 2
  elseif operation == ${OPCODES.addUsage} then
    reply[replied + 1] = meterOf(${METER_CODES.quota}).addUsage(key, unpack(args, at + 1, at + 3))
    replied, key, length = replied + 1, key + 1, 4
  elseif operation == ${OPCODES.undo} then
    meterOf(${METER_CODES.quota}).undo(key, unpack(args, at + 1, at + 4))
    key, length = key + 2, 5
  else
    if not decide then ${STEPS} end
    if operation <= ${OPCODES.peek} then
      local width = args[at + 2]
      length = 3 + width * args[at + 1]
      local taking, first, last = operation == ${OPCODES.take}, at + 3, at + length - width
      local spending, hitKey = taking, key
      -- All or nothing: several hits are tried before any is spent.
      for a = first, taking and last > first and last or 0, width do
        if args[a + 3] == 0 and decide(a, hitKey, width) ~= ${codeOf('admitted')} then spending = false end
        hitKey = hitKey + args[a + 6]
      end
      for a = first, last, width do
        local verdict, limit, wait, remaining, reset, date, refilled, returned = decide(a, key, width, spending, taking)
        ${REPLY}
        key = key + args[a + 6]
      end
    elseif operation == ${OPCODES.correct} then
      correct(key, args[at + 1], args[at + 2], args[at + 3], args[at + 4])
      key, length = key + 2, 5
    elseif operation == ${OPCODES.override} then
      setOverride(KEYS[key], args[at + 1], args[at + 2])
      key, length = key + 1, 3
    elseif operation == ${OPCODES.reset} then
      emptyBucket(key, key + 2, args[at + 1], args[at + 2])
      delete(key + 1)
      key, length = key + 3, 3
    else
      local limit = limitOf(written[KEYS[key + 1]] or stored[key + 1] or '', args[at + 1])
      meterOf(${METER_CODES.bucket}).correct(key, limit, unpack(args, at + 2, at + 10))
      key, length = key + 2, 11
    end
  end
  next, stamp = next + (opcode < 0 and 1 or length), stamp + 1
end

if Log then Log.saveAll() end
if replied <= ${MAX_PACKED} and not longerWindow then
  return pack(sub('>${'d'.repeat(MAX_PACKED)}', 1, replied + 1), unpack(reply))
end
reply[replied + 1] = longerWindow
return reply
`;
