local refusal = fence()
if refusal then return refusal end
redis.call('HSET', ledger, 'driftless:echo:' .. ARGV[1], ARGV[4])
count()
return {}
