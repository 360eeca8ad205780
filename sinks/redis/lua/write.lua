-- Goes on from beginwrite.lua.
local function deadline(expiry)
  return struct.pack('>I4', math.min(math.max(now(), math.floor((expiry or 0) / 1000)) + keep, 4294967295))
end

-- A delete leaves a key of the spared generation to the sweep. Its tombstone then needs an id of its own.
local waitingID, sparedHead = spared:sub(1, 6), id .. spared:sub(7)

-- Splits an entry into our record, another owner's live record, the other tombstones, and our waiting delete.
local function split(entry)
  local ours, holder, tombstones, waiting = nil, nil, '', nil
  for at = 1, #entry, RECORD do
    local record = entry:sub(at, at + RECORD - 1)
    if record:sub(1, 6) == id then
      ours = record
    elseif isLive(record) then
      holder = record
    elseif record:sub(1, 6) == waitingID then
      waiting = record
    else
      tombstones = tombstones .. record
    end
  end
  return ours, holder, tombstones, waiting
end

local function nameOf(record)
  local _, _, _, holder = splitOwner(redis.call('HGET', ledger, 'driftless:owner:' .. record:sub(1, 6)))
  return holder
end

local head, tail = id .. number, nil
if kind == 'delete' then
  tail = DEAD .. deadline()
elseif kind ~= 'invalidate' then
  tail = LIVE .. (ttl == '0' and NEVER or deadline())
end

local fields, ofMembers = {unpack(KEYS, 2)}, prefix == 'member'
local valueWords = (kind == 'string' or kind == 'zset' or kind == JSON) and 1 or 0
if ofMembers then
  for i = 1, #fields do fields[i] = MEMBER .. fields[i] .. '\0' .. ARGV[argument + (i - 1) * (1 + valueWords)] end
  if not hasMembers then redis.call('HSET', ledger, 'driftless:format', '2') end
  hasMembers = true
end

-- A set may hold the members of many documents, and of others, so nothing replaces one and none replaces anything.
local kinds = {}
local function clashes(key)
  kinds[key] = kinds[key] or redis.call('TYPE', key).ok
  return kinds[key] ~= 'none' and kinds[key] ~= kind and (ofMembers or isSet(kinds[key]))
end

local entries = redis.call('HMGET', ledger, unpack(fields))
local removals, unlinks, records, strings, sets, singles = {}, {}, {}, {}, {}, {}
local recordWords, stringWords = 0, 0
for i = 1, #entries do
  local key, field, version, word = KEYS[i + 1], fields[i], versions:sub(8 * i - 7, 8 * i), nil
  if prefix ~= '' then word, argument = ARGV[argument], argument + 1 end
  local value = argument
  argument = argument + (kind == 'hash' and 1 + ARGV[argument] or valueWords)

  local ours, holder, others, waiting = nil, nil, '', nil
  if entries[i] then ours, holder, others, waiting = split(entries[i]) end
  if holder and kind ~= 'delete' and (takeOver == '1' and kind ~= 'invalidate' or isAbsent(field)) then
    others, holder = holder:sub(1, 22) .. DEAD .. deadline() .. others, nil
  end

  local entry
  if ours and less(number .. version, ours:sub(7, 22)) or waiting and less(number .. version, waiting:sub(7, 22)) then
    skip(i, false)
  elseif kind == 'delete' and spared ~= '' and (not ours or ours:sub(1, 14) == sparedHead) then
    entry = (holder or '') .. (ours or '') .. waitingID .. number .. version .. tail .. others
  elseif kind == 'delete' then
    if ours and isLive(ours) then table.insert(hasMembers and removals or unlinks, field) end
    entry = (holder or '') .. head .. version .. tail .. others
  elseif holder then
    -- To leave a key that we never held is no collision.
    if version:byte(8) % 2 == 1 then skip(i, nameOf(holder)) end
  elseif kind == 'invalidate' then
    unlinks[#unlinks + 1] = key
  elseif hasMembers and clashes(key) then
    skip(i, {'the key holds a ' .. kinds[key] .. ', not a ' .. kind .. ': use another key template, or delete the key'})
  else
    local expiry = prefix == 'expiry' and word ~= '0' and word
    entry = head .. version .. (expiry and LIVE .. deadline(expiry) or tail) .. others
    if ofMembers then
      local words = sets[key] or {}
      if kind == 'zset' then words[#words + 1] = ARGV[value] end
      sets[key], words[#words + 1] = words, word
    elseif kind == 'string' and ttl == '0' and not expiry then
      strings[stringWords + 1], strings[stringWords + 2] = key, ARGV[value]
      stringWords = stringWords + 2
    else
      if kind ~= 'string' then unlinks[#unlinks + 1] = key end
      singles[#singles + 1] = {i, value, argument - 1, expiry, version, others}
    end
  end
  if entry then records[recordWords + 1], records[recordWords + 2], recordWords = field, entry, recordWords + 2 end
end

local function writeSingle(position, first, last, expiry, version, others)
  local key = KEYS[position + 1]
  if kind == 'string' then return redis.call('SET', key, ARGV[first], expiry and 'PXAT' or 'PX', expiry or ttl) end
  if kind == 'hash' then
    -- unpack fails at about 8,000 values.
    for at = first + 1, last, 2000 do redis.call('HSET', key, unpack(ARGV, at, math.min(at + 1999, last))) end
  else
    local failure = redis.pcall('JSON.SET', key, '$', ARGV[first]).err
    if failure then
      -- The key is gone, as after the delete that follows a refusal.
      local asDelete = version:sub(1, 7) .. string.char(version:byte(8) - 1)
      redis.call('HSET', ledger, key, head .. asDelete .. DEAD .. deadline() .. others)
      return skip(position, {'JSON.SET refuses it: ' .. failure})
    end
  end
  if expiry or ttl ~= '0' then redis.call(expiry and 'PEXPIREAT' or 'PEXPIRE', key, expiry or ttl) end
end

-- In this order, a script that is stopped halfway (by an ACL, say) leaves no key that the ledger does not cover.
for _, field in ipairs(removals) do remove(field) end
if #unlinks > 0 then redis.call('UNLINK', unpack(unlinks)) end
if recordWords > 0 then redis.call('HSET', ledger, unpack(records)) end
if stringWords > 0 then redis.call('MSET', unpack(strings)) end
for key, words in pairs(sets) do redis.call(kind == 'set' and 'SADD' or 'ZADD', key, unpack(words)) end
for _, single in ipairs(singles) do writeSingle(unpack(single)) end
if pruning ~= '0' then prune(pruning) end
count()
return skipped
