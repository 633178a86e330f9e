import { EXACT_UP_TO } from '../memory/sliding-log.js';
import { MAX_ENTRIES } from './log-pages.lua.js';
import { ENTRY, HEADER_SIZE, logValue, READ_HEADER, WRITE } from './log-value.lua.js';

/** A value that is longer is worth keeping open, if a batch comes back to it. */
const SHORT_LOG_BYTES = 256;

const SLOT = `math.ceil(window / ${EXACT_UP_TO})`;
/** The date of a hit under a limit too high to be exact. */
export const SLOT_END = `math.ceil(now / ${SLOT}) * ${SLOT}`;

/**
 * Most hits on a sliding log, straight on its value: the hit fits, and at most a few entries have left.
 * It takes `key`, `limit`, `cost`, `window` and `spending`, and gives `remaining`, `reset`, and the `date` or 0.
 * For any other hit it changes nothing and leaves `remaining` nil. `read` is the Lua for the value of the key `name`,
 * and `keep` for handing the new `value` on to the later steps of the call.
 */
export const plainHit = (read: string, keep: string): string => `
local remaining, reset, date
repeat
  local name = KEYS[key]
  local value = ${read} or ''
  if cost == 0 or hasRepeats and #value > ${SHORT_LOG_BYTES} then break end
  ${READ_HEADER}
  date = limit > ${EXACT_UP_TO} and ${SLOT_END} or now
  local expired, at, closed = now - window, ${HEADER_SIZE + 1}, ''
  if used == 0 or newest <= expired then
    used, oldest, newest, units, unitBytes, gapBytes, at = 0, date, date, 0, 1, 1, length + 1
  elseif length >= ${HEADER_SIZE} + ${MAX_ENTRIES} * (unitBytes + gapBytes) then
    break
  end

  while oldest <= expired and at <= length and at <= ${HEADER_SIZE} + 16 do
    local spent, gap
    spent, gap, at = unpackBytes(${ENTRY}, value, at)
    -- An entry without units may be the mark of a page.
    if spent == 0 or string.byte(value, at + unitBytes - 1) == 0 then break end
    used, oldest = used - spent, oldest + gap
  end
  if oldest <= expired or used + cost > limit or used < units or oldest > newest or newest > date then break end
  if not spending then
    remaining, reset, date = limit - used, used > 0 and oldest - expired or window, 0
    break
  end

  if date > newest then
    if units > 255 and units >= 256 ^ unitBytes or date - newest >= 256 ^ gapBytes then
      if at <= length then break end
      while units >= 256 ^ unitBytes do unitBytes = unitBytes + 1 end
      while date - newest >= 256 ^ gapBytes do gapBytes = gapBytes + 1 end
    end
    closed, units, newest = pack(${ENTRY}, units, date - newest), 0, date
  end
  used, units = used + cost, units + cost
  local ttl = newest - expired
  value = ${logValue('sub(value, at) .. closed')}
  ${WRITE}
  ${keep}
  remaining, reset = limit - used, oldest - expired
until true
`;
