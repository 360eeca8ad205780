-- KEYS[1] is an entry's position in one hash slot, and the streams follow it. ARGV[2] is the writer's term.
local step, term = ARGV[1], ARGV[2]
local format, latest, calls = unpack(redis.call('HMGET', KEYS[1], 'format', 'term', 'calls'))
if format and format ~= '1' then return redis.error_reply('POSITIONFORMAT ' .. format) end

if step == 'open' then -- ARGV[3] is a slot that is about to be used
  if latest and tonumber(latest) > tonumber(term) then return redis.error_reply('FENCED a later leader took over') end
  redis.call('HSET', KEYS[1], 'format', '1', 'term', term, 'slot:' .. ARGV[3], '')
  return redis.call('HGETALL', KEYS[1])
end

local ownCalls, allCalls, position, maxLength = unpack(ARGV, 3, 6)
if latest ~= term then return redis.error_reply('FENCED a later leader took over, or the position was deleted') end
if (calls or '0') ~= ownCalls then return redis.error_reply('FENCED it lacks records, as after a failover') end

-- Whatever can fail is tried first, since a script that stops halfway is not undone.
local taken = {}
for i = 2, #KEYS do
  if not redis.acl_check_cmd('XADD', KEYS[i], '*', 'f', 'v') then return redis.error_reply('NOPERM to run XADD') end
  local kind = redis.call('TYPE', KEYS[i]).ok
  if kind ~= 'stream' and kind ~= 'none' then taken[#taken + 1] = KEYS[i] end
end
if #taken > 0 then return taken end

redis.call('HSET', KEYS[1], 'calls', ownCalls + 1, 'all_calls', allCalls + 1, 'position', position)
-- Each record is the place of its stream among the keys, its number of words, and those.
local at = 7
while at <= #ARGV do
  local key, last = KEYS[tonumber(ARGV[at])], at + 1 + ARGV[at + 1]
  if maxLength == '0' then
    redis.call('XADD', key, '*', unpack(ARGV, at + 2, last))
  else
    redis.call('XADD', key, 'MAXLEN', maxLength, '*', unpack(ARGV, at + 2, last))
  end
  at = last + 1
end
return {}
