-- What the scripts share that look at records. Redis makes these functions anew in each call.
local MEMBER = 'driftless:m:'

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
