-- Stores ARGV[4..], which holds fields and values in turn. Without any it only counts.
local refusal = fence()
if refusal then return refusal end
-- unpack fails at about 8,000 values.
for at = 4, #ARGV, 2000 do redis.call('HSET', ledger, unpack(ARGV, at, math.min(at + 1999, #ARGV))) end
count()
return {}
