-- What has happened to a quota's counter besides hits. Only a counter that was lowered or restored has a ledger.
--
--   loweredAt   the stamp of its last refund or lower settlement
--   openedAt    the stamp at which a loss was found, or 0
--   source      the counter from which 'units' of its count were put back, as a process saw it at the stamp 'seenAt'
--   floor       what was left of the counter itself, below which no older sight of it takes those units
local keyspace = require('meters/on-redis/keyspace')
local quota = require('meters/quota/redis')

local LEDGER, LEDGER_TAG, LEDGER_SIZE = '>I2I7I7I7I7I7I7I7', 0xf10a, 51

local function unsealed(born)
  return born % quota.SEAL
end

-- The ledger of the counter 'born'. That of an earlier counter under the same key counts as empty.
local function read(name, born)
  local value = keyspace.values[name]
  if value and #value == LEDGER_SIZE then
    local tag, owner, loweredAt, openedAt, source, units, seenAt, floor = struct.unpack(LEDGER, value)
    if tag == LEDGER_TAG and owner == unsealed(born) then
      return {
        loweredAt = loweredAt, openedAt = openedAt, source = source, units = units, seenAt = seenAt, floor = floor,
      }
    end
  end
  return { loweredAt = 0, openedAt = 0, source = 0, units = 0, seenAt = 0, floor = 0 }
end

local function save(name, terms, born, it)
  local value =
    struct.pack(LEDGER, LEDGER_TAG, unsealed(born), it.loweredAt, it.openedAt, it.source, it.units, it.seenAt, it.floor)
  keyspace.write(name, value, quota.keepMs(terms))
end

return { read = read, save = save, unsealed = unsealed }
