-- Returns four values for each of KEYS[2..]: its entry, its type, and if ARGV[1] is 1 its TTL and its content.
local refusal = unreadable(redis.call('HGET', ledger, 'driftless:format'))
if refusal then return refusal end
local reply = {}
for i, entry in ipairs(redis.call('HMGET', ledger, unpack(KEYS, 2))) do
  local key, ttl, content = KEYS[i + 1], 0, ''
  local kind = redis.call('TYPE', key).ok
  if ARGV[1] == '1' then
    ttl = redis.call('PTTL', key)
    if kind == 'string' then content = redis.call('GET', key) end
    if kind == 'hash' then content = redis.call('HGETALL', key) end
  end
  reply[4 * i - 3], reply[4 * i - 2], reply[4 * i - 1], reply[4 * i] = entry or '', kind, ttl, content
end
return reply
