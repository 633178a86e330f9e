// Constants and small steps are written into the script. It would otherwise set them, or make a function for them,
// on each call, which takes as long as the step itself.
const [HEADER, LOG_TAG] = ["'>I2I6I5I7I7BB'", 0xf102];
export const HEADER_SIZE = 29;
export const MAX_WHOLE = Number.MAX_SAFE_INTEGER;
/** Spells `'>I<unitBytes>I<gapBytes>'` without turning a number into text, which is slow in Lua. */
export const ENTRY = 'char(62, 73, 48 + unitBytes, 73, 48 + gapBytes)';

/**
 * Reads the `value` of the key `name` into: `used`, the units of all entries; the `oldest` date; the date and the
 * `units` of the `newest` entry; and the widths of the others, which follow the header. A value that is no log has
 * no units. A log that spans more than its `window`, or has outlived it, sets `longerWindow`.
 */
export const READ_HEADER = `
  local length, used, span, tag, newest, units, unitBytes, gapBytes = #value, 0, 0
  if length >= ${HEADER_SIZE} then
    tag, newest, span, used, units, unitBytes, gapBytes = unpackBytes(${HEADER}, value)
    if tag ~= ${LOG_TAG} or unitBytes < 1 or unitBytes > 7 or gapBytes < 1 or gapBytes > 5 or used > ${MAX_WHOLE}
      or used < units or units == 0 or (length - ${HEADER_SIZE}) % (unitBytes + gapBytes) ~= 0 then used = 0
    elseif length == ${HEADER_SIZE} then used, span = units, 0 end
  elseif length > 13 and length < 19 and not string.find(value, '%D') then
    newest, units, unitBytes, gapBytes = sub(value, 1, 13) + 0, sub(value, 14) + 0, 1, 1
    used = units
  end
  local oldest = used > 0 and newest - span
  if oldest and (span > window * 1.001 + 1 or newest + window + 1000 < now and ttlSlack == 0) then
    longerWindow = name
  end
`;

/** The value for the same variables and the packed `entries`. Redis keeps digits as a number, which is smallest. */
export const logValue = (entries: string): string => `
  used == units and units < 100000 and string.format('%013d%d', newest, units)
    or pack(${HEADER}, ${LOG_TAG}, newest, newest - oldest, used, units, unitBytes, gapBytes) .. ${entries}`;

/** Sets `name` to `value` for `ttl`. */
export const WRITE = `
  if ttl ~= lastTtl then lastTtl, lastTtlText = ttl, string.format('%d', ttl + ttlSlack) end
  call('SET', name, value, 'PX', lastTtlText)
`;
