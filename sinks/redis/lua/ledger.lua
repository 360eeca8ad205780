-- The start of every script. KEYS[1] is the ledger, whose layout ledger.go describes.
-- Scripts of a writer get the partition, the term and the least number of calls made so far as ARGV[1..3].
local ledger = KEYS[1]
local RECORD, LIVE, DEAD, NEVER = 27, 'k', 't', '\0\0\0\0'
local ZERO, HIGHEST = '\0\0\0\0\0\0\0\0', '\127\255\255\255\255\255\255\255'

-- Compares big-endian strings of one length. Lua's numbers lose the low bits, and its < follows the server's locale.
local function less(a, b)
  for i = 1, #a, 4 do
    local x, y = struct.unpack('>I4', a, i), struct.unpack('>I4', b, i)
    if x ~= y then return x < y end
  end
  return false
end

local function max(a, b) return less(a, b) and b or a end

-- Only a ledger of format 2 has members of sets.
local hasMembers = false

local function unreadable(format)
  hasMembers = format == '2'
  if format and format ~= '1' and not hasMembers then return redis.error_reply('FORMAT ' .. format) end
end

local MEMBER, JSON = 'driftless:m:', 'ReJSON-RL'

-- Returns the key that a field of the ledger stands for, and the member if there is one. Metadata has neither.
local function splitField(field)
  if field:sub(1, 10) ~= 'driftless:' then return field end
  if field:sub(1, #MEMBER) ~= MEMBER then return nil end
  local at = field:find('\0', #MEMBER + 1, true)
  return field:sub(#MEMBER + 1, at - 1), field:sub(at + 1)
end

local function isSet(kind) return kind == 'set' or kind == 'zset' end

-- While a slot moves the calls may fail, and then nothing is taken to be absent.
local function isAbsent(field)
  local key, member = splitField(field)
  if not member then return redis.pcall('EXISTS', key) == 0 end
  local kind = redis.pcall('TYPE', key).ok
  if kind == 'set' then return redis.call('SISMEMBER', key, member) == 0 end
  if kind == 'zset' then return not redis.call('ZSCORE', key, member) end
  return kind ~= nil
end

-- A key that has gone and come back as a set is no longer the one that its record means.
local function remove(field)
  local key, member = splitField(field)
  local kind = hasMembers and redis.call('TYPE', key).ok
  if member and isSet(kind) then redis.call(kind == 'set' and 'SREM' or 'ZREM', key, member) end
  if not member and not isSet(kind) then redis.call('UNLINK', key) end
end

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
  if stored[2] ~= ARGV[2] then return redis.error_reply('FENCED its ledger is in term ' .. tonumber(stored[2])) end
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

local function isLive(record) return record:sub(23, 23) == LIVE end

local function now() return tonumber(redis.call('TIME')[1]) end

-- Removes from each entry the records that unwanted(key, record) picks. Entries holds keys and entries in turn.
local function removeRecords(entries, unwanted)
  local emptied = {}
  for i = 1, #entries, 2 do
    local key, entry, kept = entries[i], entries[i + 1], ''
    if entry and splitField(key) then
      for at = 1, #entry, RECORD do
        local record = entry:sub(at, at + RECORD - 1)
        if not unwanted(key, record) then kept = kept .. record end
      end
      if kept == '' then
        emptied[#emptied + 1] = key
      elseif kept ~= entry then
        redis.call('HSET', ledger, key, kept)
      end
    end
  end
  for i = 1, #emptied, 1000 do redis.call('HDEL', ledger, unpack(emptied, i, math.min(i + 999, #emptied))) end
end

-- Looks at about the next `amount` entries, and forgets old tombstones and expired keys. If given, visit(key, record)
-- is shown the records of keys that never expire.
local function prune(amount, visit)
  local cursor = redis.call('HGET', ledger, 'driftless:cursor') or '0'
  local page, time = redis.call('HSCAN', ledger, cursor, 'COUNT', amount), now()
  removeRecords(page[2], function(key, record)
    local deadline = struct.unpack('>I4', record, 24)
    if deadline == 0 and visit then visit(key, record) end
    if deadline == 0 or deadline > time then return false end
    -- A key whose life somebody extended stays ours.
    return not isLive(record) or isAbsent(key)
  end)
  if page[1] ~= cursor then redis.call('HSET', ledger, 'driftless:cursor', page[1]) end
end
