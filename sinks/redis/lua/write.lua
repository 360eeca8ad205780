-- Applies writes of one kind to KEYS[2..]. Returns the position of each write that was not applied, followed by false
-- if it was superseded or by the name of the mapping that holds the key.
local id, number, name, kind, ttl, keep, takeOver, pruning, versions, spared = unpack(ARGV, 4, 13)
local argument = 14 -- the next value: a string, or a hash as its number of words and then the words
local ownerField = 'driftless:owner:' .. id
local refusal, owner = fence(ownerField)
if refusal then return refusal end

local skipped = {}
local function skip(position, holder)
  skipped[#skipped + 1] = position
  skipped[#skipped + 1] = holder
end

if not admit(ownerField, owner, number, name) then
  for i = 1, #KEYS - 1 do skip(i, false) end
  count()
  return skipped
end

local function deadline() return struct.pack('>I4', math.min(now() + tonumber(keep), 4294967295)) end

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

local entries = #KEYS > 1 and redis.call('HMGET', ledger, unpack(KEYS, 2)) or {}
local unlinks, records, strings, hashes = {}, {}, {}, {}
local recordWords, stringWords = 0, 0
for i = 1, #entries do
  local key, version, value = KEYS[i + 1], versions:sub(8 * i - 7, 8 * i), argument
  if kind == 'string' then
    argument = argument + 1
  elseif kind == 'hash' then
    argument = argument + 1 + tonumber(ARGV[argument])
  end

  local ours, holder, others, waiting = nil, nil, '', nil
  if entries[i] then ours, holder, others, waiting = split(entries[i]) end
  if holder and kind ~= 'delete' and (takeOver == '1' and kind ~= 'invalidate' or redis.call('EXISTS', key) == 0) then
    others, holder = holder:sub(1, 22) .. DEAD .. deadline() .. others, nil
  end

  if ours and less(number .. version, ours:sub(7, 22)) or waiting and less(number .. version, waiting:sub(7, 22)) then
    skip(i, false)
  elseif kind == 'delete' and spared ~= '' and (not ours or ours:sub(1, 14) == sparedHead) then
    records[recordWords + 1] = key
    records[recordWords + 2] = (holder or '') .. (ours or '') .. waitingID .. number .. version .. tail .. others
    recordWords = recordWords + 2
  elseif kind == 'delete' then
    if ours and isLive(ours) then unlinks[#unlinks + 1] = key end
    records[recordWords + 1], records[recordWords + 2] = key, (holder or '') .. head .. version .. tail .. others
    recordWords = recordWords + 2
  elseif holder then
    -- To leave a key that we never held is no collision.
    if version:byte(8) % 2 == 1 then skip(i, nameOf(holder)) end
  elseif kind == 'invalidate' then
    unlinks[#unlinks + 1] = key
  else
    records[recordWords + 1], records[recordWords + 2] = key, head .. version .. tail .. others
    recordWords = recordWords + 2
    if kind == 'string' then
      strings[stringWords + 1], strings[stringWords + 2] = key, ARGV[value]
      stringWords = stringWords + 2
    else
      unlinks[#unlinks + 1] = key
      hashes[#hashes + 1] = {key, value + 1, argument - 1}
    end
  end
end

-- In this order, a script that is stopped halfway (by an ACL, say) leaves no key that the ledger does not cover.
if #unlinks > 0 then redis.call('UNLINK', unpack(unlinks)) end
if recordWords > 0 then redis.call('HSET', ledger, unpack(records)) end
if ttl ~= '0' then
  for i = 1, stringWords, 2 do redis.call('SET', strings[i], strings[i + 1], 'PX', ttl) end
elseif stringWords > 0 then
  redis.call('MSET', unpack(strings))
end
for _, hash in ipairs(hashes) do
  local key, first, last = unpack(hash)
  -- unpack fails at about 8,000 values.
  for at = first, last, 2000 do redis.call('HSET', key, unpack(ARGV, at, math.min(at + 1999, last))) end
  if ttl ~= '0' then redis.call('PEXPIRE', key, ttl) end
end
if pruning ~= '0' then prune(pruning) end
count()
return skipped
