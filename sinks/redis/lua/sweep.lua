-- One step of sweeping the owner ARGV[4]. Returns its floor if records below that may be left.
local id, step, number = unpack(ARGV, 4, 6)
local field = 'driftless:owner:' .. id
local refusal, owner = fence(field)
if refusal then return refusal end
local oldest, newest, floor, name = splitOwner(owner)
local function max(a, b) return less(a, b) and b or a end

if step == 'raise' then
  -- New generations are numbered above the highest one, and must not start out below the floor.
  raiseHighestGeneration(ARGV[7])
  floor = max(floor, number)
elseif step == 'retire' then
  local high, low = struct.unpack('>I4I4', newest)
  floor = max(floor, low == 4294967295 and struct.pack('>I4I4', high + 1, 0) or struct.pack('>I4I4', high, low + 1))
elseif step == 'remove' then -- ARGV[6..] holds fields
  local entries = {}
  for i, entry in ipairs(redis.call('HMGET', ledger, unpack(ARGV, 6))) do
    entries[2 * i - 1], entries[2 * i] = ARGV[i + 5], entry
  end
  removeRecords(entries, function(key, record)
    if record:sub(1, 6) ~= id or not less(record:sub(7, 14), floor) then return false end
    if isLive(record) then remove(key) end
    return true
  end)
elseif step == 'finish' then
  oldest = max(oldest, number)
end

local changed = oldest .. newest .. floor .. name
if changed ~= owner then redis.call('HSET', ledger, field, changed) end
count()
return less(oldest, floor) and {floor} or {}
