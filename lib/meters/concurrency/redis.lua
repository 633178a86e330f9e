-- Concurrency. A process has one lease for all its slots in a bucket, so the work grows with the processes and not
-- with the slots. A bucket's era is the stamp of its last reset, or 1: it tells a lease that a reset has ended from
-- one that the server has lost.
local keyspace = require('meters/on-redis/keyspace')

local pack, unpackBytes = struct.pack, struct.unpack

local HEADER, SLOTS_TAG, HEADER_SIZE = '>I2I7', 0xf108, 9
local LEASE, LEASE_SIZE = '>I6I7I6', 19
-- A lease that ends this much later than a new one would is from before the clock stepped back.
local STEP_BACK_MS = 5000

-- Leases end by the server's own clock, whatever a test holds.
local serverNow = math.floor(keyspace.stamp / 1000)

-- The era, the holder's slots, those of all others, and their leases.
local function read(name, holder, leaseMs)
  local value, own, others, leases = keyspace.values[name], 0, 0, ''
  if not value or #value % LEASE_SIZE ~= HEADER_SIZE then return 1, own, others, leases end
  local tag, era = unpackBytes(HEADER, value)
  if tag ~= SLOTS_TAG or era == 0 or era > keyspace.MAX_WHOLE then return 1, own, others, leases end
  for at = HEADER_SIZE + 1, #value, LEASE_SIZE do
    local owner, units, ends = unpackBytes(LEASE, value, at)
    -- A running process restores a lease that is dropped here.
    if ends > serverNow and ends <= serverNow + leaseMs + STEP_BACK_MS then
      if owner == holder then own = units
      else others, leases = others + units, leases .. string.sub(value, at, at + LEASE_SIZE - 1) end
    end
  end
  return era, own, others, leases
end

local function save(name, holder, leaseMs, era, own, leases)
  if own > 0 then leases = leases .. pack(LEASE, holder, own, serverNow + leaseMs) end
  keyspace.write(name, pack(HEADER, SLOTS_TAG, era) .. leases, leaseMs)
end

local function charge(hit, name, limit, intent)
  local era, own, others, leases = read(name, hit.holder, hit.leaseMs)
  local fits, date = own + others + hit.cost <= limit, 0
  if fits and intent == 'spend' then
    own, date = own + hit.cost, era
    save(name, hit.holder, hit.leaseMs, era, own, leases)
  end
  return fits and 0 or hit.waitMs, math.max(0, limit - own - others), hit.waitMs, date
end

-- Renews a lease, less 'freed' slots. Its process has at least 'least', and at most 'most' if all of its takes that
-- are in flight have fitted. A lease from an earlier era, other than 0, stays ended. Returns the era and the slots
-- that the lease now has.
local function correct(renewal, name)
  local era, own, _, leases = read(name, renewal.holder, renewal.leaseMs)
  if renewal.era == 0 or era <= renewal.era then
    own = math.max(renewal.least, math.min(own - renewal.freed, renewal.most))
    save(name, renewal.holder, renewal.leaseMs, era, own, leases)
  end
  return { era, own }
end

local function empty(hit, name)
  save(name, hit.holder, hit.leaseMs, keyspace.stamp, 0, '')
end

return { charge = charge, correct = correct, empty = empty }
