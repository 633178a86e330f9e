-- Changes to a quota that are no hits: corrections, usage from an outage, and the undoing of a failed call.
local keyspace = require('meters/on-redis/keyspace')
local quota = require('meters/quota/redis')
local ledgers = require('meters/quota/ledger')

local NOTE_SIZE, CLAIM_SIZE = 8, 7

local unsealed = ledgers.unsealed

-- Changes the counter 'wanted' or the one that it was put back in, or with 0 whichever there is.
-- Returns the counter that it has changed, or 0.
local function add(name, ledgerName, terms, wanted, change)
  local used, born = quota.read(name)
  born = born or keyspace.stamp
  local ledger = ledgers.read(ledgerName, born)
  local isWanted = wanted == 0 or unsealed(wanted) == unsealed(born) or unsealed(wanted) == unsealed(ledger.source)
  if not isWanted then return 0 end
  quota.save(name, terms, used + change, born)
  if change < 0 then
    ledger.loweredAt = keyspace.stamp
    ledgers.save(ledgerName, terms, born, ledger)
  end
  return born
end

local function correct(args, name, ledgerName)
  return quota.claim(add(name, ledgerName, args, args.born, args.change))
end

-- Takes back one claim of an earlier call, if that call ran and the claim has not been taken back yet.
local function undo(args, name, ledgerName, noteName)
  local value, at = keyspace.values[noteName], NOTE_SIZE + 1 + args.place * CLAIM_SIZE
  if not value or #value < at + CLAIM_SIZE - 1 then return end
  local tag, callNumber = struct.unpack(quota.NOTE, value)
  local born = struct.unpack(quota.CLAIM, value, at)
  if tag ~= quota.NOTE_TAG or callNumber ~= args.callNumber or born == 0 then return end
  local before, after = string.sub(value, 1, at - 1), string.sub(value, at + CLAIM_SIZE)
  keyspace.write(noteName, before .. struct.pack(quota.CLAIM, 0) .. after, args.keepMs)
  add(name, ledgerName, args, born, -args.units)
end

-- A step replies with one number, so it takes these three to see a counter.

local function born(_, name)
  return (select(2, quota.read(name)))
end

local function used(_, name)
  return (quota.read(name))
end

local function stamp()
  return keyspace.stamp
end

return { correct = correct, undo = undo, born = born, used = used, stamp = stamp }
