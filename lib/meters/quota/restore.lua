-- Puts back what the server has lost of a quota. A process offers the counter as it last saw it: 'born', 'used' and
-- 'seenAt', the server's 'history' at that time, and whether it 'hasReconnected' since. The ledger keeps the best
-- offer so far, and a better one adds only the difference. So an offer can be made any number of times.
local keyspace = require('meters/on-redis/keyspace')
local quota = require('meters/quota/redis')
local ledgers = require('meters/quota/ledger')
local history = require('meters/quota/history')

local SEAL, unsealed = quota.SEAL, ledgers.unsealed

-- The later sight is the better one, since it knows of refunds. But a later counter may have begun from nothing
-- after another loss, so unless it is sealed the higher count is the better one.
local function isBetter(offer, ledger)
  local isLater = offer.seenAt > ledger.seenAt
  if unsealed(offer.born) == unsealed(ledger.source) or (isLater and offer.born or ledger.source) >= SEAL then
    return isLater
  end
  return offer.used > ledger.units
end

local function open(ledger, source, units, seenAt, floor)
  ledger.openedAt = keyspace.stamp
  ledger.source, ledger.units, ledger.seenAt, ledger.floor = source, units, seenAt, floor
end

-- The counter was there before the process last looked, on a server that has since been replaced: it may be an
-- older copy. If it was lowered after that look, it is not, and nothing is put back.
-- This and the next return whether the offer is to be weighed.
local function reviewSurvivor(offer, used, born, ledger)
  if offer.seenAt > ledger.openedAt then open(ledger, born, used, ledger.loweredAt, used) end
  return unsealed(offer.born) ~= unsealed(born) or unsealed(ledger.source) == unsealed(born)
end

-- The counter has taken the place of the one that the process saw, or there is none.
local function reviewSuccessor(offer, born, ledger)
  -- Read in any case, so that the process learns the history as it now is.
  local isWhole = history.isWholeSince(offer.history)
  if born >= SEAL then return ledger.source ~= 0 and unsealed(ledger.source) ~= unsealed(born) end
  -- Release 0.2 resets a quota by deleting it, and only the server can tell that from a loss.
  if isWhole and keyspace.now < offer.endMs then return false end
  open(ledger, offer.born, 0, 0, 0)
  return true
end

-- Returns 1 if it has changed the count.
local function restore(offer, name, ledgerName)
  local used, born = quota.read(name)
  born = born or keyspace.stamp
  local ledger = ledgers.read(ledgerName, born)
  local isOffered = unsealed(born) == unsealed(offer.born)
  local isReplaced = offer.hasReconnected and not history.isSameRun(offer.history)

  if isReplaced and unsealed(born) <= unsealed(offer.born) then
    if not reviewSurvivor(offer, used, born, ledger) then return 0 end
  elseif isOffered or not reviewSuccessor(offer, born, ledger) then
    return 0
  end

  local change = 0
  if isBetter(offer, ledger) then
    local units = math.max(offer.used, isOffered and ledger.floor or 0)
    change = units - ledger.units
    ledger.source, ledger.units, ledger.seenAt = offer.born, units, offer.seenAt
    if not isOffered or offer.born >= SEAL then born = unsealed(born) + SEAL end
  end
  if change < 0 then ledger.loweredAt = keyspace.stamp end
  quota.save(name, offer, used + change, born)
  ledgers.save(ledgerName, offer, born, ledger)
  return change ~= 0 and 1 or 0
end

return { restore = restore }
