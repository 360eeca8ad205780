-- Applies writes of one kind to KEYS[2..]. Returns the position of each write that was not applied, followed by false
-- if it was superseded, by the name of the mapping that holds the key, or by a list with the reason for its refusal.
local id, number, name, kind, ttl, keep, takeOver, pruning, versions, spared, prefix = unpack(ARGV, 4, 14)
-- Then come the words of each write: its member or its expiry, if prefix says so, and its value. That of a hash is its
-- number of words and then the words.
local argument = 15
local ownerField = 'driftless:owner:' .. id
local refusal, owner = fence(ownerField)
refusal = refusal or kind == JSON and withoutJSON(KEYS[2])
if refusal then return refusal end

local skipped = {}
local function skip(position, why)
  skipped[#skipped + 1] = position
  skipped[#skipped + 1] = why
end

if not admit(ownerField, owner, number, name) then
  for i = 1, #KEYS - 1 do skip(i, false) end
  count()
  return skipped
end

-- In a cluster nearly every call has one key, and setting up for the other cases would cost more than writing it. So the
-- usual case ends here: a lasting string whose entry is empty, or only our own record and no higher.
if #KEYS == 2 and kind == 'string' and ttl == '0' and prefix == '' and not hasMembers then
  local entry, stamp = redis.call('HGET', ledger, KEYS[2]), number .. versions
  if not entry or #entry == RECORD and entry:sub(1, 6) == id and not less(stamp, entry:sub(7, 22)) then
    redis.call('HSET', ledger, KEYS[2], id .. stamp .. LIVE .. NEVER)
    redis.call('MSET', KEYS[2], ARGV[argument])
    count()
    return skipped
  end
end
