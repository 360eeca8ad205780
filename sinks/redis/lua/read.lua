-- Returns four values for each of the fields ARGV[3..]: its entry, its type, and if ARGV[1] is 1 a time and its content.
-- That time is the TTL. If ARGV[2] is 1 it is the time of expiry instead, or the present time if there is no such key.
local refusal = unreadable(redis.call('HGET', ledger, 'driftless:format'))
if refusal then return refusal end
local reply = {}
for i, entry in ipairs(redis.call('HMGET', ledger, unpack(ARGV, 3))) do
  local key, member = splitField(ARGV[i + 2])
  local kind, time, content = redis.call('TYPE', key).ok, -1, ''
  if member then
    if isAbsent(ARGV[i + 2]) then kind = 'none' end
    if kind == 'zset' then content = redis.call('ZSCORE', key, member) end
  elseif ARGV[1] == '1' then
    time = redis.call(ARGV[2] == '1' and 'PEXPIRETIME' or 'PTTL', key)
    if kind == 'none' and ARGV[2] == '1' then
      local clock = redis.call('TIME')
      time = clock[1] * 1000 + math.floor(clock[2] / 1000)
    end
    if kind == 'string' then content = redis.call('GET', key) end
    if kind == 'hash' then content = redis.call('HGETALL', key) end
    if kind == JSON then content = redis.call('JSON.GET', key) end
  end
  reply[4 * i - 3], reply[4 * i - 2], reply[4 * i - 1], reply[4 * i] = entry or '', kind, time, content
end
return reply
