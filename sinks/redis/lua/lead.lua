-- Begins a term. Returns the echo, the number of calls made in all terms, and 1 if it is the first term.
local termField = 'driftless:term:' .. ARGV[1]
local stored = redis.call('HMGET', ledger, 'driftless:format', termField,
  'driftless:echo:' .. ARGV[1], 'driftless:calls:' .. ARGV[1])
local refusal = unreadable(stored[1])
if refusal then return refusal end
if stored[2] and less(ARGV[2], stored[2]) then
  return redis.error_reply('FENCED its ledger names a later leader, number ' .. tonumber(stored[2]))
end
redis.call('HSET', ledger, 'driftless:format', stored[1] or '1', termField, ARGV[2])
return {stored[2] and stored[3] or '', tonumber(stored[4]) or 0, stored[2] and 0 or 1}
