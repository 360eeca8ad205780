-- The start of every script. KEYS[1] is the ledger, whose layout ledger.go describes.
-- Scripts of a writer get the partition, the term and the least number of calls made so far as ARGV[1..3].
local ledger = KEYS[1]
local RECORD, LIVE, DEAD, NEVER = 27, 'k', 't', '\0\0\0\0'
local ZERO, HIGHEST = '\0\0\0\0\0\0\0\0', '\127\255\255\255\255\255\255\255'

-- Compares big-endian strings of one length. Lua's numbers lose the low bits, and its < follows the server's locale.
local function less(a, b)
  if a == b then return false end
  for i = 1, #a, 4 do
    local x, y = struct.unpack('>I4', a, i), struct.unpack('>I4', b, i)
    if x ~= y then return x < y end
  end
  return false
end

-- Only a ledger of format 2 has members of sets.
local hasMembers = false

local function unreadable(format)
  hasMembers = format == '2'
  if format and format ~= '1' and not hasMembers then return redis.error_reply('FORMAT ' .. format) end
end

local JSON = 'ReJSON-RL'

local function withoutJSON(key)
  local known, allowed = pcall(redis.acl_check_cmd, 'JSON.SET', key, '$', '0')
  if not known then return redis.error_reply('NOJSON the module is missing') end
  if not allowed and key ~= ledger then return redis.error_reply('NOPERM it may not run JSON.SET') end
end

-- Returns an error reply if this writer must change nothing. Else returns nil and the field that was also asked for.
local function fence(field)
  local stored = redis.call('HMGET', ledger, 'driftless:format', 'driftless:term:' .. ARGV[1],
    'driftless:calls:' .. ARGV[1], field or 'driftless:cursor')
  local refusal = unreadable(stored[1])
  if refusal then return refusal end
  if not stored[2] then return redis.error_reply('FENCED its ledger was flushed, evicted or deleted') end
  if stored[2] ~= ARGV[2] then
    return redis.error_reply('FENCED its ledger names another leader, number ' .. tonumber(stored[2]))
  end
  if (tonumber(stored[3]) or 0) < tonumber(ARGV[3]) then
    return redis.error_reply('FENCED it lacks writes that were sent to it, as after a failover or a restart')
  end
  return nil, stored[4]
end

-- The last step of every change, so that an error reply always means "not counted".
local function count() redis.call('HINCRBY', ledger, 'driftless:calls:' .. ARGV[1], '1') end

-- Returns the oldest generation that may have records, the newest one, the floor and the mapping's name.
local function splitOwner(owner)
  if not owner then return HIGHEST, ZERO, ZERO, '' end
  return owner:sub(1, 8), owner:sub(9, 16), owner:sub(17, 24), owner:sub(25)
end

local function raiseHighestGeneration(number)
  if less(redis.call('HGET', ledger, 'driftless:generation') or ZERO, number) then
    redis.call('HSET', ledger, 'driftless:generation', number)
  end
end

-- Records that a generation is in use. Returns false if it has been swept.
local function admit(field, owner, number, name)
  local oldest, newest, floor, known = splitOwner(owner)
  if less(number, floor) then return false end
  local older, newer = less(number, oldest), less(newest, number)
  if older or newer then
    raiseHighestGeneration(number)
    redis.call('HSET', ledger, field,
      (older and number or oldest) .. (newer and number or newest) .. floor .. (newer and name or known))
  end
  return true
end
